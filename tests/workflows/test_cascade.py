import itertools
import json
import shutil
import sys

import numpy as np
import pytest

import finetune
from finetune.data.types import Example, Prediction
from finetune.models.base import MAX_ITEMS, Model, certainty
from finetune.models.certainty import scaled
from finetune.workflows.evaluate import evaluate_cascade
from finetune.workflows.predict import Cascade
from tests import toys
from tests.chat_server import ChatServer


class Reader(Model):
    """Reads its answer from the text, which is "label score" for the first model and then a label or - for a second."""

    task, labels = "classification", ("a", "b")

    def __init__(self, word):
        self.word, self.asked = word, []

    def stream(self, examples):
        for example in examples:
            self.asked.append(example.text)
            words = example.text.split()
            yield Prediction(example.text, label=words[self.word].strip("-") or None, score=float(words[1]))


def rows(output):
    return [json.loads(line) for line in output.splitlines()]


def test_only_unsure_items_are_handed_on_and_an_unanswered_one_keeps_its_answer():
    first, second = Reader(0), Reader(2)
    texts = ["a 0.9 b", "a 0.5 b", "a 0.4 -", "a 0.8 b"]
    answers = list(Cascade(first, lambda: second, 0.8).with_authors(map(Example, texts)))
    assert [(answer.label, author) for answer, author in answers] == list(
        zip("abaa", [first, second, first, first], strict=True)
    )
    assert second.asked == texts[1:3]


def test_an_endless_stream_is_answered_and_an_unneeded_model_is_never_loaded():
    first = Reader(0)
    cascade = Cascade(first, lambda: pytest.fail("loaded"), 0.5)
    assert next(cascade.stream(itertools.repeat(Example("a 0.9 b")))).label == "a"
    assert len(first.asked) <= MAX_ITEMS


def test_each_step_of_the_curve_is_what_its_threshold_gives():
    rng = np.random.default_rng(0)
    scores = [*rng.random(40).tolist(), 0.5, 0.5, 0.5, *[1.0] * 9]
    examples = [Example(f"{rng.choice(['a', 'b'])} {p} {rng.choice(['a', 'a', '-'])}", label="a") for p in scores]
    steps = evaluate_cascade(Cascade(Reader(0), lambda: Reader(2), np.inf), examples, ()).report.cascade
    assert (steps[0].share, steps[-1].share, len(steps)) == (0, 1, 8)
    for below, share, score in steps:
        second = Reader(2)
        answers = list(Cascade(Reader(0), lambda model=second: model, 2 if below is None else below).stream(examples))
        assert share == len(second.asked) / len(examples)
        assert score == pytest.approx(np.mean([answer.label == "a" for answer in answers]))


def test_several_labels_are_as_sure_as_the_nearest_is_far_from_its_threshold():
    answer = Prediction("", labels=("a",), probabilities={"a": 0.6, "b": 0.1})
    assert certainty(answer, None, {}) == pytest.approx(0.6)
    assert certainty(answer, None, {"a": 0.2, "b": 0.125}) == pytest.approx(0.6)
    assert certainty(answer, None, {"a": 0.2}) == pytest.approx(0.75)
    assert certainty(Prediction(""), None, {}) == 0


@pytest.mark.parametrize("kind", ["ner", "pos"])
def test_a_taggers_certainty_comes_with_its_plain_answers(toy_run, kind):
    model = finetune.load(toy_run(kind, augment=False), precision="fp32")
    examples = [Example(text) for text in ["", "of the", "Clara", "the Anna was in Lima ."]]
    answers, certainties = zip(*model.with_certainty(examples), strict=True)
    assert list(answers) == list(model.stream(examples))
    assert certainties[0] == 1 and 0 < certainties[1] < 1
    of_span = scaled(answers[2].spans[0].score, model.task_spec.certainty_scale)  # one word's tag is its whole span
    assert certainties[2] == pytest.approx(of_span, abs=1e-4)


@pytest.mark.parametrize("kind", ["ner", "classification", "multilabel"])
def test_predict_marks_who_answered_as_evaluate_foretold(toy_run, command, tmp_path, kind):
    run, data = toy_run(kind), toy_run(kind).parent / "test.jsonl"
    large = shutil.copytree(run / "model", tmp_path / "large")
    _, output, errors = command("evaluate", run, data, "--fallback", large, "--json")
    step = json.loads(output)["cascade"][3]
    assert "All 40 examples" in errors and 0 < step["share"] < 1
    answers = rows(command("predict", run, data, "--fallback", large, "--below", step["below"])[1])
    assert {(row["label_source"], row["fallback"]) for row in answers} == {("model:run", False), ("model:large", True)}
    assert sum(row["fallback"] for row in answers) / 40 == step["share"]
    output = command("evaluate", run, data, "--fallback", large, "--below", step["below"])[1]
    assert output.splitlines()[-1].split()[:2] == [str(step["below"]), f"{step['share']:.1%}"]


def test_a_prompted_fallback_answers_what_it_can(toy_run, command, tmp_path):
    prompt = tmp_path / "prompt.yaml"
    prompt.write_text("task: ner\nmodel: large\nlabels: {PER: a person, LOC: a place}\n")
    with ChatServer(lambda text: {"spans": [{"text": "Lima", "label": "PER"}]} if "Lima" in text else "no") as server:
        flags = "--fallback", prompt, "--below", 1, "--endpoint", server.url, "--cache", tmp_path / "cache"
        answers = rows(command("predict", toy_run("ner"), "--text", "in Lima .", "--text", "to Clara .", *flags)[1])
    found = [(row["label_source"], span["text"], span["label"]) for row in answers for span in row["spans"]]
    assert found == [("llm:large", "Lima", "PER"), ("model:run", "Clara", "PER")] and len(server.texts) == 2


def test_a_fallback_that_cannot_serve_fails_before_any_answer(toy_run, command, tmp_path):
    run = toy_run("classification")
    refusals = {
        "same task": [run, "--fallback", toy_run("ner"), "--below", 0],
        "no folder": [run, "--fallback", tmp_path / "absent", "--below", 0],
        "--below 0.8": [run, "--fallback", run],
        "from 0 to 1": [run, "--fallback", run, "--below", 80],
        "regression": [toy_run("regression"), "--fallback", toy_run("regression"), "--below", 0.5],
    }
    for message, words in refusals.items():
        status, output, errors = command("predict", *words, "--text", "won")
        assert (status, output) == (2, "") and message in errors


def test_an_inputs_own_label_source_stays_with_its_gold(toy_run, command, tmp_path):
    data = toys.write(tmp_path / "a.jsonl", [row | {"label_source": "llm:x"} for row in toys.rows("classification", 9)])
    row = rows(command("predict", toy_run("classification"), data)[1])[0]
    assert (row["label_source"], row["gold_label_source"]) == ("model:run", "llm:x")


def test_a_terminal_gets_coloured_spans_and_no_control_character_of_the_users(toy_run, command, monkeypatch):
    words = "predict", toy_run("ner"), "--text", "the Clara was in Lima . \x1b[2J"
    assert rows(command(*words)[1])[0]["spans"][0]["text"] == "Clara"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    output = command(*words)[1]
    assert "\x1b[1mClara\x1b[22m PER" in output and "\\x1b" in output and "\x1b[2J" not in output
    monkeypatch.setenv("NO_COLOR", "1")
    output = command(*words)[1]
    assert output.startswith("the [Clara PER ") and "\x1b" not in output
    assert command(*words, "--fallback", toy_run("ner"), "--below", 0)[1].endswith("  (model:run)\n")
