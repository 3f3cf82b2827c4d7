import io
import json

import numpy as np
import pytest

import finetune
from finetune.data.types import Example, PredictedSpan, Prediction
from finetune.data.words import split_words
from finetune.models.base import Marginals
from finetune.redaction.detect import Finder
from tests import toys
from tests.chat_server import ChatServer, fault
from tests.gazetteer import Gazetteer

TEXT = "the Anna Maria Karl was in New York .\r\nfor Clara to Lima .\n"


def test_a_trained_tagger_redacts_a_file_and_a_pipe(toy_run, command, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(TEXT.encode())
    status, output, errors = command("redact", toy_run("ner"), tmp_path / "a.txt")
    assert (status, output) == (0, "the [PER] was in [LOC] .\r\nfor [PER] to [LOC] .\n")
    assert errors == "Placeholders: 4 (PER 2, LOC 2).\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    _, output, _ = command("redact", toy_run("ner"), "-", "--type", "LOC")
    assert output == TEXT.replace("New York", "[LOC]").replace("Lima", "[LOC]")


class FixedMarginals(Gazetteer):
    """Gives each word the listed probabilities of B-PER, I-PER and B-LOC, smoothed by a uniform share `floor`."""

    def __init__(self, floor):
        self.floor = floor

    def with_marginals(self, examples):
        beliefs = {"faint": [0.05, 0, 0], "split": [0.05, 0.04, 0.04], "place": [0, 0, 0.3]}
        for example in examples:
            words = split_words(example.text)
            rows = np.array([beliefs.get(example.text[start:end], [0, 0, 0]) for start, end in words])
            rows = (1 - self.floor) * rows + self.floor / 3
            marginals = Marginals(words, ["O", "B-PER", "I-PER", "B-LOC"], np.c_[1 - rows.sum(axis=1), rows], None)
            yield Prediction(example.text, spans=()), marginals


@pytest.mark.parametrize("floor", [0, 0.3])
@pytest.mark.parametrize(("types", "hidden"), [((), ["split", "place"]), (["LOC"], ["place"])])
def test_a_word_goes_when_the_chosen_types_together_pass_the_threshold_above_the_floor(floor, types, hidden):
    text = "a faint or split or place"
    [found] = Finder(FixedMarginals(floor), types, 0.1).find([text])
    assert [text[span.start : span.end] for span in found.hidden] == hidden
    assert found.hidden[-1].label == "LOC"


def test_a_stray_common_word_is_hidden_but_not_looked_for_elsewhere():
    text, scores = "the\ncourt\nAnna\nasthma", [0.9, 0.3, 0.3, 0.9]
    spans = [PredictedSpan(a, b, "PER", text[a:b], p) for (a, b), p in zip(split_words(text), scores, strict=True)]
    found = Finder(Gazetteer(), (), 0.1).from_prediction(Prediction(text, spans=spans), None)
    assert len(found.hidden) == 4 and [text[span.start : span.end] for span in found.names] == ["Anna", "asthma"]


def test_mistakes_are_refused_and_a_late_failure_writes_nothing(toy_run, command, tmp_path):
    run, source, out = toy_run("ner"), tmp_path / "a.jsonl", tmp_path / "out.jsonl"
    source.write_text((json.dumps({"text": "Clara"}) + "\n") * 4200 + '{"text": "Clara\n')
    out.write_text("older")
    refusals = {
        "one of: LOC, PER": [run, source, "--type", "NAME"],
        "is the input": [run, source, "--out", source],
        "model's folder": [run, source, "--out", run / "model" / "config.json"],
        "probability": [run, source, "--threshold", 0],
        "finds spans": [toy_run("classification"), source],
        "line 4201": [run, source],
        "not valid JSON": [run, source, "--out", out],
    }
    for message, words in refusals.items():
        status, output, errors = command("redact", *words)
        assert (status, output) == (2, "") and message in errors and "Clara" not in errors
    assert out.read_text() == "older" and len(list(tmp_path.iterdir())) == 2


def test_rules_redact_by_their_spans_and_keep_their_gazetteer(command, tmp_path):
    rules, names, source = tmp_path / "rules.yaml", tmp_path / "names.txt", tmp_path / "a.txt"
    rules.write_text("task: ner\nrules:\n  - {label: PER, gazetteer: names.txt}\n")
    names.write_text("Clara\n")
    source.write_text("to Clara")
    assert command("redact", rules, source, "--out", names)[0] == 2 and names.read_text() == "Clara\n"
    assert command("redact", rules, source)[1] == "to [PER]"


@pytest.mark.parametrize("kind", ["hmm", "feature-crf"])
def test_a_simpler_tagger_redacts_by_its_marginals(command, tmp_path, kind):
    model = finetune.train(task="ner", model=kind, train=toys.rows("ner", 200), out=tmp_path / "run")
    assert next(model.with_marginals([Example("Clara")]))[1].words == [(0, 5)]
    (tmp_path / "a.txt").write_bytes(TEXT.encode())
    output = command("redact", tmp_path / "run", tmp_path / "a.txt")[1]
    assert output == "the [PER] was in [LOC] .\r\nfor [PER] to [LOC] .\n"


@pytest.mark.parametrize("reply", ["Clara is a name", fault(422, "cannot read 'to Clara'")])
def test_no_message_quotes_what_a_prompted_model_says(command, tmp_path, reply):
    (tmp_path / "prompt.yaml").write_text("task: ner\nmodel: tiny\nlabels: [PER]\n")
    (tmp_path / "a.txt").write_text("to Clara")
    with ChatServer(lambda text: reply) as server:
        flags = "--endpoint", server.url, "--cache", tmp_path / "cache"
        status, output, errors = command("redact", tmp_path / "prompt.yaml", tmp_path / "a.txt", *flags)
    assert (status, output) == (2, "") and "not shown" in errors and "Clara" not in errors
