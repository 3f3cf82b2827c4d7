"""Linear models under an L2 penalty, by L-BFGS in single precision.

scikit-learn fits one label at a time, and so reads the features once for each. Here one product serves all labels.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import saxpy

from finetune.decoding.chain import Floats, Integers
from finetune.models.classical.counting import Matrix

MOST_STEPS = 1000
MEMORY = 5  # steps
LEAST_GAIN = 5e-4  # of the objective, over that many steps


class Local(NamedTuple):
    """A loss at some logits (examples, outputs)."""

    value: float
    slope: Floats  # (examples, outputs)


Loss = Callable[[Floats], Local]


def softmax_loss(classes: Integers, weights: Floats) -> Loss:
    """For the number of each example's class, and (outputs,) what an example of each class weighs."""
    gold, weight = (np.arange(len(classes)), classes), weights[classes]

    def local(logits: Floats) -> Local:
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(shifted, -40))  # subnormal numbers would slow every product
        totals = odds.sum(axis=1)
        slope = odds * (weight / totals)[:, None]
        slope[gold] -= weight
        return Local((weight * (np.log(totals) - shifted[gold])).sum(dtype=np.float64), slope)

    return local


def sigmoid_loss(labels: Floats, weights: Floats) -> Loss:
    """For 0 or 1 (examples, outputs), and (outputs,) what a positive example of each label weighs."""
    signs, weight = np.where(labels, 1, -1).astype(np.float32), np.where(labels, weights, np.float32(1))

    def local(logits: Floats) -> Local:
        margins = signs * logits
        small = np.exp(-np.minimum(abs(margins), 40))
        wrong = np.where(margins > 0, small, 1) / (1 + small)
        value = (weight * (np.log1p(small) - np.minimum(margins, 0))).sum(dtype=np.float64)
        return Local(value, -weight * signs * wrong)

    return local


def squared_loss(values: Floats, weights: Floats) -> Loss:
    return lambda logits: Local(((logits - values) ** 2).sum(dtype=np.float64) / 2, logits - values)


class _Step(NamedTuple):
    moved: Floats  # the change in the weights
    turned: Floats  # the change in the gradient
    curvature: float  # their product


class Problem:
    """Weights are (features + 1, outputs). The last row is the bias, which has no penalty."""

    def __init__(self, matrix: Matrix, loss: Loss) -> None:
        self._matrix, self._loss = matrix, loss
        # The search is shorter where the features are centred, and the bias is on the scale of the widest.
        self._mean = np.asarray(matrix.mean(axis=0), np.float32)
        squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
        self._bias_scale = np.float32(np.sqrt(max(np.max(squares.mean(axis=0) - self._mean**2), 1e-4)))

    def head(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weights and the bias for the features as they were given."""
        return weights[:-1], weights[-1] * self._bias_scale - self._mean @ weights[:-1]

    def _logits(self, weights: Floats) -> Floats:
        plain, bias = self.head(weights)
        logits: Floats = self._matrix @ plain + bias
        return logits

    def _gradient(self, slope: Floats, weights: Floats, strength: float) -> Floats:
        total = slope.sum(axis=0)
        gradient = weights * np.float32(strength)
        gradient[:-1] += self._matrix.T @ slope
        gradient[:-1] -= self._mean[:, None] * total
        gradient[-1] = total * self._bias_scale
        return gradient

    def solve(self, strength: float, weights: Floats) -> Floats:
        """The weights that minimise the summed loss plus strength / 2 times their squares, from these onward."""

        def objective(weights: Floats, logits: Floats) -> Local:
            local = self._loss(logits)
            return local._replace(value=local.value + strength / 2 * _dot(weights[:-1], weights[:-1]))

        logits = self._logits(weights)
        here = objective(weights, logits)
        gradient, values = self._gradient(here.slope, weights, strength), [here.value]
        steps: deque[_Step] = deque(maxlen=MEMORY)
        for _ in range(MOST_STEPS):
            moved = _direction(gradient, steps)
            change = self._logits(moved)  # the logits are linear in the weights, so a shorter step needs no product
            for _ in range(30):
                if (there := objective(arrived := weights + moved, logits + change)).value < here.value:
                    break
                moved, change = moved / 2, change / 2
            else:
                break
            weights, logits, here = arrived, logits + change, there
            values.append(here.value)
            if len(values) > MEMORY and values[-1 - MEMORY] - here.value < LEAST_GAIN * here.value:
                break
            before, gradient = gradient, self._gradient(here.slope, weights, strength)
            if (curvature := _dot(moved, turned := gradient - before)) > 0:
                steps.append(_Step(moved, turned, curvature))
        return weights


def _direction(gradient: Floats, steps: Sequence[_Step]) -> Floats:
    """Downhill, bent by the curvature that the last steps met."""
    if not steps:
        return gradient / -max(_dot(gradient, gradient) ** 0.5, 1e-12)
    direction, shares = -gradient.ravel(), []
    for step in reversed(steps):
        shares.append(_dot(step.moved, direction) / step.curvature)
        direction = saxpy(step.turned.ravel(), direction, a=-shares[-1])
    direction *= steps[-1].curvature / _dot(steps[-1].turned, steps[-1].turned)
    for step in steps:
        direction = saxpy(step.moved.ravel(), direction, a=shares.pop() - _dot(step.turned, direction) / step.curvature)
    return direction.reshape(gradient.shape)


def _dot(first: Floats, second: Floats) -> float:
    return float(np.vdot(first, second))
