"""Scores for regression."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from finetune.data.types import Example, Prediction
from finetune.metrics.report import LEARNED_NOTHING, Report
from finetune.scoring.bootstrap import Tally

Values = NDArray[np.float64]  # (examples,)

_ROUNDING = 1e-12


def value_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> tuple[Values, Values]:
    """A prediction that is missing or not finite stands at the far end of the gold's range, so that it is wrong."""
    wanted = np.array([example.value for example in gold], dtype=float)
    found = np.array([prediction.value for prediction in predicted], dtype=float)
    if not len(wanted):
        return wanted, found
    low, high = wanted.min(), wanted.max()
    return wanted, np.where(np.isfinite(found), found, np.where(wanted - low > high - wanted, low, high))


def score_values(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    wanted, found = value_answers(gold, predicted)
    rmse = _root_mean_square(wanted - found)
    if len(set(wanted)) < 2 or len(set(found)) < 2:
        notes = ["Correlations are given as 0, because the gold or the predictions do not vary."]
        notes += [f"{LEARNED_NOTHING}: it answers {found[0]:.4g} everywhere."] if len(set(wanted)) > 1 else []
        return Report("regression", len(gold), pearson=0.0, spearman=0.0, rmse=rmse, notes=tuple(notes))
    pearson = _correlation(_moments(wanted, found).sum(axis=1))
    spearman = _correlation(_moments(_ranks(wanted), _ranks(found)).sum(axis=1))
    report = Report("regression", len(gold), pearson=pearson, spearman=spearman, rmse=rmse)
    spread = _root_mean_square(wanted - wanted.mean())
    note = f"The model does no better than always answering the mean, {wanted.mean():.4g} (RMSE {spread:.4g})."
    return replace(report, notes=(note,)) if rmse >= spread else report


def value_tally(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Tally:
    return Tally(_moments(*value_answers(gold, predicted)), _correlation)


def _root_mean_square(values: Values) -> float:
    return math.hypot(*values) / math.sqrt(max(len(values), 1))


def _moments(first: Values, second: Values) -> NDArray[np.float64]:
    """(6, examples). Centred and scaled, so that the squares neither cancel, overflow nor vanish."""
    centred = (values - np.median(values) for values in (first, second))
    x, y = (values / (np.abs(values).max() or 1) for values in centred)
    return np.array([np.ones_like(x), x, y, x * x, y * y, x * y])


def _correlation(sums: NDArray[np.float64]) -> float:
    """Pearson's, from summed moments. It is 0 where a side varies by no more than rounding."""
    _, x, y, xx, yy, xy = (sums / sums[0]).tolist()
    if xx - x * x <= _ROUNDING * xx or yy - y * y <= _ROUNDING * yy:
        return 0.0
    return max(-1.0, min(1.0, float((xy - x * y) / math.sqrt(xx - x * x) / math.sqrt(yy - y * y))))


def _ranks(values: Values) -> Values:
    """Ties share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(sizes.cumsum() - (sizes - 1) / 2, dtype=float)[group]
