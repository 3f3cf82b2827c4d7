"""Fits to dev data: a temperature, the bias against O, and thresholds."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from finetune.tokenization.packing import Booleans, Floats

MIN_ANSWERS = 30
TEMPERATURES = (0.3, 10.0)
TRUSTED_POSITIVES = 20  # A label with this many in dev lies halfway between the shared threshold and its own.


def best_temperature(outcomes_at: Callable[[float], Sequence[tuple[float | None, bool]]]) -> float:
    """The temperature at which the answers' scores best foretell whether they are right."""
    from scipy.optimize import minimize_scalar

    are_right = np.array([is_right for _, is_right in outcomes_at(1.0)], bool)
    if len(are_right) < MIN_ANSWERS:
        return 1.0
    labels = platt_labels(are_right)

    def log_loss(log_temperature: float) -> float:
        scores = np.array([score for score, _ in outcomes_at(math.exp(log_temperature))], float).clip(1e-6, 1 - 1e-6)
        if len(scores) != len(labels):  # rounding broke a tie between two paths the other way
            return math.inf
        return -float(np.mean(labels * np.log(scores) + (1 - labels) * np.log1p(-scores)))

    return math.exp(minimize_scalar(log_loss, bounds=np.log(TEMPERATURES), options={"xatol": 0.02}).x)


def best_outside_bias(f1_at: Callable[[float], float]) -> float:
    """How much to take from the score of O for the best F1. Neighbours are averaged, since F1 is noisy."""
    candidates = np.arange(-6, 15) / 4
    smoothed = np.convolve([f1_at(float(candidate)) for candidate in candidates], np.ones(5) / 5, "valid")
    return float(min(candidates[2:-2][smoothed >= smoothed.max() - 1e-9], key=abs))


def best_thresholds(probabilities: Floats, gold: Booleans) -> list[float]:
    """A threshold for each label's F1, from (examples, labels). A rare label's is drawn to the one that suits all."""
    candidates = np.arange(1, 50) / 50
    positives = gold.sum(axis=0)
    f1 = np.array([_f1(probabilities >= candidate, gold) for candidate in candidates])  # (candidates, labels)

    def middle_of_best(scores: Floats) -> float:
        return float(np.median(candidates[scores >= scores.max() - 1e-9]))

    trust = positives / (positives + TRUSTED_POSITIVES)
    shared = middle_of_best(f1 @ trust)
    own = np.array([middle_of_best(scores) for scores in f1.T])
    return [round(float(threshold), 4) for threshold in trust * own + (1 - trust) * shared]


def _f1(chosen: Booleans, gold: Booleans) -> Floats:
    f1: Floats = 2 * (chosen & gold).sum(axis=0) / np.maximum(chosen.sum(axis=0) + gold.sum(axis=0), 1)
    return f1


def platt_labels(are_right: Booleans) -> NDArray[np.float64]:
    """A small dev set without a mistake is no reason to be certain."""
    return np.where(are_right, 1 - 1 / (are_right.sum() + 2), 1 / ((~are_right).sum() + 2))
