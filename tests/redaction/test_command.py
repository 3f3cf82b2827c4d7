import io
import json

import numpy as np
import pytest

from finetune.data.records import Prediction
from finetune.models.certainty import Marginals
from finetune.workflows.redaction.finder import Finder
from tests.gazetteer import Gazetteer

TEXT = "the Anna Maria Karl was in New York .\r\nfor Clara to Lima .\n"


def test_a_trained_tagger_redacts_a_file_and_a_pipe(toy_run, command, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes(TEXT.encode())
    status, output, errors = command("redact", toy_run("ner"), tmp_path / "a.txt", "--threshold", 0.4)
    assert (status, output) == (0, "the [PER] was in [LOC] .\r\nfor [PER] to [LOC] .\n")
    assert errors == "Placeholders: 4 (PER 2, LOC 2).\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    _, output, _ = command("redact", toy_run("ner"), "-", "--type", "LOC", "--threshold", 0.4)
    assert output == TEXT.replace("New York", "[LOC]").replace("Lima", "[LOC]")


@pytest.mark.parametrize(("types", "hidden"), [((), [(2, 3, "PER"), (4, 5, "LOC")]), (["LOC"], [(4, 5, "LOC")])])
def test_a_word_goes_when_the_chosen_types_together_pass_the_threshold(types, hidden):
    probabilities = np.array([[0.95, 0.05, 0, 0], [0.88, 0.04, 0.04, 0.04], [0.05, 0, 0, 0.95]])
    marginals = Marginals([(0, 1), (2, 3), (4, 5)], ["O", "B-PER", "I-PER", "B-LOC"], probabilities, None)
    found = Finder(Gazetteer(), types, 0.1).in_answer(Prediction("a b\nc", spans=()), marginals)
    assert [span[:2] for span in found.hidden] == [span[:2] for span in hidden]
    assert found.hidden[-1].label == "LOC"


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
