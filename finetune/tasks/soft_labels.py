"""Targets that mix an example's own label with a teacher's probabilities."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from finetune.data.types import Example
from finetune.data.words import Bounds
from finetune.tokenization.packing import Floats, Ints, offsets_of

TEACHER_SHARE = 0.49  # under a half, so that the largest target is still the label's, which a CRF takes as its path


def soft_classes(hard: Floats, names: Sequence[str], examples: Sequence[Example]) -> NDArray[np.float32]:
    """(examples, classes), from the same with 0 and 1."""
    soft = hard.astype(np.float32)
    places = cache(lambda taught: _places(taught, names))
    for row, example in zip(soft, examples, strict=True):
        if example.soft_labels:
            row[:] = example.soft_labels.probabilities[0] @ places(example.soft_labels.names)
    return _mixed(hard, soft)


def soft_tags(
    tags: Ints,
    names: Sequence[str],
    span_labels: Sequence[str | None],
    examples: Sequence[Example],
    words: Sequence[Sequence[Bounds]],
) -> NDArray[np.float32]:
    """(words, tags), from (words,). The teacher may split words otherwise, and have another tag scheme."""
    hard = np.eye(len(names), dtype=np.float32)[tags]
    soft, places = hard.copy(), cache(lambda taught: _places(taught, names))
    for example, own, first in zip(examples, words, offsets_of(list(map(len, words))).tolist(), strict=False):
        if (taught := example.soft_labels) and len(taught.starts):
            rows = np.searchsorted(taught.starts, [start for start, _ in own], "right") - 1
            soft[first : first + len(own)] = taught.probabilities[rows.clip(0)] @ places(taught.names)
    # Where a span starts is the label's to say. So is what the teacher gives to tags that the student lacks.
    is_other_type = np.array([[a != b for a in span_labels] for b in span_labels])[tags]
    soft *= is_other_type
    soft[np.arange(len(tags)), tags] = 1 - soft.sum(axis=1)
    return _mixed(hard, soft)


def _places(taught: Sequence[str], names: Sequence[str]) -> NDArray[np.float32]:
    """(taught, names): 1 where they are the same."""
    return np.array([[a == b for b in names] for a in taught], np.float32)


def _mixed(hard: Floats, soft: Floats) -> NDArray[np.float32]:
    return ((1 - TEACHER_SHARE) * hard + TEACHER_SHARE * soft).astype(np.float32)
