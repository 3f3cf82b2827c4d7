"""Scores for an intent with slots."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from finetune.data.types import Example, Prediction
from finetune.metrics.classification import score_classes
from finetune.metrics.report import Outcome, Report, SufficientStats, class_outcomes, share, span_outcomes
from finetune.metrics.spans import score_spans, span_stats


def score_joint(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    """The accuracy is the intents'. Precision, recall, F1 and the labels are the slots'."""
    intents, slots = score_classes(gold, predicted), score_spans(gold, predicted)
    stats = joint_stats(gold, predicted)
    return replace(
        slots,
        task="joint",
        exact_match=stats.figure(stats.terms.sum(axis=1)),
        accuracy=intents.accuracy,
        notes=(*intents.notes, *slots.notes),
        parts={"intents": replace(intents, notes=()), **slots.parts},
    )


def joint_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    wanted, found, correct = span_stats(gold, predicted).terms
    same_intents = np.array([a.label == b.label for a, b in zip(gold, predicted, strict=True)], bool)
    are_right = same_intents & (wanted == correct) & (found == correct)
    return SufficientStats(np.array([are_right, np.ones(len(gold))]), lambda sums: share(*sums.tolist()))


def joint_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    yield from class_outcomes(example, prediction)
    yield from span_outcomes(example, prediction)
