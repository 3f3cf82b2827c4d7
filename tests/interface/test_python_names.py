"""The Python names that the docs give. A new one breaks nothing here; a lost or renamed one does."""

import pytest

import finetune
from tests import toys
from tests.chat_server import ChatServer
from tests.interface.keys import EXAMPLES, FIGURES

ANSWERS = {
    "classification": ("logistic", "label score probabilities"),
    "multilabel": ("logistic", "labels probabilities"),
    "regression": ("logistic", "value"),
    "ner": ("hmm", "spans tokens tags"),
    "pos": ("hmm", "spans tokens tags"),
}


def assert_attributes(found, names):
    assert [name for name in names.split() if getattr(found, name, None) is None] == []


@pytest.mark.parametrize("task", ANSWERS)
def test_a_model_its_predictions_and_its_report(quick_run, task):
    name, attributes = ANSWERS[task]
    model, rows = finetune.load(model=quick_run(name, task), precision="auto"), toys.rows(task, 9)
    assert model.task == task
    assert all(isinstance(label, str) for label in model.labels)

    prediction = model.predict(data=rows, encoding="utf-8")[0]
    assert type(prediction).__name__ == "Prediction"
    assert_attributes(prediction, f"text {attributes}")
    if task in ("ner", "pos"):
        assert_attributes(prediction.spans[0], "text label start end score")

    report = model.evaluate(data=rows, metrics=(), encoding="utf-8")
    assert type(report).__name__ == "Report"
    assert_attributes(report, f"task examples interval metrics notes {FIGURES[task]}")
    assert_attributes(report.interval, "name low high")
    if task != "regression":
        assert_attributes(report.per_label[model.labels[0]], "precision recall f1 support")
        prediction, certainty = next(model.with_certainty(model.inputs(data=rows)))
        assert prediction.text
        assert 0 <= certainty <= 1


def test_train_gives_the_model(tmp_path):
    model = finetune.train(recipe="classifier", model="majority", out=tmp_path / "run", overwrite=True)
    confusions = model.evaluate([(label, label) for label in model.labels]).confusions
    assert_attributes(confusions[0], "gold predicted times")


def test_a_prompt_file_and_its_costs(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_KEY", "made-up")
    settings = {"key_env": "TINY_KEY", "llm_model": "tiny", "concurrency": 1, "max_requests": 1, "retries": 0}
    with ChatServer(lambda text: {"label": "refund"}) as server:
        settings |= {"endpoint": server.url, "request_timeout": 30, "cache": tmp_path}
        model = finetune.load(EXAMPLES / "prompt.yaml", **settings)
        assert model.predict("Pay me")[0].label == "refund"
    assert (model.tokens.prompt, model.tokens.completion) == model.tokens == (30, 5)
    assert model.seconds >= 0


def test_a_mistake_is_a_user_error():
    with pytest.raises(finetune.UserError):
        finetune.train(label_column="kind")
