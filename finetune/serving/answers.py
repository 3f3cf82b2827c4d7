"""What the model takes, and its answers to one batch."""

from collections.abc import Sequence
from typing import NamedTuple

from finetune.data.types import Example, Prediction
from finetune.models.base import Model, is_answered
from finetune.models.pipeline import Pipeline
from finetune.registry import SEQUENCE_TASKS
from finetune.serving.errors import HttpError
from finetune.tasks.sequence_classification import SequenceClassification


class Answer(NamedTuple):
    example: Example
    prediction: Prediction  # with no answer in it, where the model abstained
    certainty: float | None = None  # only where it may abstain
    abstained: bool = False


def takes_pairs(model: Model) -> bool | None:
    """None where it takes either: rules, a prompt, or someone else's classifier."""
    if isinstance(model, Pipeline) and isinstance(model.task_spec, SequenceClassification):
        return model.task_spec.pairs
    return None if model.task in SEQUENCE_TASKS else False


def require_shape(model: Model, examples: Sequence[Example]) -> None:
    wants_pairs = takes_pairs(model)
    for example in examples:
        if wants_pairs and example.pair is None:
            raise HttpError(422, f'Input {example.line}: the model takes pairs, as {{"text": ..., "text_pair": ...}}.')
        if wants_pairs is False and example.pair is not None:
            raise HttpError(422, f"Input {example.line}: the model takes one text, and this is a pair.")


def answer_batch(model: Model, below: float | None, examples: Sequence[Example]) -> list[Answer]:
    """A model that takes either shape takes one at a time."""
    singles = iter(_answers(model, below, [example for example in examples if example.pair is None]))
    pairs = iter(_answers(model, below, [example for example in examples if example.pair is not None]))
    return [next(singles if example.pair is None else pairs) for example in examples]


def _answers(model: Model, below: float | None, examples: Sequence[Example]) -> list[Answer]:
    if not examples:
        return []
    if below is None:
        return [Answer(*pair) for pair in zip(examples, model.stream(examples), strict=True)]
    answers = []
    for example, (prediction, certainty) in zip(examples, model.with_certainty(examples), strict=True):
        if certainty < below or not is_answered(prediction):
            answers.append(Answer(example, Prediction(example.text, tokens=example.tokens), certainty, abstained=True))
        else:
            answers.append(Answer(example, prediction, certainty))
    return answers
