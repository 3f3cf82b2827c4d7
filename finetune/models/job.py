"""What training is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from finetune.data.records import Corpus, Example
from finetune.models.model import Model
from finetune.recipe import Recipe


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


class Outcome(NamedTuple):
    chosen: dict[str, Any]  # the values of the settings that a recipe may leave unset
    history: dict[str, Any]  # for metrics.json
    model: Model | None  # only in a process that has no folder to load it from
