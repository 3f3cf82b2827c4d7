import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sklearn

from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.score import score
from tests.metrics.builders import score_answers, score_tagged

SCRIPT = """
import evaluate
import numpy
from datasets import Features, Sequence, Value
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn


class Mine(evaluate.Metric):
    def _info(self):
        features = Features({{"references": {references}, "{column}": {predictions}}})
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, references, {column}, {options}):
        print("chatter")
        return {{"result": {result}}}
"""
INTEGERS = 'Sequence(Value("int32")) if self.config_name == "multilabel" else Value("int32")'


@pytest.fixture(scope="module", autouse=True)
def caches(tmp_path_factory):
    import evaluate.config

    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluate.config, "HF_METRICS_CACHE", folder / "metrics")
        yield folder


@pytest.fixture
def metric(tmp_path):
    def write(kind, result, options="", column="predictions", references=None):
        folder = tmp_path / "mine"
        folder.mkdir()
        parts = {"references": references or kind, "predictions": kind, "column": column}
        (folder / "mine.py").write_text(SCRIPT.format(options=options, result=result, **parts))
        return str(folder)

    return write


@pytest.fixture
def f1(metric):
    result = "sklearn.f1_score(references, predictions, labels=labels, pos_label=pos_label, average=average)"
    return metric(INTEGERS, result, 'labels=None, pos_label=1, average="binary"')


def test_f1_of_many_classes_is_the_macro_average(f1, capsys):
    report = score_answers("classification", "aabbcc", ["a", "b", "b", "b", "c", None], metrics=[f1])
    assert report.metrics[f1]["result"] == pytest.approx(report.macro_f1)
    assert "macro average" in report.notes[-1]
    assert capsys.readouterr().out == ""


def test_f1_of_two_classes_names_the_positive_one(f1):
    report = score_answers("classification", ["spam", "ham", "ham", "ham"], ["spam"] * 2 + ["ham"] * 2, metrics=[f1])
    assert report.metrics[f1]["result"] == pytest.approx(report.per_label["spam"].f1)
    assert "takes spam as the positive class" in report.notes[-1]


def test_label_sets_find_the_multilabel_configuration(f1):
    report = score_answers("multilabel", [("a", "b"), ("b",), ()], [("a",), ("b",), ("a",)], metrics=[f1])
    assert report.metrics[f1]["result"] == pytest.approx(report.macro_f1)


def test_tags_are_flattened_for_a_metric_of_classes(f1):
    report = score_answers("pos", [("N", "V"), ("D", "N")], [("N", "N"), ("D", "N")], metrics=[f1])
    assert report.metrics[f1]["result"] == pytest.approx(report.macro_f1)


def test_spans_are_given_as_iob2(metric):
    name = metric('Sequence(Value("string"))', "[references, seqeval.f1_score(references, predictions)]")
    report = score_tagged([["U-A", "B-B", "L-B"]], [["B-A", "O", "O"]], metrics=[name])
    assert report.metrics[name]["result"] == [[["B-A", "B-B", "I-B"]], pytest.approx(report.f1)]


def test_a_metric_of_strings_gets_the_labels_and_the_named_configuration(metric):
    name = metric('Value("string")', "[self.config_name, references, predictions]") + ":strict"
    assert score_answers("classification", "ab", "bb", metrics=[name]).metrics[name] == {
        "result": ["strict", ["a", "b"], ["b", "b"]]
    }


def test_a_metric_of_scores_gets_the_positive_probability(metric):
    result = "sklearn.roc_auc_score(references, prediction_scores)"
    name = metric('Value("float")', result, column="prediction_scores", references='Value("int32")')
    labels, chances = ["no", "yes", "no", "yes"], [0.1, 0.3, 0.4, 0.9]
    predicted = [Prediction("", label="no", probabilities={"yes": chance, "no": 1 - chance}) for chance in chances]
    report = score("classification", [Example("", label=label) for label in labels], predicted, metrics=[name])
    assert report.metrics[name]["result"] == sklearn.roc_auc_score(labels, chances)


@pytest.fixture
def roc_auc(metric):
    """With the configurations and the arguments of the library's own."""
    scores = 'Sequence(Value("float")) if self.config_name in ("multilabel", "multiclass") else Value("float")'
    result = "sklearn.roc_auc_score(references, prediction_scores, multi_class=multi_class)"
    return metric(scores, result, 'multi_class="raise"', column="prediction_scores", references=INTEGERS)


def score_chances(gold, rows, name):
    chances = [dict(zip("abcd", row, strict=False)) for row in rows]
    predicted = [Prediction("", label=max(row, key=row.get), probabilities=row) for row in chances]
    return score("classification", [Example("", label=label) for label in gold], predicted, metrics=[name])


