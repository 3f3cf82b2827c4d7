"""Precision, recall and F1 from what the gold has, what was found, and what both agree on."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean

from finetune.reading import TaskName
from finetune.scoring.report import LabelScore, Report

Scores = tuple[LabelScore, Mapping[str, LabelScore]]  # over all labels (micro), and for each


def share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def count_scores(gold: Iterable[str], found: Iterable[str], correct: Iterable[str]) -> Scores:
    """Each argument names a label once for every occurrence."""
    counts = [Counter(labels) for labels in (gold, found, correct)]
    per_label = {label: _score(*(count[label] for count in counts)) for label in sorted(counts[0] | counts[1])}
    return _score(*(count.total() for count in counts)), per_label


def labelled_report(task: TaskName, examples: int, accuracy: float, scores: Scores) -> Report:
    (precision, recall, f1, _), per_label = scores
    macro_f1 = fmean(score.f1 for score in per_label.values()) if per_label else 0.0
    return Report(task, examples, accuracy, precision, recall, f1, macro_f1, per_label)


def _score(gold: int, found: int, correct: int) -> LabelScore:
    return LabelScore(share(correct, found), share(correct, gold), share(2 * correct, gold + found), gold)
