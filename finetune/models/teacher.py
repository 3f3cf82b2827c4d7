"""A model's answers as training data for another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from finetune.data.types import SOURCE, Example, Prediction, SoftLabels, Span
from finetune.data.words import token_bounds
from finetune.models.base import Marginals, Model
from finetune.registry import TaskName


def taught_by(teacher: Model, examples: Sequence[Example], source: str | None = None) -> list[Example]:
    """With the teacher's probabilities, and with its answer where there is no gold. It may leave some unanswered."""
    taught = []
    for example, (answer, marginals) in zip(examples, teacher.with_marginals(examples), strict=True):
        if not example.is_labelled and teacher.task == "pos" and answer.tokens:  # whose gold goes by tokens
            example = replace(example, text=" ".join(answer.tokens), tokens=answer.tokens)
            marginals = marginals and marginals._replace(words=token_bounds(answer.tokens))
        if not example.is_labelled:
            example = replace(answered(example, answer, teacher.task), extra={SOURCE: source} if source else None)
        if example.is_labelled:
            taught.append(replace(example, soft_labels=_soft_labels(answer, marginals)))
    return taught


def answered(example: Example, answer: Prediction, task: TaskName) -> Example:
    """With the answer in place of its gold."""
    if task == "pos":
        return replace(example, tags=answer.tags or None)
    spans = None if answer.spans is None else tuple(sorted(Span(*span[:3]) for span in answer.spans))
    return replace(example, label=answer.label, labels=answer.labels, value=answer.value, spans=spans)


def _soft_labels(answer: Prediction, marginals: Marginals | None) -> SoftLabels | None:
    if marginals:
        starts = [start for start, _ in marginals.words]
        return SoftLabels(tuple(marginals.tags), marginals.probabilities.astype(np.float32), starts)
    if answer.probabilities and answer.spans is None:
        return SoftLabels(tuple(answer.probabilities), np.array([[*answer.probabilities.values()]], np.float32))
    return None
