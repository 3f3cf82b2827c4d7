"""Linear models under an L2 penalty, by Newton's method with conjugate gradients.

scikit-learn fits one label at a time, and so reads the features once for each. Here one product serves all labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from finetune.decoding.chain import Floats
from finetune.models.classical.counting import Matrix

MOST_STEPS = 100
MOST_PRODUCTS = 100  # in one step
LEAST_GAIN = 1e-3  # of the objective, in one step
RESIDUAL = 0.2  # the share of the gradient that a step may leave unanswered


class Local(NamedTuple):
    """A loss around some logits (examples, outputs)."""

    value: float
    slope: Floats  # (examples, outputs)
    bend: Callable[[Floats], Floats]  # how the slope changes with a change of the logits


Loss = Callable[[Floats], Local]


def softmax_loss(classes: Floats, weights: Floats) -> Loss:
    """For the number of each example's class, and (outputs,) what an example of each class weighs."""
    gold, weight = (np.arange(len(classes)), classes), weights[classes][:, None]

    def local(logits: Floats) -> Local:
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(shifted, -40))  # subnormal numbers would slow every product
        totals = odds.sum(axis=1, keepdims=True)
        shares = odds / totals
        slope = shares.copy()
        slope[gold] -= 1
        value = (weight[:, 0] * (np.log(totals[:, 0]) - shifted[gold])).sum(dtype=np.float64)
        return Local(value, weight * slope, lambda d: weight * shares * (d - (shares * d).sum(axis=1, keepdims=True)))

    return local


def sigmoid_loss(labels: Floats, weights: Floats) -> Loss:
    """For 0 or 1 (examples, outputs), and (outputs,) what a positive example of each label weighs."""
    signs, weight = np.where(labels, 1, -1).astype(np.float32), np.where(labels, weights, np.float32(1))

    def local(logits: Floats) -> Local:
        margins = signs * logits
        small = np.exp(-np.minimum(abs(margins), 40))
        wrong = np.where(margins > 0, small, 1) / (1 + small)
        value = (weight * (np.log1p(small) - np.minimum(margins, 0))).sum(dtype=np.float64)
        curvature = weight * small / (1 + small) ** 2
        return Local(value, -weight * signs * wrong, curvature.__mul__)

    return local


def squared_loss(values: Floats, weights: Floats) -> Loss:
    return lambda logits: Local(((logits - values) ** 2).sum(dtype=np.float64) / 2, logits - values, lambda d: d)


class Problem:
    """Weights are (features + 1, outputs). The last row is the bias, which has no penalty."""

    def __init__(self, matrix: Matrix, loss: Loss) -> None:
        self._matrix, self._loss = matrix, loss
        # Taking the mean off the features, as the products do, frees the weights from the bias, and halves the work.
        self._mean = np.asarray(matrix.mean(axis=0), np.float32)
        squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
        self._bias_scale = np.float32(np.sqrt(max(np.max(squares.mean(axis=0) - self._mean**2), 1e-12)))

    def head(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weights and the bias for the features as they were given."""
        return weights[:-1], weights[-1] * self._bias_scale - self._mean @ weights[:-1]

    def _logits(self, weights: Floats) -> Floats:
        plain, bias = self.head(weights)
        logits: Floats = self._matrix @ plain + bias
        return logits

    def _pulled_back(self, slope: Floats, weights: Floats, strength: float) -> Floats:
        """A slope by the logits as one by the weights, with that of the penalty."""
        total = slope.sum(axis=0)
        pulled = weights * np.float32(strength)
        pulled[:-1] += self._matrix.T @ slope
        pulled[:-1] -= self._mean[:, None] * total
        pulled[-1] = total * self._bias_scale
        return pulled

    def solve(self, strength: float, weights: Floats) -> Floats:
        """The weights that minimise the summed loss plus strength / 2 times their squares, from these onward."""

        def objective(weights: Floats, logits: Floats) -> Local:
            local = self._loss(logits)
            return local._replace(value=local.value + strength / 2 * _dot(weights[:-1], weights[:-1]))

        logits = self._logits(weights)
        here = objective(weights, logits)
        for _ in range(MOST_STEPS):
            step, change = self._newton_step(here, self._pulled_back(here.slope, weights, strength), strength)
            for length in (0.5**halvings for halvings in range(20)):
                if (there := objective(weights + length * step, logits + length * change)).value < here.value:
                    break
            else:
                break
            gain, here = here.value - there.value, there
            weights, logits = weights + length * step, logits + length * change
            if length == 1 and gain < LEAST_GAIN * here.value:
                break
        return weights

    def _newton_step(self, here: Local, gradient: Floats, strength: float) -> tuple[Floats, Floats]:
        """The step in the weights, and what it changes in the logits."""
        step, change, residual = np.zeros_like(gradient), np.zeros_like(here.slope), -gradient
        direction, left = residual.copy(), _dot(residual, residual)
        enough = RESIDUAL**2 * left
        for _ in range(MOST_PRODUCTS):
            moved = self._logits(direction)
            bent = self._pulled_back(here.bend(moved), direction, strength)
            if (curvature := _dot(direction, bent)) <= 0:
                break
            length = left / curvature
            step += length * direction
            change += length * moved
            residual -= length * bent
            before, left = left, _dot(residual, residual)
            if left <= enough:
                break
            direction *= left / before
            direction += residual
        return step, change


def _dot(first: Floats, second: Floats) -> float:
    return float(np.vdot(first, second))
