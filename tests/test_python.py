"""The Python API, as its page shows it and as a notebook does."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import finetune
from finetune.data.types import PredictedSpan, Prediction
from finetune.metrics.report import LabelScore, Report

ROOT = Path(__file__).parents[1]


def test_the_code_of_the_page_runs(tmp_path, monkeypatch, capsys):
    for sample in ("ner", "classifier"):
        shutil.copytree(ROOT / "recipes" / "samples" / sample, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL))
    names = {}
    exec(code.replace('task="ner"', 'task="ner", model="hmm"'), names)
    held_out = names["held_out"]
    assert names["report"].accuracy == pytest.approx((held_out["predicted"] == held_out["label"]).mean())
    assert "Report: runs/ner/report.html" in capsys.readouterr().err


def test_results_are_shown_briefly():
    probabilities = {f"label {number}": 0.01 for number in range(77)}
    answer = Prediction("Pay me", label="refund", score=0.912345678, probabilities=probabilities)
    assert repr(answer) == "Prediction(text='Pay me', label='refund', score=0.9123)"
    document = repr(Prediction("Anna " * 9000, spans=(PredictedSpan(0, 4, "PER", "Anna", 0.9876),) * 9000))
    assert "<'Anna' PER 0.99>" in document
    assert len(document) < 300
    per_label = dict.fromkeys(probabilities, LabelScore(1, 1, 1, 1))
    report = Report("classification", 3, accuracy=2 / 3, per_label=per_label, notes=("Mind this.",))
    assert repr(report) == "Report(task='classification', examples=3, accuracy=0.6667, notes=('Mind this.',))"
    assert re.fullmatch(r"<finetune model for \w+, \d+ labels>", repr(finetune.load(ROOT / "docs/examples/rules.yaml")))


def test_slips_are_named(capsys):
    with pytest.raises(finetune.UserError, match="train=DATA"):
        finetune.train(pd.DataFrame({"text": ["a", "b"], "label": ["x", "y"]}))
    model = finetune.load(ROOT / "docs/examples/rules.yaml")
    with pytest.raises(finetune.UserError, match="loaded already"):
        finetune.load(model)
    assert model.predict("tickets.csv")[0].text == "tickets.csv"
    assert "pathlib.Path" in capsys.readouterr().err


def test_a_notebook_shows_a_mistake_without_our_stack():
    with pytest.raises(finetune.UserError) as caught:
        finetune.train(train=[{"text": "a", "label": "x"}], label_column="kind", model="majority")
    message, keyword = caught.value._render_traceback_()
    assert "no column kind" in message
    assert "label_column=" in keyword
