"""A model's answers on labelled data, kept for scoring and for showing."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from finetune.data.records import Example, Prediction, Span
from finetune.models.certainty import Marginals
from finetune.models.model import Model
from finetune.scoring.report import Report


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
        first = bisect_right(marginals.words, span.start, key=lambda word: word[1])
        end = bisect_left(marginals.words, span.end, key=lambda word: word[0])
        sureness[span] = float(marginals.chosen[first:end].min(initial=1))
    return sureness
