import json
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn
from sklearn.preprocessing import MultiLabelBinarizer

from finetune.metrics.score import SCORERS
from tests.metrics.builders import score_answers

LABEL = st.sampled_from("abcd")
LABELS = st.sets(LABEL).map(tuple)
VALUE = st.integers(-20, 20).map(lambda number: number / 4)


def pairs_of(answer):
    return st.lists(st.tuples(answer, answer), min_size=1, max_size=30).map(lambda rows: tuple(zip(*rows, strict=True)))


def assert_as_scikit_learn(report, gold, predicted):
    def theirs(average):
        return sklearn.precision_recall_fscore_support(gold, predicted, average=average, zero_division=0)

    assert report.accuracy == pytest.approx(sklearn.accuracy_score(gold, predicted))
    assert (report.precision, report.recall, report.f1) == pytest.approx(theirs("micro")[:3])
    assert report.macro_f1 == pytest.approx(theirs("macro")[2])
    np.testing.assert_allclose(list(report.per_label.values()), np.transpose(theirs(None)))


@settings(max_examples=40)
@given(pairs_of(LABEL))
def test_classes_match_scikit_learn(pair):
    report = score_answers("classification", *pair)
    assert_as_scikit_learn(report, *pair)
    assert report.headline == ("accuracy", report.accuracy)
    matrix = sklearn.confusion_matrix(*pair, labels=list("abcd"))
    errors = {("abcd"[i], "abcd"[j], times) for (i, j), times in np.ndenumerate(matrix) if times and i != j}
    assert set(report.confusions) == errors
    assert [times for *_, times in report.confusions] == sorted((times for *_, times in errors), reverse=True)


@settings(max_examples=40)
@given(pairs_of(LABELS))
def test_label_sets_match_scikit_learn(pair):
    binarizer = MultiLabelBinarizer().fit(pair[0] + pair[1])
    assume(len(binarizer.classes_) > 1)
    report = score_answers("multilabel", *pair)
    assert_as_scikit_learn(report, *map(binarizer.transform, pair))
    assert report.headline == ("macro_f1", report.macro_f1)


@settings(max_examples=40)
@given(pairs_of(VALUE))
def test_values_match_scipy(pair):
    assume(all(len(set(side)) > 1 for side in pair))
    report = score_answers("regression", *pair)
    assert report.headline == ("pearson", pytest.approx(stats.pearsonr(*pair).statistic, abs=1e-9))
    assert report.spearman == pytest.approx(stats.spearmanr(*pair).statistic, abs=1e-9)
    assert report.rmse == pytest.approx(sklearn.root_mean_squared_error(*pair))


def test_parts_of_speech_are_compared_whole():
    report = score_answers("pos", [("VBD", "NN"), ("DT",)], [("RBD", "IN"), ("DT",)])
    assert report.headline == ("accuracy", pytest.approx(1 / 3))
    assert (report.examples, report.per_label["VBD"].recall) == (2, 0)
    assert set(report.confusions) == {("VBD", "RBD", 1), ("NN", "IN", 1)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", SCORERS)
def test_no_examples_give_zeros_and_valid_json(task):
    report = score_answers(task, [], [])
    assert report.headline[1] == 0
    assert json.loads(json.dumps(report.to_json(), allow_nan=False))["examples"] == 0


@pytest.mark.filterwarnings("error")
def test_constant_predictions_have_no_correlation():
    report = score_answers("regression", [1.0, 2.0, 3.0], [0.1] * 3)
    assert (report.pearson, report.spearman) == (0, 0)
    assert "do not vary" in report.notes[0]


@pytest.mark.parametrize("missing", [None, math.nan, math.inf])
def test_a_missing_value_is_as_wrong_as_the_range_allows(missing):
    report = score_answers("regression", [0.0, 1.0, 4.0, 5.0], [0.0, missing, 4.0, 5.0])
    assert report.rmse == 2
    assert report.notes == ("Missing predictions, which count as wrong: 1.",)


def test_values_of_any_size_give_finite_figures():
    report = score_answers("regression", [1e-200, 2e-200, 3e-200], [1e200, 2e200, 3e200])
    assert report.pearson == pytest.approx(1)
    assert math.isfinite(report.rmse)


@pytest.mark.parametrize(("task", "answer"), [("classification", "a"), ("multilabel", ()), ("pos", ("a",))])
def test_missing_gold_is_skipped_and_a_missing_prediction_is_wrong(task, answer):
    report = score_answers(task, [answer, None, answer], [answer, answer, None])
    assert (report.examples, report.accuracy, len(report.notes)) == (2, 0.5, 2)


def test_json_has_the_documented_shape():
    assert score_answers("classification", "aab", "abb", known_labels="b").to_json() == {
        "task": "classification",
        "examples": 3,
        **dict.fromkeys(["accuracy", "precision", "recall", "f1", "macro_f1"], pytest.approx(2 / 3)),
        "per_label": {
            "a": {"precision": 1, "recall": 0.5, "f1": pytest.approx(2 / 3), "support": 2},
            "b": {"precision": 0.5, "recall": 1, "f1": pytest.approx(2 / 3), "support": 1},
        },
        "confusions": [{"gold": "a", "predicted": "b", "times": 1}],
        "metrics": {},
        "notes": [
            "The model does no better than always answering the most frequent label, a (accuracy 66.67%).",
            "Gold labels that the model does not know, which count as errors: a (2).",
        ],
    }
