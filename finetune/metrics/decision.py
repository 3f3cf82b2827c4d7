"""The threshold from which one label is given, chosen on held-out answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from finetune.data.types import Example, Prediction
from finetune.metrics.curves import class_candidates, short_decimal, span_candidates
from finetune.metrics.report import known_spans, share

CONFIDENCE = 0.8  # of the one-sided bound on precision


class Decision(NamedTuple):
    """What a threshold buys on held-out answers. Where there is none, the figures are of the surest precision."""

    positive: str
    min_precision: float | None  # None asked for the best F1
    threshold: float | None  # None where that cannot be had, so that the model keeps its usual answers
    precision: float
    precision_bound: float  # the lower one, by Clopper and Pearson
    recall: float
    default_precision: float  # of the usual answers
    default_recall: float
    positives: int  # among the held-out answers
    held_out: str  # where they are from

    def describe(self) -> str:
        basis = f"On {self.positives:,} held-out positives ({self.held_out})"
        usual = f"precision {self.default_precision:.1%} and recall {self.default_recall:.1%}"
        bound = f"at least {self.precision_bound:.1%}, with {CONFIDENCE:.0%} confidence"
        if self.threshold is not None:
            return (
                f"{self.positive} is given from a probability of {self.threshold}. {basis}, that has precision "
                f"{self.precision:.1%} ({bound}) and recall {self.recall:.1%}; the usual answers have {usual}."
            )
        wanted = "A threshold" if self.min_precision is None else f"A precision of {100 * self.min_precision:g}%"
        refusal = f"{wanted} cannot be had for {self.positive}, so the model keeps its usual answers"
        if not self.recall:
            return f"{refusal}. {basis}, it finds none. Give more examples of that label."
        return (
            f"{refusal}, with {usual}. {basis}, the most that can be promised is a precision of {bound}, at recall "
            f"{self.recall:.1%}. Give a lower --min-precision, or more examples of that label."
        )


def choose_threshold(
    positive: str, min_precision: float | None, gold: Sequence[Example], answers: Sequence[Prediction], held_out: str
) -> Decision:
    """The most recall at which the bound on precision reaches `min_precision`; without one, the best F1."""
    from scipy.stats import beta

    rows, positives, given, right = [], 0, 0, 0
    for example, answer in zip(gold, answers, strict=True):
        is_span = answer.spans is not None and positive not in (answer.probabilities or ())
        candidates = (span_candidates if is_span else class_candidates)(example, answer)
        own = [(probability, is_right) for label, probability, is_right in candidates if label == positive]
        rows += own
        if is_span:
            positives += sum(span.label == positive for span in set(known_spans(example, example.spans)))
        else:
            positives += positive in (example.labels or (example.label,))
        if is_span or positive in (answer.labels or (answer.label,)):
            given, right = given + len(own), right + sum(is_right for _, is_right in own)
    nothing = Decision(
        positive, min_precision, None, 0.0, 0.0, 0.0, share(right, given), share(right, positives), positives, held_out
    )
    scores, are_right = np.array(rows, float).reshape(-1, 2).T
    if not are_right.any():
        return nothing

    levels, ranks = np.unique(-scores, return_inverse=True)
    levels = np.append(-levels, 0)  # from the highest probability down
    found, correct = np.bincount(ranks).cumsum(), np.bincount(ranks, are_right).cumsum()
    # A level that adds only mistakes buys nothing.
    steps = np.flatnonzero(np.bincount(ranks, are_right))
    found, correct = found[steps], correct[steps]
    bounds = beta.ppf(1 - CONFIDENCE, correct, found - correct + 1)
    if min_precision is None:
        best = int(np.argmax(correct / (found + positives)))
    else:
        best = int(max(np.flatnonzero(bounds >= min_precision), default=np.argmax(bounds)))
    is_reached = bounds[best] >= (min_precision or 0)
    return nothing._replace(
        threshold=short_decimal(float(levels[steps[best] + 1]), float(levels[steps[best]])) if is_reached else None,
        precision=float(correct[best] / found[best]),
        precision_bound=float(bounds[best]),
        recall=float(correct[best] / positives),
    )
