"""Linear models on the features of a text or a pair, and their fit under an L2 penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from finetune.baseline_models.base import Arrays, WholeTextModel, shaped
from finetune.baseline_models.features import Matrix
from finetune.data.types import Example
from finetune.tasks.base import Scores, Task
from finetune.tasks.sequence_classification import SequenceClassification
from finetune.tokenization.packing import Floats, Integers

# SciPy keeps each correction in double precision. More than three cost time and memory, and saved no steps.
LBFGS_OPTIONS = {"maxcor": 3, "ftol": 5e-5, "maxiter": 1000}
Loss = Callable[[Floats], tuple[float, Floats]]  # from logits (examples, outputs) to the summed loss and its gradient


class Features(ABC):
    @property
    @abstractmethod
    def names(self) -> list[str]:
        """One for each column, for people to read."""

    @abstractmethod
    def __call__(self, texts: Sequence[str]) -> Matrix:
        """(texts, features)"""

    @abstractmethod
    def save(self, folder: Path, outputs: Sequence[str], head: Arrays) -> None: ...


def texts_of(examples: Sequence[Example]) -> list[str]:
    """All first texts, and then all second ones."""
    return [example.text for example in examples] + [e.pair for e in examples if e.pair is not None]


def by_example(features: Matrix, examples: int) -> Matrix:
    """(examples, columns) from the features of `texts_of`. A pair also gets what its texts share and differ in."""
    if features.shape[0] == examples:
        return features
    first, second = features[:examples], features[examples:]
    shared = first * second
    blocks = [first, second, shared, abs(first - second), shared.sum(axis=1)[:, None]]
    return sparse.hstack(blocks, "csr") if sparse.issparse(features) else np.hstack(blocks)


def _pair_names(names: list[str]) -> list[str]:
    blocks = ("first", "second", "both", "only one")
    return [*(f"{block}: {name}" for block in blocks for name in names), "(likeness of the two texts)"]


@dataclass(repr=False, eq=False)
class LinearModel(WholeTextModel):
    features: Features
    weights: Floats  # (columns, outputs)
    bias: Floats  # (outputs,)

    @classmethod
    def from_head(cls, task: Task[Any], features: Features, head: Arrays) -> Self:
        model = cls(task, features, head["weights"], shaped(head["bias"], len(task.outputs)))
        shaped(model.weights, len(model.feature_names), len(task.outputs))
        return model

    @property
    def feature_names(self) -> list[str]:
        assert isinstance(self.task_spec, SequenceClassification)
        return _pair_names(self.features.names) if self.task_spec.pairs else self.features.names

    def scores(self, examples: Sequence[Example], windows: Any) -> Scores:
        return self.scores_of(by_example(self.features(texts_of(examples)), len(examples)))

    def scores_of(self, matrix: Matrix) -> Scores:
        return Scores(matrix @ self.weights + self.bias)

    def save(self, folder: Path) -> None:
        self.features.save(folder, self.task_spec.outputs, {"weights": self.weights, "bias": self.bias})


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


def soft_softmax_loss(targets: Floats) -> Loss:
    """For (examples, outputs) shares of each class. The sum of a row is what its example weighs."""
    weight = targets.sum(axis=1)

    def loss(logits: Floats) -> tuple[float, Floats]:
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(shifted, -40))
        totals = odds.sum(axis=1)
        value = (weight * np.log(totals) - (targets * shifted).sum(axis=1)).sum(dtype=np.float64)
        return value, odds * (weight / totals)[:, None] - targets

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


class Objective(NamedTuple):
    loss: Callable[[Any, Floats], Loss]
    first_l2: float  # where the search begins
    default_l2: float  # the penalty where there is no dev data


OBJECTIVES = {
    "classification": Objective(softmax_loss, 0.1, 0.03),
    "multilabel": Objective(sigmoid_loss, 1.0, 0.01),  # a weak penalty lets a rare label reach the threshold of a half
    "regression": Objective(squared_loss, 3.0, 1.0),
}


class L2Problem:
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
