"""The items of a pool that a model has the most to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finetune.data.dedup import whole_text
from finetune.data.types import Example, Prediction
from finetune.labelling.select.choice import choose
from finetune.models.base import Model


class Pick(NamedTuple):
    position: int  # in the pool, from 0
    suggestion: Prediction | None = None
    certainty: float | None = None


def pick(
    pool: Sequence[Example], count: int, model: Model | None, labelled: Sequence[Example] = (), seed: int = 0
) -> list[Pick]:
    """The most useful first. With no model, the most representative."""
    texts, known = list(map(whole_text, pool)), list(map(whole_text, labelled))
    if model is None:
        return [Pick(at) for at in choose(texts, None, known, count, seed)]
    picks, doubts = [], []
    for at, (prediction, certainty) in enumerate(model.with_certainty(pool)):
        doubts.append(_doubt(prediction, certainty))
        # A pool's probabilities would outweigh its texts many times.
        lean = replace(prediction, probabilities=None) if prediction.probabilities else prediction
        picks.append(Pick(at, lean, certainty))
    return [picks[at] for at in choose(texts, np.array(doubts), known, count, seed)]


def _doubt(prediction: Prediction, certainty: float) -> float:
    """Among classes, a close runner-up marks a boundary, where a low top probability may mark only an odd text."""
    if prediction.label is None or len(prediction.probabilities or ()) < 2:
        return 1 - certainty
    second, first = sorted((prediction.probabilities or {}).values())[-2:]
    return 1 - (first - second)
