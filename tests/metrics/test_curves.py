import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.errors import UserError
from finetune.metrics.decision import choose_threshold
from finetune.metrics.render import render
from finetune.metrics.score import SCORERS, Scoresheet, score, selection_score
from finetune.metrics.slices import slicing_by
from tests.metrics.test_intervals import scored, simulated


def two_classes(size=300, names=("spam", "ham"), seed=0):
    """The first is rare, and many probabilities tie."""
    rng = np.random.default_rng(seed)
    is_first = rng.random(size) < 0.25
    scores = np.round(1 / (1 + np.exp(2 - 3 * is_first + rng.normal(size=size))), 2)
    gold = [Example("", label=names[not flag], extra={"shop": n % 3 or None}) for n, flag in enumerate(is_first)]
    predicted = [
        Prediction("", names[p < 0.5], score=max(p, 1 - p), probabilities={names[0]: p, names[1]: 1 - p})
        for p in scores.tolist()
    ]
    return gold, predicted, is_first, scores


def answers(task, size=60):
    """With scores. Only the first examples nest, so that batches differ in what they show."""
    rng, gold, predicted = np.random.default_rng(0), [], []
    if task == "classification":
        return two_classes(size)[:2]
    for number, sides in enumerate(zip(*simulated(task, size), strict=True)):
        if task in ("ner", "joint"):
            a, b = ([Span(2 * n, 2 * n + 1, tag[2:]) for n, tag in enumerate(side) if tag != "O"] for side in sides)
            a, b = (sorted([Span(0, 3, "C"), *own]) if number < 5 else own for own in (a, b))
            text, intents = "w " * 8, [side[0] if task == "joint" else None for side in sides]
            gold.append(Example(text, label=intents[0], spans=tuple(a)))
            spans = tuple(PredictedSpan(*span, "w", rng.random()) for span in b)
            predicted.append(Prediction(text, intents[1], score=rng.random(), spans=spans))
        else:
            gold.append(Example("", **{SCORERS[task].field: sides[0]}))
            predicted.append(Prediction("", **{SCORERS[task].field: sides[1]}))
    return gold, predicted


@pytest.mark.parametrize("task", SCORERS)
def test_batches_equal_the_whole(task):
    gold, predicted = answers(task)
    certainties, reports = np.random.default_rng(0).random(60).tolist(), []
    for size in (60, 7):
        sheet = Scoresheet(task, interval=True)
        for start in range(0, 60, size):
            sheet.add(*(side[start : start + size] for side in (gold, predicted, certainties)))
        reports.append(sheet.report().to_json())
    whole, batched = reports
    assert batched.pop("calibration_error", 0) == pytest.approx(whole.pop("calibration_error", 0))
    assert batched == whole and ("inner" in whole) == (task in ("ner", "joint"))


@pytest.mark.parametrize("task", SCORERS)
def test_any_figure_is_resampled_as_scoring_afresh_would(task):
    sides = simulated(task, 25)
    for name in scored(task, *sides).figures.keys() - ({"accuracy"} if task == "ner" else set()):
        report, rng = scored(task, *sides, interval=True, headline=name), np.random.default_rng(0)
        assert report.headline[0] == report.interval.name == name
        assert selection_score(report) == report.figures[name] * (-1 if name == "rmse" else 1)
        for figure in report.resampled[:3]:
            drawn = rng.integers(25, size=25)
            assert figure == pytest.approx(scored(task, *([side[n] for n in drawn] for side in sides)).figures[name])


def test_the_areas_and_the_curve_are_scikit_learns():
    gold, predicted, is_spam, scores = two_classes()
    drawn = np.random.default_rng(0).integers(300, size=300)
    for name, theirs in (("roc_auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
        report = score("classification", gold, predicted, interval=True, headline=name)
        assert report.figures[name] == pytest.approx(theirs(is_spam, scores))
        assert report.resampled[0] == pytest.approx(theirs(is_spam[drawn], scores[drawn]))
    assert report.positive == "spam" and 20 < len(report.precision_recall) <= 50
    for threshold, precision, recall in report.precision_recall:
        assert precision == pytest.approx(metrics.precision_score(is_spam, scores >= threshold))
        assert recall == pytest.approx(metrics.recall_score(is_spam, scores >= threshold))
    assert score("classification", *two_classes(names=("no", "Yes"))[:2]).positive == "Yes"
    assert score("classification", gold[:1], predicted[:1]).roc_auc is None


def test_a_slice_has_its_own_score_and_never_a_narrow_interval_from_few():
    gold, predicted, is_spam, scores = two_classes()
    gold, predicted = [*gold, Example("", label="ham", extra={"shop": "<new>"})], [*predicted, Prediction("", "ham")]
    sheet = Scoresheet("classification", interval=True, slicing=slicing_by("shop", gold, None))
    sheet.add(gold, predicted)
    report = sheet.report()
    assert [*report.slices] == ["(empty)", "1", "2", "<new>"] == [*report.to_frame()["slice"]]
    assert report.slices["1"].accuracy == pytest.approx(np.mean((is_spam == (scores >= 0.5))[1::3]))
    assert report.slices["<new>"].accuracy == 1 and report.slices["<new>"].interval.low < 0.25
    assert "<new>" in render(report) and "&lt;new&gt;" in report._repr_html_()
    with pytest.raises(UserError, match="one of: shop, label, file"):
        slicing_by("store", gold, None)
    with pytest.raises(UserError, match="more than 100 values"):
        slicing_by("id", (Example("", extra={"id": n}) for n in range(10**12)), None)


@pytest.mark.parametrize("wanted", [None, 0.5, 0.8, 0.999])
def test_the_threshold_is_the_best_of_all_that_there_are(wanted):
    gold, predicted, is_spam, scores = two_classes()
    decision = choose_threshold("spam", wanted, gold, predicted, "dev")

    def bound(threshold):
        given = is_spam[scores >= threshold]
        return stats.binomtest(given.sum(), len(given), alternative="greater").proportion_ci(0.8).low

    assert decision.default_recall == pytest.approx(metrics.recall_score(is_spam, scores >= 0.5))
    if wanted == 0.999:
        assert decision.threshold is None and "cannot be had" in decision.describe()
        assert decision.precision_bound == pytest.approx(max(map(bound, set(scores))))
        return
    figure = metrics.recall_score if wanted else metrics.f1_score
    best = max(figure(is_spam, scores >= level) for level in set(scores) if bound(level) >= (wanted or 0))
    assert figure(is_spam, scores >= decision.threshold) == pytest.approx(best)
    assert decision.precision_bound == pytest.approx(bound(decision.threshold))
    assert decision.precision == pytest.approx(metrics.precision_score(is_spam, scores >= decision.threshold))
