"""Scores for one label a text, one tag a word, any number of labels a text, and a number."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from finetune.data.types import Example, Prediction
from finetune.metrics.report import (
    LEARNED_NOTHING,
    Confusion,
    Report,
    SufficientStats,
    count_scores,
    f1_of,
    labelled_report,
    mean_f1,
    of_known_words,
    share,
    sparse_terms,
)
from finetune.registry import TaskName

Answer = tuple[str, str | None]  # the gold, and the prediction if there is one
Sets = list[frozenset[str]]
Values = NDArray[np.float64]  # (examples,)
_ROUNDING = 1e-12


def class_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Answer]:
    return [(example.label or "", prediction.label) for example, prediction in zip(gold, predicted, strict=True)]


def tag_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[list[Answer]]:
    return [
        of_known_words(example, zip(example.tags, prediction.tags or [None] * len(example.tags), strict=True))
        if example.tags
        else []
        for example, prediction in zip(gold, predicted, strict=True)
    ]


def value_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> tuple[Values, Values]:
    """A prediction that is missing or not finite stands at the far end of the gold's range, so that it is wrong."""
    wanted = np.array([example.value for example in gold], dtype=float)
    found = np.array([prediction.value for prediction in predicted], dtype=float)
    if not len(wanted):
        return wanted, found
    low, high = wanted.min(), wanted.max()
    return wanted, np.where(np.isfinite(found), found, np.where(wanted - low > high - wanted, low, high))


def score_classes(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    return _score_answers("classification", len(gold), class_answers(gold, predicted))


def score_tags(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    return _score_answers("pos", len(gold), list(chain.from_iterable(tag_answers(gold, predicted))))


def score_label_sets(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    wanted, found, correct = _label_sets(gold, predicted)
    exact = sum(a == b and answer.labels is not None for a, b, answer in zip(wanted, found, predicted, strict=True))
    scores = count_scores(*(chain.from_iterable(sets) for sets in (wanted, found, correct)))
    report = labelled_report("multilabel", len(gold), share(exact, len(gold)), scores)
    return replace(report, notes=_label_set_baseline_notes(wanted, found, report))


def score_values(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    wanted, found = value_answers(gold, predicted)
    rmse = _root_mean_square(wanted - found)
    if len(set(wanted)) < 2 or len(set(found)) < 2:
        notes = ["Correlations are given as 0, because the gold or the predictions do not vary."]
        notes += [f"{LEARNED_NOTHING}: it answers {found[0]:.4g} everywhere."] if len(set(wanted)) > 1 else []
        return Report("regression", len(gold), pearson=0.0, spearman=0.0, rmse=rmse, notes=tuple(notes))
    pearson = _correlation(_moments(wanted, found).sum(axis=1))
    spearman = _correlation(_moments(_ranks(wanted), _ranks(found)).sum(axis=1))
    report = Report("regression", len(gold), pearson=pearson, spearman=spearman, rmse=rmse)
    spread = _root_mean_square(wanted - wanted.mean())
    note = f"The model does no better than always answering the mean, {wanted.mean():.4g} (RMSE {spread:.4g})."
    return replace(report, notes=(note,)) if rmse >= spread else report


def class_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    return _accuracy_stats([[answer] for answer in class_answers(gold, predicted)])


def tag_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    return _accuracy_stats(tag_answers(gold, predicted))


def label_set_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    sides = _label_sets(gold, predicted)
    labels = {label: index for index, label in enumerate(sorted(frozenset().union(*chain(*sides))))}
    rows = [
        [side * len(labels) + labels[label] for side, names in enumerate(sets) for label in names]
        for sets in zip(*sides, strict=True)
    ]
    return SufficientStats(sparse_terms(rows, 3 * len(labels)), mean_f1)


def value_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    return SufficientStats(_moments(*value_answers(gold, predicted)), _correlation)


def _accuracy_stats(rows: Sequence[Sequence[Answer]]) -> SufficientStats:
    correct = [sum(gold == found for gold, found in row) for row in rows]
    return SufficientStats(np.array([correct, list(map(len, rows))]), lambda sums: share(*sums))


def _label_sets(gold: Sequence[Example], predicted: Sequence[Prediction]) -> tuple[Sets, Sets, Sets]:
    """Each example's labels: in the gold, found, and correct."""
    wanted = [frozenset(example.labels or ()) for example in gold]
    found = [frozenset(prediction.labels or ()) for prediction in predicted]
    return wanted, found, list(map(frozenset.intersection, wanted, found, strict=True))


def _score_answers(task: TaskName, examples: int, answers: Sequence[Answer]) -> Report:
    correct = [gold for gold, found in answers if gold == found]
    scores = count_scores((gold for gold, _ in answers), (found for _, found in answers if found is not None), correct)
    errors = Counter(answer for answer in answers if answer[0] != answer[1])
    confusions = tuple(Confusion(gold, found, times) for (gold, found), times in errors.most_common())
    report = labelled_report(task, examples, share(len(correct), len(answers)), scores)
    return replace(report, confusions=confusions, notes=_baseline_notes(answers, len(correct)))


def _baseline_notes(answers: Sequence[Answer], correct: int) -> tuple[str, ...]:
    supports, found = Counter(gold for gold, _ in answers), {label for _, label in answers if label is not None}
    if len(supports) < 2:
        return ()
    if len(found) == 1:
        return (f"{LEARNED_NOTHING}: it answers {found.pop()} everywhere.",)
    label, support = supports.most_common(1)[0]
    return (_no_better(label, "accuracy", support / len(answers)),) if correct <= support else ()


def _label_set_baseline_notes(wanted: Sets, found: Sets, report: Report) -> tuple[str, ...]:
    if any(wanted) and not any(found):
        return (f"{LEARNED_NOTHING}: it gives no labels at all.",)
    if len(set(wanted)) < 2:
        return ()
    if len(set(found)) == 1:
        return (f"{LEARNED_NOTHING}: it gives every text the same labels.",)
    supports = Counter(chain.from_iterable(wanted))
    label = max(sorted(supports), key=supports.__getitem__)
    constant = f1_of(supports[label], len(wanted), supports[label]) / len(report.per_label or ())  # the others score 0
    return (_no_better(label, "macro F1", constant),) if report.headline[1] <= constant else ()


def _no_better(label: str, name: str, figure: float) -> str:
    return f"The model does no better than always answering the most frequent label, {label} ({name} {figure:.2%})."


def _root_mean_square(values: Values) -> float:
    return math.hypot(*values) / math.sqrt(max(len(values), 1))


def _moments(first: Values, second: Values) -> NDArray[np.float64]:
    """(6, examples). Centred and scaled, so that the squares neither cancel, overflow nor vanish."""
    centred = (values - np.median(values) for values in (first, second))
    x, y = (values / (np.abs(values).max() or 1) for values in centred)
    return np.array([np.ones_like(x), x, y, x * x, y * y, x * y])


def _correlation(sums: NDArray[np.float64]) -> float:
    """Pearson's, from summed moments. It is 0 where a side varies by no more than rounding."""
    _, x, y, xx, yy, xy = (sums / sums[0]).tolist()
    if xx - x * x <= _ROUNDING * xx or yy - y * y <= _ROUNDING * yy:
        return 0.0
    return max(-1.0, min(1.0, float((xy - x * y) / math.sqrt(xx - x * x) / math.sqrt(yy - y * y))))


def _ranks(values: Values) -> Values:
    """Ties share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((sizes.cumsum() - (sizes - 1) / 2)[group], dtype=float)
