"""How good answers are at each threshold: accuracy against coverage, precision against recall, and their areas."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from finetune.data.labels import normalize_label
from finetune.data.types import Example, Prediction, Span
from finetune.metrics.bootstrap import Statistic
from finetune.metrics.report import CoveragePoint, PrecisionRecallPoint, known_spans, share

AREAS = ("roc_auc", "average_precision")
MAX_POINTS = 50
_ABSTAINED = tuple(step / 20 for step in range(20))  # the shares at which coverage is given
_THRESHOLDS = tuple(step / 1000 for step in range(1, 1000))
_POSITIVE_NAMES = ("1", "true", "yes", "positive")

Candidate = tuple[str, float | None, bool]  # a label that could be given, its probability, and whether it is right


def short_decimal(low: float, high: float) -> float:
    """The shortest one above `low` and at most `high`, near their middle."""
    roundings = (round((low + high) / 2, digits) for digits in range(1, 17))
    return next((number for number in roundings if low < number <= high), high)


def threshold_for(certainties: Sequence[float], share: float) -> float:
    """A short decimal with that share of the sorted certainties below it; with fewer, where several are equal."""
    count = round(share * len(certainties))
    if count == len(certainties):
        return math.inf
    count = bisect_left(certainties, certainties[count])
    return short_decimal(certainties[count - 1], certainties[count]) if count else 0


class Coverage:
    """Each item's certainty, and whether its answer is wholly right."""

    def __init__(self) -> None:
        self._certainties, self._are_right = array("d"), array("b")

    def add(self, certainties: Iterable[float], are_right: Iterable[bool]) -> None:
        self._certainties.extend(certainties)
        self._are_right.extend(are_right)

    def curve(self) -> tuple[CoveragePoint, ...]:
        """From all the items to the surest few."""
        order, total = np.argsort(self._certainties), len(self._certainties)
        certainties = array("d", np.asarray(self._certainties)[order].tobytes())
        are_right, points = np.asarray(self._are_right)[order], []
        for below in sorted({threshold_for(certainties, part) for part in _ABSTAINED} - {math.inf}):
            answered = are_right[bisect_left(certainties, below) :]
            points.append(CoveragePoint(below, len(answered) / total, float(answered.mean())))
        return tuple(points)


def class_candidates(example: Example, prediction: Prediction) -> Iterator[Candidate]:
    """Every class or label; without their probabilities, those that were given."""
    gold = example.labels or (example.label,)
    if prediction.probabilities:
        yield from ((label, probability, label in gold) for label, probability in prediction.probabilities.items())
    else:
        yield from ((label, None, label in gold) for label in prediction.labels or filter(None, [prediction.label]))


def span_candidates(example: Example, prediction: Prediction) -> Iterator[Candidate]:
    gold = set(example.spans or ())
    return ((span.label, span.score, Span(*span[:3]) in gold) for span in known_spans(example, prediction.spans))


class PrecisionRecall:
    """Candidates, counted by their label and by the highest of some fixed thresholds that they reach."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, int, bool]] = Counter()
        self._has_scores = True

    def add(self, candidates: Iterable[Candidate]) -> None:
        for label, probability, is_right in candidates:
            if probability is None or not 0 <= probability <= 1:
                self._has_scores = False
            elif probability >= _THRESHOLDS[0]:
                self._counts[label, bisect_right(_THRESHOLDS, probability) - 1, is_right] += 1

    def curve(self, supports: Mapping[str, int], label: str | None) -> tuple[PrecisionRecallPoint, ...]:
        """Of that label, or of all together, from the lowest threshold up."""
        support = supports.get(label, 0) if label else sum(supports.values())
        table = np.zeros((2, len(_THRESHOLDS)), np.int64)  # wrong and right
        for (own, step, is_right), count in self._counts.items():
            table[int(is_right), step] += count * (label in (None, own))
        steps = np.flatnonzero(table.any(axis=0))
        if not self._has_scores or not support or not len(steps):
            return ()
        wrong, right = table[:, ::-1].cumsum(axis=1)[:, ::-1][:, steps]
        precision, recall = right / (right + wrong), right / support
        # Points that are evenly spaced along the curve keep its shape.
        lengths = np.append(0, np.hypot(np.diff(precision), np.diff(recall)).cumsum())
        kept = np.unique(lengths.searchsorted(np.linspace(0, lengths[-1], MAX_POINTS)))
        return tuple(PrecisionRecallPoint(_THRESHOLDS[steps[n]], float(precision[n]), float(recall[n])) for n in kept)


class TwoClasses:
    """Each text's probabilities from a model of two classes. Which of them is the positive may show only at the end."""

    def __init__(self) -> None:
        self._probabilities: dict[str, array[float]] = {}
        self._is_gold: dict[str, array[int]] = {}
        self._applies = True

    def add(self, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
        if not gold or not self._applies:
            return
        rows = [prediction.probabilities or {} for prediction in predicted]
        labels = {*(self._probabilities or rows[0])}
        self._applies = len(labels) == 2 and all(row.keys() == labels for row in rows)
        for label in labels if self._applies else ():
            self._probabilities.setdefault(label, array("d")).extend(row[label] for row in rows)
            self._is_gold.setdefault(label, array("b")).extend(example.label == label for example in gold)

    def default_positive(self) -> str | None:
        """The class whose name says so, or else the rarer; of equals, the one that sorts last."""
        labels = sorted(self._probabilities, reverse=True) if self._applies else []
        named = [label for label in labels if normalize_label(label) in _POSITIVE_NAMES]
        return min(named or labels, key=lambda label: np.count_nonzero(self._is_gold[label]), default=None)

    def areas(self, positive: str | None) -> dict[str, float]:
        """Nothing where the gold has only one side."""
        if not self._applies or positive is None or len(set(self._is_gold.get(positive, ()))) < 2:
            return {}
        return {name: self.statistic(name, positive)(np.ones(len(self._is_gold[positive]), np.intp)) for name in AREAS}

    def statistic(self, name: str, positive: str) -> Statistic:
        _, ranks = np.unique(-np.asarray(self._probabilities[positive]), return_inverse=True)  # ties share one
        is_gold, area = np.array(self._is_gold[positive]), _roc_auc if name == "roc_auc" else _average_precision
        return lambda times: area(np.bincount(ranks, times * is_gold), np.bincount(ranks, times * (1 - is_gold)))


def _roc_auc(positives: NDArray[np.number], negatives: NDArray[np.number]) -> float:
    """From their numbers at each probability, the highest first. A resample with one side only has that of chance."""
    pairs = float(positives.sum() * negatives.sum())
    return float((negatives * (positives.cumsum() - positives / 2)).sum()) / pairs if pairs else 0.5


def _average_precision(positives: NDArray[np.number], negatives: NDArray[np.number]) -> float:
    precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1)
    return share(float((positives * precision).sum()), float(positives.sum()))
