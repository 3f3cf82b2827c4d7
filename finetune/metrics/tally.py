"""One set of examples, scored batch by batch. It holds no example and no prediction."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from finetune.data.types import Example, Prediction
from finetune.metrics.bootstrap import Record, Records, Statistic, resample
from finetune.metrics.counts import Counts, Matches
from finetune.metrics.curves import AREAS, TwoClasses
from finetune.metrics.hf_evaluate import MetricInputs
from finetune.metrics.regression import value_statistic
from finetune.metrics.report import Outcome, Report, no_outcomes, percentile_interval
from finetune.registry import TaskName

_CALIBRATION_BINS = 15


class Scorer(NamedTuple):
    field: str  # where an Example keeps the gold, and a Prediction the answer
    add: Callable[[Counts, Sequence[Example], Sequence[Prediction]], None]
    report: Callable[[Counts], Report]
    metric_inputs: Callable[[Sequence[Example], Sequence[Prediction]], list[MetricInputs]]
    matches: Callable[[Example, Prediction], Matches] | None = None  # a number is never just right
    outcomes: Callable[[Example, Prediction], Iterable[Outcome]] = no_outcomes

    def has(self, record: Example | Prediction) -> bool:
        """Whether there is a gold, or an answer."""
        value = getattr(record, self.field)
        return math.isfinite(value) if isinstance(value, float) else value is not None


class Tally:
    def __init__(self, task: TaskName, scorer: Scorer, resampled: str | None) -> None:
        """`resampled` names the figure that gets an interval."""
        self._task, self._scorer, self._resampled = task, scorer, resampled
        self._counts, self._records, self._two_classes = Counts(), Records(), TwoClasses()
        self._gaps, self._outcomes = np.zeros(_CALIBRATION_BINS), 0  # between scores and being right, summed by bin

    def add(self, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
        """Every example has gold."""
        self._counts.examples += len(gold)
        self._scorer.add(self._counts, gold, predicted)
        self._add_outcomes(chain.from_iterable(map(self._scorer.outcomes, gold, predicted, strict=True)))
        if self._task == "classification":
            self._two_classes.add(gold, predicted)
        if self._resampled and self._scorer.matches and self._resampled not in AREAS:
            self._records.add(
                self._record(*pair, self._scorer.matches(*pair)) for pair in zip(gold, predicted, strict=True)
            )

    def report(self, positive: str | None) -> Report:
        positive = positive or self._two_classes.default_positive()
        areas, error = self._two_classes.areas(positive), float(np.abs(self._gaps).sum() / max(self._outcomes, 1))
        report = replace(
            self._scorer.report(self._counts),
            positive=positive,
            roc_auc=areas.get("roc_auc"),
            average_precision=areas.get("average_precision"),
            calibration_error=error if self._outcomes and math.isfinite(error) else None,
        )
        if self._resampled is None or self._resampled not in report.figures or not report.examples:
            return report
        resampled = resample(self._statistic(self._resampled, positive), report.examples)
        return replace(report, interval=percentile_interval(self._resampled, resampled), resampled=resampled)

    def _add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        """For the expected calibration error, in bins that hold their upper edge. It needs probabilities."""
        scores, are_right = np.array(list(outcomes), float).reshape(-1, 2).T  # None becomes NaN
        bins = (np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS).searchsorted(scores)
        gaps = np.where((scores >= 0) & (scores <= 1), scores - are_right, np.nan)
        self._gaps += np.bincount(bins, gaps, _CALIBRATION_BINS)
        self._outcomes += len(scores)

    def _record(self, example: Example, prediction: Prediction, matches: Matches) -> Record:
        """No more than the figure needs, so that few records differ."""
        if self._resampled == "macro_f1":
            gold, found, correct = (Counter(side) for side in matches[:3])
            return tuple((label, gold[label], found[label], correct[label]) for label in sorted(gold | found))
        if (self._task, self._resampled) in (("joint", "exact_match"), ("multilabel", "accuracy")):
            return (("", 1, 1, matches.is_right),)
        if (self._task, self._resampled) == ("joint", "accuracy"):
            return (("", 1, 1, example.label == prediction.label),)
        return (("", len(matches.gold), len(matches.found), len(matches.correct)),)

    def _statistic(self, name: str, positive: str | None) -> Statistic:
        if self._task == "regression":
            return value_statistic(self._counts, name)
        if positive and name in AREAS:
            return self._two_classes.statistic(name, positive)
        return self._records.statistic(name)
