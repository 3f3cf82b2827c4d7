"""How well two raters agree: Cohen's kappa, and the score of one against the other."""

import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import chain

import numpy as np

from finetune.data.types import Example, Prediction
from finetune.metrics.classification import class_answers, tag_answers
from finetune.metrics.spans import span_tag_answers
from finetune.reading import TaskName
from finetune.scoring.values import value_answers

Kappa = float | None  # None where both raters always gave the same one answer, which chance explains fully


def cohen_kappa(answers: Sequence[tuple[Hashable, Hashable]]) -> Kappa:
    first, second = (Counter(answer[side] for answer in answers) for side in (0, 1))
    agreed = sum(one == other for one, other in answers)
    return _kappa(len(answers), agreed, sum(count * second[label] for label, count in first.items()))


def _kappa(count: int, agreed: int, products: int) -> Kappa:
    """`products` sums, over labels, the one rater's count times the other's."""
    return (count * agreed - products) / (count**2 - products) if products < count**2 else None


def mean_kappa(kappas: Sequence[Kappa]) -> Kappa:
    defined = [kappa for kappa in kappas if kappa is not None]
    return statistics.fmean(defined) if defined else None


def _of_label_sets(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """The mean over labels, each taken as a question of yes or no."""
    sets = [(set(one.labels or ()), set(other.labels or ())) for one, other in zip(first, second, strict=True)]
    ones, others = (Counter(label for pair in sets for label in pair[side]) for side in (0, 1))
    differing, count = Counter(label for one, other in sets for label in one ^ other), len(sets)
    products = {k: ones[k] * others[k] + (count - ones[k]) * (count - others[k]) for k in sorted(ones | others)}
    return mean_kappa([_kappa(count, count - differing[label], product) for label, product in products.items()])


def _of_values(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """Each disagreement weighs its square."""
    one, other = value_answers(first, second)
    if np.ptp([one, other]) == 0:
        return None
    return float(1 - np.mean((one - other) ** 2) / (one.var() + other.var() + (one.mean() - other.mean()) ** 2))


def _of_tags(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    return cohen_kappa(list(chain.from_iterable(tag_answers(first, second))))


def _of_spans(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """Over words: their tags as written where both raters wrote tags, and else in IOB2."""
    if all(one.tags and len(one.tags) == len(other.tags or ()) for one, other in zip(first, second, strict=True)):
        return _of_tags(first, second)
    return cohen_kappa(list(chain.from_iterable(span_tag_answers(first, second))))


KAPPAS: dict[TaskName, Callable[[Sequence[Example], Sequence[Prediction]], Kappa]] = {
    "classification": lambda first, second: cohen_kappa(class_answers(first, second)),
    "multilabel": _of_label_sets,
    "regression": _of_values,
    "ner": _of_spans,
    "pos": _of_tags,
}
