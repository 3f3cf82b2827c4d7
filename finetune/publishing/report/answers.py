"""A model's answers on labelled data, kept for scoring and for showing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from finetune.data.types import Example, Prediction, Span
from finetune.data.words import touched
from finetune.metrics.report import Report
from finetune.models.base import Model
from finetune.models.certainty import Marginals


class Answer(NamedTuple):
    example: Example
    prediction: Prediction
    sureness: Mapping[Span, float] | None = None  # of the model's own tags under each gold span


class Evaluation(NamedTuple):
    report: Report
    answers: Sequence[Answer]


def evaluation_of(model: Model, examples: Sequence[Example], metrics: Sequence[str] = ()) -> Evaluation:
    answers = [
        Answer(example, prediction, marginals and _sureness(example, marginals))
        for example, (prediction, marginals) in zip(examples, model.with_marginals(examples), strict=True)
    ]
    return Evaluation(model.scored(examples, [answer.prediction for answer in answers], metrics), answers)


def _sureness(example: Example, marginals: Marginals) -> dict[Span, float]:
    """A missed span has no score of its own to be ranked by."""
    sureness = {}
    for span in example.spans or ():
        first, end = touched(span, marginals.words)
        sureness[span] = float(marginals.chosen[first:end].min(initial=1))
    return sureness
