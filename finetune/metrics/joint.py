"""Scores for an intent with slots."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from finetune.data.types import Example, Prediction
from finetune.metrics.classification import class_report, count_classes
from finetune.metrics.counts import Counts, Matches
from finetune.metrics.report import Outcome, Report, class_outcomes, share, span_outcomes
from finetune.metrics.spans import count_spans, span_matches, span_report


def count_joint(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    count_classes(counts, gold, predicted)
    count_spans(counts, gold, predicted)
    counts.totals["wholly right"] += sum(own.is_right for own in map(joint_matches, gold, predicted, strict=True))


def joint_report(counts: Counts) -> Report:
    """The accuracy is the intents'. Precision, recall, F1 and the labels are the slots'."""
    intents, slots = class_report(counts), span_report(counts)
    return replace(
        slots,
        task="joint",
        exact_match=share(counts.totals["wholly right"], counts.examples),
        accuracy=intents.accuracy,
        notes=(*intents.notes, *slots.notes),
        parts={"intents": replace(intents, notes=()), **slots.parts},
    )


def joint_matches(example: Example, prediction: Prediction) -> Matches:
    slots = span_matches(example, prediction)
    return slots._replace(is_right=slots.is_right and example.label == prediction.label)


def joint_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    yield from class_outcomes(example, prediction)
    yield from span_outcomes(example, prediction)
