"""Out-of-fold answers: for a score, for calibration, and for a review."""

import csv
import random

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score

import finetune
from finetune import UserError
from finetune.data.folds import scored_folds
from finetune.data.types import Example
from tests import tiny, toys


def noisy(count, flipped, seed=0):
    """Each text has a word of its own, by which a model can learn its label by heart."""
    rng, rows = random.Random(seed), toys.rows("classification", count, seed)
    for number, row in enumerate(rows):
        row["text"] += " " + "".join(rng.choices("bcdfgklmpqrxz", k=9))
        row["label"] = (
            rng.choice([name for name in toys.CUES if name != row["label"]]) if number < flipped else row["label"]
        )
    return rows


def test_the_score_is_that_of_models_that_never_saw_the_example(tmp_path):
    rows = noisy(60, 12)
    finetune.train(model="naive-bayes", train=rows, folds=3, out=tmp_path / "run")
    folds, answers = (
        scored_folds([Example(row["text"], label=row["label"]) for row in rows], 3, 0),
        np.empty(60, object),
    )
    for fold in range(3):
        kept = [row for row, own in zip(rows, folds, strict=True) if own != fold]
        model = finetune.train(model="naive-bayes", train=kept, folds=0, out=tmp_path / str(fold))
        answers[folds == fold] = [
            answer.label for answer in model.predict([rows[n] for n in np.flatnonzero(folds == fold)])
        ]
    expected = accuracy_score([row["label"] for row in rows], list(answers))
    assert tiny.metrics_of(tmp_path / "run")["cross_validation"]["accuracy"] == pytest.approx(expected)


def test_with_no_dev_data_the_scores_still_mean_what_they_say(tmp_path):
    rows, test = noisy(300, 60), noisy(600, 120, 1)
    models = [finetune.train(model="naive-bayes", train=rows, folds=n, out=tmp_path / str(n)) for n in (0, None)]
    raw, calibrated = (np.mean([answer.score for answer in model.predict(test)]) for model in models)
    assert abs(calibrated - 0.8) < 0.06 < abs(raw - 0.8) / 2  # a fifth of the labels are wrong
    interval = tiny.metrics_of(tmp_path / "None")["cross_validation"]["interval"]
    assert interval["low"] < models[1].evaluate(test).accuracy < interval["high"]


@pytest.mark.parametrize("kind", toys.KINDS)
def test_an_encoder_is_cross_validated_on_every_task(encoder, tmp_path, kind):
    task = {"pairs": "classification", "nested": "ner"}.get(kind, kind)
    finetune.train(model=encoder(), train=toys.rows(kind, 40), task=task, folds=2, epochs=1, out=tmp_path)
    assert tiny.metrics_of(tmp_path)["cross_validation"]["examples"] == 40
    assert "Cross-validated in 2 folds." in (tmp_path / "model/README.md").read_text()


def test_a_slow_model_holds_out_one_fold_and_none_where_it_has_test_data(encoder, command, tmp_path):
    data = toys.write(tmp_path / "train.jsonl", toys.rows("ner", 30))
    words = "train", "--model", encoder(), "--train", data, "--epochs", 1, "--out"
    assert "One of 3 folds was held out" in command(*words, tmp_path / "a")[1]
    assert tiny.metrics_of(tmp_path / "a")["cross_validation"]["examples"] == 10
    command(*words, tmp_path / "b", "--test", data)
    assert "cross_validation" not in tiny.metrics_of(tmp_path / "b")


def test_one_fold_is_refused(tmp_path):
    with pytest.raises(UserError, match="2 or more"):
        finetune.train(model="majority", train=noisy(9, 0), folds=1, out=tmp_path)


def test_no_score_is_claimed_from_rows_that_hold_no_span(tmp_path):
    rows = [{"tokens": ["in", str(n)], "tags": ["O", "O"]} for n in range(24)] + toys.rows("ner", 1)
    finetune.train(model="hmm", train=rows, out=tmp_path)
    assert "cross_validation" not in tiny.metrics_of(tmp_path)


@pytest.mark.parametrize("source", ["person", "llm:any"])
def test_a_review_finds_the_wrong_labels_that_the_model_was_trained_on(command, tmp_path, source):
    rows = [row | {"label_source": source if n < 40 else "person"} for n, row in enumerate(noisy(200, 20))]
    data = toys.write(tmp_path / "train.jsonl", rows)
    model = finetune.train(model="logistic", train=data, regularisation=1e-4, out=tmp_path / "run")
    assert model.evaluate(data).accuracy == 1
    words = (
        "label",
        "review",
        data,
        "--all",
        "--model",
        tmp_path / "run",
        "--count",
        20,
        "--out",
        tmp_path / "sheet.csv",
    )
    assert command(*words)[0] == 0
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig") as file:
        found = [row for row in csv.DictReader(file) if row["text"] in {row["text"] for row in rows[:20]}]
    assert len(found) >= 17
    assert all(toys.CUES[row["model_answer"]] in row["text"].split() for row in found)


@pytest.mark.parametrize(("count", "folds", "share"), [(9, 5, 2 / 3), (60, 4, 3 / 4)])
def test_the_interval_allows_for_the_labels_that_a_fold_lacks(tmp_path, count, folds, share):
    rows = [row | {"label": "abc"[number % 3]} for number, row in enumerate(noisy(count, 0))]
    finetune.train(model="naive-bayes", train=rows, folds=folds, out=tmp_path)
    own = tiny.metrics_of(tmp_path)["cross_validation"]
    low, high = binomtest(round(own["accuracy"] * count), count).proportion_ci(method="wilson")
    assert (own["interval"]["low"], 1 - own["interval"]["high"]) == pytest.approx((low, (1 - high) * share**0.5))
