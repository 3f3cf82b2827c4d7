"""What the fitting of any model takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import Precision, Recipe
from finetune.data.types import Corpus, Example, Prediction
from finetune.models.base import Judged, Marginals, Model
from finetune.models.metadata import ModelMetadata, kind_of
from finetune.models.pipeline import Pipeline, decided
from finetune.tasks.base import Task
from finetune.tokenization.alignment import WindowConfig


class RunFolders(NamedTuple):
    model: Path
    checkpoint: Path
    logs: Path
    adapter: Path


@dataclass(frozen=True)
class TrainInputs:
    recipe: Recipe  # without its data, which has been read
    encoder: Path | None  # None for a model that starts from nothing
    train: Corpus
    dev: Sequence[Example]
    folders: RunFolders | None  # only the main process writes
    calibrated: Task[Any] | None = field(default=None, kw_only=True)  # on out-of-fold answers, for want of dev data

    def metadata(
        self, task: Task[Any], window_config: WindowConfig | None = None, *, crf: bool = False
    ) -> ModelMetadata:
        """What is saved with the model that these inputs have trained."""
        precision: Precision = "fp32" if self.recipe.precision == "fp32" else "auto"
        return ModelMetadata(task, window_config, crf, precision, self.train.columns, kind_of(self.recipe))


class OutOfFold(NamedTuple):
    """Each example's answer from a model that was not trained on it."""

    task: Task[Any]  # calibrated on them
    examples: Sequence[Example]
    predictions: Sequence[Prediction]
    method: str  # how they were made, in a sentence
    learning_curve: Sequence[tuple[int, float]] = ()  # the number of training examples, and the headline score
    error_ratio: float = 1.0  # the saved model may make as few as this share of their errors
    marginals: Sequence[Marginals | None] = ()  # where the folds' models are taggers

    def judged_by(self, model: Pipeline) -> list[Judged]:
        """With the threshold and the certainty of the saved model."""
        rows = zip(self.examples, self.predictions, self.marginals or [None] * len(self.examples), strict=True)
        answers = (decided(model.task_spec, *row) for row in rows)
        return [Judged(*answer, model.certainty_of(*answer)) for answer in answers]


class TrainResult(NamedTuple):
    chosen: dict[str, Any]  # the values of the settings that a recipe may leave unset
    history: dict[str, Any]  # for metrics.json
    model: Model | None  # only in a process that has no folder to load it from
    out_of_fold: OutOfFold | None = None  # from a model that makes them as it is fitted
