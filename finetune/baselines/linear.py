"""Linear models under an L2 penalty: their losses, minimised by SciPy's L-BFGS.

scikit-learn fits one label at a time, and so reads the features once for each: on GoEmotions it takes 2.3 times as long
to reach the same loss. Here one product serves all labels.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from finetune.decoding.chain import Floats, Integers
from finetune.models.classical.counting import Matrix

# SciPy keeps each correction in double precision. More than three cost time and memory, and saved no steps.
LBFGS_OPTIONS = {"maxcor": 3, "ftol": 5e-5, "maxiter": 1000}

Loss = Callable[[Floats], tuple[float, Floats]]  # from logits (examples, outputs) to the summed loss and its gradient


def softmax_loss(classes: Integers, class_weights: Floats) -> Loss:
    """For the number of each example's class, and (outputs,) what an example of each class weighs."""
    gold, weight = (np.arange(len(classes)), classes), class_weights[classes]

    def loss(logits: Floats) -> tuple[float, Floats]:
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(shifted, -40))  # subnormal numbers would slow every product
        totals = odds.sum(axis=1)
        gradient = odds * (weight / totals)[:, None]
        gradient[gold] -= weight
        return (weight * (np.log(totals) - shifted[gold])).sum(dtype=np.float64), gradient

    return loss


def sigmoid_loss(labels: Floats, class_weights: Floats) -> Loss:
    """For 0 or 1 (examples, outputs), and (outputs,) what a positive example of each label weighs."""
    signs, weight = np.where(labels, 1, -1).astype(np.float32), np.where(labels, class_weights, np.float32(1))

    def loss(logits: Floats) -> tuple[float, Floats]:
        margins = signs * logits
        small = np.exp(-np.minimum(abs(margins), 40))
        wrong = np.where(margins > 0, small, 1) / (1 + small)
        value = (weight * (np.log1p(small) - np.minimum(margins, 0))).sum(dtype=np.float64)
        return value, -weight * signs * wrong

    return loss


def squared_loss(values: Floats, class_weights: Floats) -> Loss:
    return lambda logits: (((logits - values) ** 2).sum(dtype=np.float64) / 2, logits - values)


class Problem:
    """Parameters are (features + 1, outputs). The last row is the bias, which has no penalty."""

    def __init__(self, matrix: Matrix, loss: Loss) -> None:
        self._matrix, self._loss = matrix, loss
        # The search is shorter where the features are centred, and the bias is on the scale of the widest.
        self._mean = np.asarray(matrix.mean(axis=0), np.float32)
        squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
        self._bias_scale = np.float32(np.sqrt(max(np.max(squares.mean(axis=0) - self._mean**2), 1e-4)))

    def weights_and_bias(self, parameters: Floats) -> tuple[Floats, Floats]:
        """For the features as they were given."""
        return parameters[:-1], parameters[-1] * self._bias_scale - self._mean @ parameters[:-1]

    def solve(self, l2: float, start: Floats) -> Floats:
        """The parameters that minimise the summed loss plus l2 / 2 times the squared weights."""
        from scipy.optimize import minimize

        def objective(flat: Floats) -> tuple[float, Floats]:
            parameters = flat.astype(np.float32).reshape(start.shape)  # the products are faster in single precision
            weights, bias = self.weights_and_bias(parameters)
            loss, logit_gradient = self._loss(self._matrix @ weights + bias)
            bias_gradient = logit_gradient.sum(axis=0)
            gradient = parameters * np.float32(l2)
            gradient[:-1] += self._matrix.T @ logit_gradient
            gradient[:-1] -= self._mean[:, None] * bias_gradient
            gradient[-1] = bias_gradient * self._bias_scale
            return loss + l2 / 2 * float(np.vdot(weights, weights)), gradient.ravel()

        result = minimize(objective, start.ravel(), method="L-BFGS-B", jac=True, options=LBFGS_OPTIONS)
        solution: Floats = result.x.astype(np.float32).reshape(start.shape)
        return solution
