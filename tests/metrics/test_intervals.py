import json

import numpy as np
import pytest
from scipy import stats

from finetune.metrics.comparison import Cost, rank
from finetune.metrics.render import render
from finetune.metrics.report import RESAMPLES
from finetune.metrics.score import SCORERS
from tests.metrics.builders import score_answers, score_tagged


def simulated(task, size, seed=0):
    """Gold, and predictions that are mostly right. Sentences differ in length, and one label is rare."""
    rng = np.random.default_rng(seed)
    if task == "regression":
        gold = rng.normal(size=size)
        return (1e6 + gold).tolist(), (0.6 * gold + 0.8 * rng.normal(size=size)).tolist()

    def answer(length):
        if task == "multilabel":
            return tuple(label for label, rate in zip("abc", (0.5, 0.3, 0.04), strict=True) if rng.random() < rate)
        tags = tuple(rng.choice(["O", "B-A", "I-A", "B-B"], length).tolist())
        return tags[0] if task == "classification" else tags

    lengths = rng.integers(1, 8, size)
    gold = list(map(answer, lengths))
    return gold, [right if rng.random() < 0.6 else answer(n) for right, n in zip(gold, lengths, strict=True)]


def scored(task, gold, predicted, **options):
    if task in ("ner", "joint"):
        return score_tagged(gold, predicted, task=task, **options)
    return score_answers(task, gold, predicted, **options)


@pytest.mark.parametrize("task", SCORERS)
def test_each_resample_has_the_figure_that_scoring_it_afresh_gives(task):
    sides = simulated(task, 25)
    report, rng = scored(task, *sides, interval=True), np.random.default_rng(0)
    assert len(report.resampled) == RESAMPLES
    for figure in report.resampled[:30]:
        drawn = rng.integers(25, size=25)
        assert figure == pytest.approx(scored(task, *([side[i] for i in drawn] for side in sides)).headline[1])
    assert report.interval.name == report.headline[0]
    assert report.interval.low < report.headline[1] < report.interval.high


def scipys(data, statistic):
    return stats.bootstrap(data, statistic, paired=True, method="percentile", rng=1).confidence_interval


def test_a_correlations_interval_is_scipys():
    sides = simulated("regression", 300)
    theirs = scipys(sides, lambda x, y, axis: stats.pearsonr(x, y, axis=axis).statistic)
    assert scored("regression", *sides, interval=True).interval[1:] == pytest.approx(theirs, abs=0.01)


def test_a_paired_difference_is_scipys_and_shows_what_overlapping_intervals_hide():
    rng = np.random.default_rng(0)
    better = rng.random(500) < 0.7
    right = {"worse": better & (rng.random(500) < 0.96), "better": better, "other": rng.permutation(better)}
    reports = {
        name: scored("classification", "a" * 500, np.where(r, "a", "b"), interval=True) for name, r in right.items()
    }
    best, other, worse = rank(reports, dict.fromkeys(reports, Cost()))
    assert [best.model, other.model, worse.model] == ["better", "other", "worse"]
    theirs = scipys((right["worse"], better), lambda x, y, axis: x.mean(axis) - y.mean(axis))
    assert worse.difference == pytest.approx((right["worse"].mean() - better.mean(), *theirs), abs=0.003)
    assert worse.report.interval.high > best.report.interval.low
    assert worse.difference.is_significant
    assert not other.difference.is_significant


@pytest.mark.parametrize(("task", "truth"), [("classification", 0.6 + 0.4 / 4), ("regression", 0.6)])
def test_about_95_in_100_intervals_hold_the_true_figure(task, truth):
    intervals = [scored(task, *simulated(task, 120, seed), interval=True).interval for seed in range(100)]
    assert 88 <= sum(low <= truth <= high for _, low, high in intervals) <= 99


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", SCORERS)
@pytest.mark.parametrize("size", [0, 1, 2])
def test_the_fewest_examples_give_valid_json(task, size):
    result = scored(task, *simulated(task, size), interval=True).to_json()
    assert ("interval" in json.loads(json.dumps(result, allow_nan=False))) == bool(size)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("task", "answer"), [("multilabel", ()), ("ner", ("O",)), ("regression", 0.0)])
def test_nothing_to_count_gives_zero(task, answer):
    assert scored(task, [answer] * 3, [answer] * 3, interval=True).interval[1:] == (0, 0)


def test_an_interval_is_computed_only_when_asked_for_and_is_then_shown():
    assert scored("classification", "abab", "abaa").interval is None
    report = scored("classification", "abab", "abaa", interval=True)
    assert report.to_json()["interval"] == {"name": "accuracy", "low": 0.25, "high": 1}
    assert render(report).splitlines()[1] == "95% interval of accuracy: 25.00 to 100.00"
