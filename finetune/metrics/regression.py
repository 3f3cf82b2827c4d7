"""Scores for a number a text."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetune.data.types import Example, Prediction
from finetune.metrics.bootstrap import Statistic
from finetune.metrics.counts import Counts
from finetune.metrics.report import LEARNED_NOTHING, Report

Values = NDArray[np.float64]  # (examples,)
_ROUNDING = 1e-12


def value_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> tuple[Values, Values]:
    return _sides(_pairs(gold, predicted))


def count_values(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    counts.values.frombytes(_pairs(gold, predicted).tobytes())


def value_report(counts: Counts) -> Report:
    wanted, found = _sides(counts.values)
    rmse = _root_mean_square(wanted - found)
    if not _varies(wanted) or not _varies(found):
        notes = ["Correlations are given as 0, because the gold or the predictions do not vary."]
        notes += [f"{LEARNED_NOTHING}: it answers {found[0]:.4g} everywhere."] if _varies(wanted) else []
        return Report("regression", len(wanted), pearson=0.0, spearman=0.0, rmse=rmse, notes=tuple(notes))
    pearson = _correlation(_moments(wanted, found).sum(axis=1))
    report = Report("regression", len(wanted), pearson=pearson, spearman=_spearman(wanted, found), rmse=rmse)
    spread = _root_mean_square(wanted - wanted.mean())
    note = f"The model does no better than always answering the mean, {wanted.mean():.4g} (RMSE {spread:.4g})."
    return replace(report, notes=(note,)) if rmse >= spread else report


def value_statistic(counts: Counts, name: str) -> Statistic:
    wanted, found = _sides(counts.values)
    if name == "rmse":
        return lambda times: _root_mean_square((wanted - found).repeat(times))
    if name == "spearman":
        return lambda times: _spearman(wanted.repeat(times), found.repeat(times))
    moments = _moments(wanted, found)
    return lambda times: _correlation(np.einsum("ij,j", moments, times))  # BLAS would wait for busy cores


def _pairs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> NDArray[np.float64]:
    return np.array([(a.value, b.value) for a, b in zip(gold, predicted, strict=True)], float)


def _sides(pairs: ArrayLike) -> tuple[Values, Values]:
    """A prediction that is missing or not finite stands at the far end of the gold's range, so that it is wrong."""
    wanted, found = np.array(pairs, float).reshape(-1, 2).T
    if not len(wanted):
        return wanted, found
    low, high = wanted.min(), wanted.max()
    return wanted, np.where(np.isfinite(found), found, np.where(wanted - low > high - wanted, low, high))


def _varies(values: Values) -> bool:
    return bool(len(values) and values.min() < values.max())


def _root_mean_square(values: Values) -> float:
    scale = float(np.abs(values).max(initial=0))  # so that the squares neither overflow nor vanish
    return scale and scale * math.sqrt(np.square(values / scale).mean())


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


def _spearman(first: Values, second: Values) -> float:
    return _correlation(_moments(_ranks(first), _ranks(second)).sum(axis=1))


def _ranks(values: Values) -> Values:
    """Ties share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((sizes.cumsum() - (sizes - 1) / 2)[group], dtype=float)
