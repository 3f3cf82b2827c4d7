"""Calibration, and the notes on a model that learned nothing."""

import pytest

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.render import render
from finetune.metrics.score import score
from tests.metrics.builders import score_answers, score_tagged


def classified(*answers):
    gold = [Example("", label="a")] * len(answers)
    return score("classification", gold, [Prediction("", label=label, score=p) for label, p in answers])


def test_calibration_error_of_classes_by_hand():
    # Three bins: 0.95 and 1.0 with one right, 0.9 right, and 0.55 and 0.6 (an upper edge) with one right.
    report = classified(("a", 0.95), ("b", 1.0), ("a", 0.9), ("a", 0.55), ("b", 0.6))
    assert report.to_json()["calibration_error"] == pytest.approx((0.95 + 0.1 + 0.15) / 5)
    assert "calibration error 0.2400" in render(report)


@pytest.mark.parametrize("other", [None, 3.0, -0.1, float("nan")])
def test_calibration_needs_a_probability_for_every_answer(other):
    assert "calibration_error" not in classified(("a", 0.9), ("a", other)).to_json()


def test_a_span_is_right_only_when_its_edges_and_type_are():
    gold = Example("a b c d", spans=(Span(0, 1, "X"), Span(2, 5, "X"), Span(6, 7, "X")))
    spans = (PredictedSpan(0, 1, "X", "a", 0.9), PredictedSpan(2, 3, "X", "b", 0.5), PredictedSpan(6, 7, "Y", "d", 0.3))
    report = score("ner", [gold], [Prediction(gold.text, spans=spans)])
    assert report.calibration_error == pytest.approx((0.1 + 0.5 + 0.3) / 3)


def test_each_words_tag_has_its_own_score():
    gold = Example("a b", tokens=("a", "b"), tags=("X", "Y"))
    spans = (PredictedSpan(0, 1, "X", "a", 0.9), PredictedSpan(2, 3, "X", "b", 0.7))
    report = score("pos", [gold], [Prediction(gold.text, spans=spans, tags=("X", "X"))])
    assert report.calibration_error == pytest.approx((0.1 + 0.7) / 2)


@pytest.mark.parametrize(
    ("task", "gold", "predicted", "verdict"),
    [
        ("classification", "aab", "aaa", "learned nothing: it answers a everywhere"),
        ("classification", "aaab", "aabb", "most frequent label, a (accuracy 75.00%)"),
        ("pos", ["NV", "N"], ["NN", "N"], "learned nothing: it answers N everywhere"),
        ("multilabel", ["a", "b"], ["", ""], "learned nothing: it gives no labels at all"),
        ("multilabel", ["a", "b"], ["ab", "ab"], "learned nothing: it gives every text the same labels"),
        ("multilabel", ["a", "a", "b"], ["a", "b", "a"], "most frequent label, a (macro F1 40.00%)"),
        ("regression", [1.0, 3.0], [2.0, 2.0], "learned nothing: it answers 2 everywhere"),
        ("regression", [1.0, 3.0], [3.0, 1.0], "always answering the mean, 2 (RMSE 1)"),
    ],
)
def test_a_model_that_learned_nothing_is_told_so(task, gold, predicted, verdict):
    assert verdict in score_answers(task, gold, predicted).notes[-1]


@pytest.mark.parametrize(
    ("task", "gold", "predicted"),
    [
        ("classification", "aaa", "aaa"),
        ("classification", "aabb", "aaab"),
        ("multilabel", ["", ""], ["", ""]),
        ("multilabel", ["a", "a"], ["a", "a"]),
        ("multilabel", ["a", "b"], ["a", ""]),
        ("regression", [1.0, 3.0], [1.5, 2.5]),
    ],
)
def test_other_models_are_not(task, gold, predicted):
    assert score_answers(task, gold, predicted).notes == ()


def test_no_spans_is_a_failure_only_where_the_gold_has_some():
    assert score_tagged([["B-A"]], [["O"]]).notes == ("The model learned nothing: it finds no spans at all.",)
    assert score_tagged([["O"]], [["O"]]).notes == ()
