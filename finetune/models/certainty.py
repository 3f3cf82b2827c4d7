"""How sure a model is of an item, and the marginals that a tagger's certainty rests on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from finetune.data.types import Prediction
from finetune.data.words import Bounds
from finetune.decoding.chain import Floats


class Marginals(NamedTuple):
    """What a tagger believes of each word of one text."""

    words: Sequence[Bounds]
    tags: Sequence[str]
    probabilities: Floats  # (words, tags)
    chosen: Floats  # (words,) the probability of the tag that the answer gives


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
