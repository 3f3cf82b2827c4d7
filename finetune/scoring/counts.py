"""Precision, recall and F1 from what the gold has, what was found, and what both agree on."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetune.metrics.report import LabelScore, Report
from finetune.reading import TaskName

Count = TypeVar("Count", float, NDArray[np.float64])
Scores = tuple[LabelScore, Mapping[str, LabelScore]]  # over all labels (micro), and for each


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def f1_of(gold: Count, found: Count, correct: Count) -> Count:
    """For a label that occurs."""
    return 2 * correct / (gold + found)


def mean_f1(counts: ArrayLike) -> float:
    """The mean F1 of the labels that occur, from (3, labels) counts: in the gold, found, and correct."""
    table = np.reshape(counts, (3, -1))
    scores = f1_of(*table[:, table.any(axis=0)])
    return share(float(np.sum(scores)), np.size(scores))


def count_scores(gold: Iterable[str], found: Iterable[str], correct: Iterable[str]) -> Scores:
    """Each argument names a label once for every occurrence."""
    counts = [Counter(labels) for labels in (gold, found, correct)]
    per_label = {label: _score(*(count[label] for count in counts)) for label in sorted(counts[0] | counts[1])}
    return _score(*(count.total() for count in counts)), per_label


def labelled_report(task: TaskName, examples: int, accuracy: float, scores: Scores) -> Report:
    (precision, recall, f1, _), per_label = scores
    macro_f1 = share(sum(score.f1 for score in per_label.values()), len(per_label))
    return Report(task, examples, accuracy, precision, recall, f1, macro_f1, per_label)


def _score(gold: int, found: int, correct: int) -> LabelScore:
    f1 = f1_of(gold, found, correct) if gold + found else 0.0
    return LabelScore(share(correct, found), share(correct, gold), f1, gold)
