"""How sure a model is of an item, and the marginals that a tagger's certainty rests on."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from finetune.data.records import Example, Prediction
from finetune.data.words import Bounds
from finetune.decoding.chain import Chain, Floats, Integers
from finetune.decoding.posterior import Posterior
from finetune.encoding.ragged import bounds_of
from finetune.encoding.windows import WordWindows
from finetune.tasks.tagging import Tagging
from finetune.tasks.task import Scores


class Marginals(NamedTuple):
    """What a tagger believes of each word of one text."""

    words: Sequence[Bounds]
    tags: Sequence[str]
    probabilities: Floats  # (words, tags)
    chosen: Floats  # (words,) the probability of the tag that the answer gives


class Watched:
    """Stands in for a tagger's task, and keeps the marginals of each text that it answers, in order."""

    def __init__(self, task: Tagging) -> None:
        self._task = task
        self.marginals: deque[Marginals] = deque()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)

    def answer(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        def decode(emissions: Floats, lengths: Integers, chain: Chain) -> tuple[Integers, Posterior]:
            path, posterior = scores.decode(emissions, lengths, chain)
            chosen = posterior.marginals[np.arange(len(path)), path]
            for words, (first, end) in zip(windows.words, pairwise(bounds_of(lengths).tolist()), strict=True):
                rows = slice(first, end)
                self.marginals.append(Marginals(words, self._task.outputs, posterior.marginals[rows], chosen[rows]))
            return path, posterior

        return self._task.answer(examples, windows, scores._replace(decode=decode))


def is_answered(prediction: Prediction) -> bool:
    answers = prediction.label, prediction.labels, prediction.value, prediction.spans, prediction.tags
    return any(answer is not None for answer in answers)


def certainty(prediction: Prediction, marginals: Marginals | None, thresholds: Mapping[str, float]) -> float:
    """That of the weakest part of the answer. No answer gives 0, and an answer without scores 1."""
    if not is_answered(prediction):
        return 0.0
    if marginals is not None:
        return float(marginals.chosen.min(initial=1))
    if prediction.labels is not None:
        probabilities = (prediction.probabilities or {}).items()
        return min((_clearance(p, thresholds.get(label, 0.5)) for label, p in probabilities), default=1.0)
    scores = [prediction.score, *(span.score for span in prediction.spans or ())]
    return min((score for score in scores if score is not None), default=1.0)


def _clearance(probability: float, threshold: float) -> float:
    """A half at the threshold and 1 at either end: with a threshold of a half, the probability of the side taken."""
    room = 1 - threshold if probability >= threshold else threshold
    return 0.5 + 0.5 * abs(probability - threshold) / room if room else 0.5
