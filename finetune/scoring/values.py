"""Scores for regression."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from finetune.data.records import Example, Prediction
from finetune.scoring.report import Report

Values = NDArray[np.float64]  # (examples,)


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
    rmse = math.hypot(*(wanted - found)) / math.sqrt(max(len(gold), 1))
    if len(set(wanted)) < 2 or len(set(found)) < 2:
        note = "Correlations are given as 0, because the gold or the predictions do not vary."
        return Report("regression", len(gold), pearson=0.0, spearman=0.0, rmse=rmse, notes=(note,))
    pearson, spearman = _correlation(wanted, found), _correlation(_ranks(wanted), _ranks(found))
    return Report("regression", len(gold), pearson=pearson, spearman=spearman, rmse=rmse)


def _correlation(first: Values, second: Values) -> float:
    # Scaled, so that the squares neither overflow nor vanish.
    return float(np.corrcoef(first / np.abs(first).max(), second / np.abs(second).max())[0, 1])


def _ranks(values: Values) -> Values:
    """Ties share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(sizes.cumsum() - (sizes - 1) / 2, dtype=float)[group]