@pytest.mark.parametrize("gold", ["abcd" * 5, "abd" * 6, "bd" * 9])
def test_roc_auc_is_the_mean_over_the_classes_that_the_gold_has(roc_auc, gold):
    rows = np.random.default_rng(0).dirichlet(np.ones(4), len(gold))
    each = [sklearn.roc_auc_score([one == label for one in gold], rows[:, "abcd".index(label)]) for label in set(gold)]
    report = score_chances(gold, rows.tolist(), roc_auc)
    assert report.metrics[roc_auc]["result"] == pytest.approx(np.mean(each))
    assert any("leaves out" in note for note in report.notes) == ("c" not in gold)


def test_roc_auc_leaves_out_a_label_that_is_only_predicted(roc_auc):
    gold = [Example("", labels=labels) for labels in [("a",), ("b",), ("a", "b"), ()]]
    chances = [{"a": a, "b": b, "c": 0.9} for a, b in [(0.9, 0.1), (0.2, 0.8), (0.7, 0.3), (0.1, 0.4)]]
    predicted = [Prediction("", labels=("c",), probabilities=row) for row in chances]
    assert score("multilabel", gold, predicted, metrics=[roc_auc]).metrics[roc_auc]["result"] == (1 + 0.75) / 2


@pytest.mark.filterwarnings("ignore:Only one class")
@pytest.mark.parametrize("row", [[0.4, 0.6], [0.2, 0.3, 0.5]])
def test_roc_auc_of_one_class_is_refused(roc_auc, row):
    with pytest.raises(UserError, match="at least two classes"):
        score_chances("aa", [row, row], roc_auc)


def test_brier_score_gets_the_positive_probability(metric):
    name = metric('Value("float")', "sklearn.brier_score_loss(references, predictions, pos_label=1)")
    report = score_chances("ab", [[0.9, 0.1], [0.3, 0.7]], name)
    assert report.metrics[name]["result"] == pytest.approx((0.1**2 + 0.3**2) / 2)
    assert "the probability of b" in report.notes[-1]
    with pytest.raises(UserError, match="Only a model of two classes"):
        score_chances("abc", [[0.2, 0.3, 0.5]] * 3, name)


def test_seqeval_takes_chunks_and_no_parts_of_speech(metric):
    name = metric('Sequence(Value("string"))', "seqeval.f1_score(references, predictions)")
    assert score_answers("pos", [("B-NP", "O")], [("B-NP", "O")], metrics=[name]).metrics[name]["result"] == 1
    with pytest.raises(UserError, match=r"would misread VBD\. Parts of speech take poseval"):
        score_answers("pos", [("VBD", "NN")], [("RBD", "IN")], metrics=[name])


def test_a_metric_of_tags_as_poseval_takes_parts_of_speech(metric):
    name = metric('Sequence(Value("string"))', "sklearn.accuracy_score(sum(references, []), sum(predictions, []))")
    assert score_answers("pos", [("VBD", "NN")], [("RBD", "NN")], metrics=[name]).metrics[name]["result"] == 0.5


def test_results_are_plain_json_and_nothing_is_cached_on_disk(metric, caches):
    result = "[numpy.abs(numpy.subtract(references, predictions)), numpy.int64(2), numpy.nan, self.keep_in_memory]"
    name = metric('Value("float")', result)
    report = score_answers("regression", [1.5, 2.0], [1.0, 4.0], metrics=[name])
    assert json.dumps(report.to_json()["metrics"][name]) == '{"result": [[0.5, 2.0], 2, null, true]}'
    assert not [path for path in caches.rglob("*") if path.is_file()]


def test_values_are_not_cut_to_fit_a_metric_of_classes(f1):
    with pytest.raises(UserError, match=r"does not fit.*predictions: int.*predictions: float"):
        score_answers("regression", [1.5, 2.5], [1.0, 2.0], metrics=[f1])


def test_a_metric_that_raises_is_the_users_error(metric):
    with pytest.raises(UserError, match="failed on these predictions: division by zero"):
        score_answers("classification", "a", "a", metrics=[metric('Value("string")', "1 / 0")])


def test_a_folder_with_no_script_fails_at_the_check(tmp_path):
    with pytest.raises(UserError, match=r"cannot be loaded.*NAME\.py"):
        check_metrics([str(tmp_path)])


def test_a_missing_library_names_the_extra(monkeypatch, f1):
    monkeypatch.setitem(sys.modules, "evaluate", None)
    with pytest.raises(UserError, match=r"finetune-encoders\[metrics\]"):
        check_metrics([f1])


def test_scoring_spans_imports_neither_evaluate_nor_torch():
    code = (
        "import sys, finetune.workflows.score; from tests.metrics.builders import score_tagged;"
        "print(score_tagged([['B-A']], [['B-A']]).f1, {'evaluate', 'datasets', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1.0 set()\n"
