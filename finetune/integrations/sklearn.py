"""Estimators for scikit-learn, each a call of `finetune.train`."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

import finetune
from finetune.console import Progress, reporting_to
from finetune.data.columns import plain_name
from finetune.data.formats.tables import to_plain
from finetune.data.types import Example, Prediction
from finetune.errors import UserError


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: str | Path | None = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_length: int | None = None,
        regularisation: float | None = None,
        seed: int | None = None,
        device: str | None = None,
        settings: Mapping[str, Any] | None = None,
        progress: bool | Callable[[Progress], object] = False,
    ) -> None:
        self.model = model
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_length = max_length
        self.regularisation = regularisation
        self.seed = seed
        self.device = device
        self.settings = settings
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, True, False
        return tags

    def _train(self, texts: Any, labels: Sequence[object], task: str) -> None:
        examples = _examples(texts)
        check_consistent_length(examples, labels)
        rows = [
            {"text": example.text, **({} if example.pair is None else {"pair": example.pair}), "label": label}
            for example, label in zip(examples, labels, strict=True)
        ]
        named = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        others = named.pop("settings", {})
        if clash := others.keys() & {*named, "train", "task", "out"}:
            raise UserError(f"The estimator sets {min(clash)} itself. Leave it out of settings.")
        with tempfile.TemporaryDirectory() as folder:
            own: dict[str, Any] = {"train": rows, "task": task, "out": Path(folder, "sklearn")}
            model = finetune.train(**own, **named, **others)
            assert model.saved
            self.model_ = model.with_attributes(saved=model.saved.with_files())

    def _answers(self, texts: Any) -> list[Prediction]:
        check_is_fitted(self)
        examples = _examples(texts)
        has_pairs = bool(self.model_.columns and self.model_.columns.pair)
        if examples and has_pairs != (examples[0].pair is not None):
            raise ValueError(f"The model was fitted on {'pairs' if has_pairs else 'single texts'}. Give X the same.")
        with reporting_to(self.progress):
            return list(self.model_.stream(examples))


class TextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """A classifier of texts. `X` is a list or a column of texts, or two columns for pairs.

    The parameters are those of `finetune.train`, and None leaves one at its default. `settings` is a dict of any
    others. After `fit`, `model_` is the model, and `classes_` has the labels as they were given.
    """

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class. Give texts of two classes or more.")
        names = _class_names(classes)
        self._train(X, [names[index] for index in indices], "classification")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        answers, names = self._answers(X), _class_names(self.classes_)
        rows = [[(answer.probabilities or {}).get(name, 0.0) for name in names] for answer in answers]
        return np.array(rows, np.float64).reshape(len(rows), len(names))

    def predict(self, X: Any) -> NDArray[Any]:
        answers = self._answers(X)
        index = {name: number for number, name in enumerate(_class_names(self.classes_))}
        return np.take(self.classes_, np.array([index[answer.label or ""] for answer in answers], np.intp))


class TextRegressor(RegressorMixin, _TextEstimator):  # type: ignore[misc]
    """A number for each text. `X` and the parameters are those of `TextClassifier`."""

    def fit(self, X: Any, y: Any) -> Self:
        values = np.asarray(column_or_1d(y, warn=True), np.float64)
        if not np.isfinite(values).all():
            raise ValueError("y holds NaN or infinity. Leave those rows out.")
        self._train(X, values.tolist(), "regression")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return np.array([answer.value for answer in self._answers(X)], np.float64)


def _examples(texts: Any) -> list[Example]:
    table = np.asarray(texts, object)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] not in (1, 2):
        raise ValueError("X is a list or a column of texts, or two columns for pairs.")
    rows = [["" if cell is None else cell for cell in map(to_plain, row)] for row in table]
    if not all(isinstance(cell, str) for row in rows for cell in row):
        raise ValueError("X holds something other than texts. Give the texts themselves, with no vectorizer before.")
    return [Example(row[0], row[1] if len(row) > 1 else None) for row in rows]


def _class_names(classes: Sequence[object] | NDArray[Any]) -> list[str]:
    """A few-label model learns from the names, so they are kept unless the reader might change or merge them."""
    names = [str(label) for label in classes]
    if np.asarray(classes).dtype.kind in "biu":
        return [name.lower() for name in names]
    are_words = all(
        isinstance(label, str) and re.fullmatch(r"[A-Za-z]+([ _-][A-Za-z0-9]+)*", label) for label in classes
    )
    if are_words and len(set(map(plain_name, names))) == len(names):
        return names
    return [f"class_{number}" for number in range(len(names))]
