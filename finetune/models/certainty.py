"""Platt scaling of a certainty, so that it is the probability that the whole answer is right."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from finetune.tasks.calibration import MIN_ANSWERS, platt_labels

MIN_SLOPE = 0.05  # so that the order of the answers stays as it is
_EDGE = 1e-7  # about as near to 1 as single precision gets


def fit_scale(certainties: Sequence[float], are_right: Sequence[bool]) -> tuple[float, float] | None:
    """The slope and the intercept, in log-odds. None where the answers are too few."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    if len(certainties) < MIN_ANSWERS:
        return None
    odds, labels = logit(np.clip(certainties, _EDGE, 1 - _EDGE)), platt_labels(np.array(are_right, bool))

    def log_loss(scale: NDArray[np.float64]) -> tuple[float, list[float]]:
        logits = scale[0] * odds + scale[1]
        errors = expit(logits) - labels
        return np.mean(np.logaddexp(0, logits) - labels * logits), [np.mean(errors * odds), np.mean(errors)]

    slope, intercept = minimize(log_loss, [1, 0], jac=True, bounds=[(MIN_SLOPE, None), (None, None)]).x.tolist()
    return round(slope, 4), round(intercept, 4)


def scaled(certainty: float, scale: Sequence[float] | None) -> float:
    if scale is None or not 0 < certainty < 1:
        return certainty
    slope, intercept = scale
    return (1 + math.tanh((slope * math.log(certainty / (1 - certainty)) + intercept) / 2)) / 2
