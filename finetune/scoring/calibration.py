"""Whether answers given with a score of 0.8 are right 80% of the time."""

from collections.abc import Iterable, Iterator

import numpy as np

from finetune.data.types import Example, Prediction, Span

Outcome = tuple[float | None, bool]  # an answer's score, and whether the answer is right

_BINS = 15


def calibration_error(outcomes: Iterable[Outcome]) -> float | None:
    """Expected calibration error, over bins that hold their upper edge. None unless every score is a probability."""
    scores, are_right = np.array(list(outcomes), float).reshape(-1, 2).T  # None becomes NaN
    if not len(scores) or not np.all((scores >= 0) & (scores <= 1)):
        return None
    bins = (np.arange(1, _BINS) / _BINS).searchsorted(scores)
    return float(np.abs(np.bincount(bins, scores - are_right)).sum() / len(scores))


def class_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    if prediction.label is not None:
        yield prediction.score, prediction.label == example.label


def span_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    wanted = set(example.spans or ())
    return ((span.score, Span(*span[:3]) in wanted) for span in prediction.spans or ())


def tag_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    if prediction.spans and example.tags:
        yield from ((span.score, span.label == tag) for span, tag in zip(prediction.spans, example.tags, strict=True))


def no_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    return iter(())
