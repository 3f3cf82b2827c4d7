"""What training is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import Precision, Recipe
from finetune.data.types import Corpus, Example
from finetune.models.base import Model
from finetune.models.metadata import Facts
from finetune.registry import kind_of
from finetune.tasks.base import Task
from finetune.tokenization.alignment import Sizes


class Folders(NamedTuple):
    model: Path
    checkpoint: Path
    logs: Path


@dataclass(frozen=True)
class Job:
    recipe: Recipe  # without its data, which has been read
    encoder: Path | None  # None for a model that starts from nothing
    train: Corpus
    dev: list[Example]
    folders: Folders | None  # only the main process writes

    def facts(self, task: Task[Any], sizes: Sizes | None = None, *, crf: bool = False) -> Facts:
        """What is saved with the model that this job has trained."""
        precision: Precision = "fp32" if self.recipe.precision == "fp32" else "auto"
        columns = self.train.columns if self.recipe.names_a_column else None
        return Facts(task, sizes, crf, precision, columns, kind_of(self.recipe.model))


class Outcome(NamedTuple):
    chosen: dict[str, Any]  # the values of the settings that a recipe may leave unset
    history: dict[str, Any]  # for metrics.json
    model: Model | None  # only in a process that has no folder to load it from
