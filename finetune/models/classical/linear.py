"""Weights on the features of a text or a pair."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from finetune.baselines.base import Arrays, shaped
from finetune.data.types import Example
from finetune.decoding.chain import Floats
from finetune.models.classical.counting import Matrix
from finetune.models.classical.whole import WholeModel
from finetune.tasks.base import Scores, Task
from finetune.tasks.sequence_classification import TextTask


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
    parts = [first, second, shared, abs(first - second), shared.sum(axis=1)[:, None]]
    return sparse.hstack(parts, "csr") if sparse.issparse(features) else np.hstack(parts)


def _pair_names(names: list[str]) -> list[str]:
    parts = ("first", "second", "both", "only one")
    return [*(f"{part}: {name}" for part in parts for name in names), "(likeness of the two texts)"]


@dataclass(repr=False, eq=False)
class LinearModel(WholeModel):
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
        assert isinstance(self.job, TextTask)
        return _pair_names(self.features.names) if self.job.pairs else self.features.names

    def scores(self, examples: Sequence[Example], windows: Any) -> Scores:
        return self.scores_of(by_example(self.features(texts_of(examples)), len(examples)))

    def scores_of(self, matrix: Matrix) -> Scores:
        return Scores(matrix @ self.weights + self.bias)

    def save(self, folder: Path) -> None:
        self.features.save(folder, self.job.outputs, {"weights": self.weights, "bias": self.bias})
