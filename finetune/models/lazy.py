"""A model that is known by its metadata, and whose weights are loaded only when it is first asked."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from finetune.config import InferenceConfig
from finetune.data.types import Example, Prediction
from finetune.models.base import Marginals, Model
from finetune.models.loading import fetch, load_model
from finetune.models.metadata import ModelMetadata, read_metadata
from finetune.models.saved import SavedModel
from finetune.registry import TaskName


class LazyModel(Model):
    """Its pickle gives the real model, so a process that only hands it to workers takes no GPU."""

    saved: SavedModel

    def __init__(self, saved: SavedModel, metadata: ModelMetadata) -> None:
        self.saved, self.columns, self._task_spec = saved, metadata.columns, metadata.task

    @property
    def task(self) -> TaskName:
        return self._task_spec.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self._task_spec.labels

    @cached_property
    def _loaded(self) -> Model:
        return self.saved.open()

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        return self._loaded.stream(examples)

    def with_certainty(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, float]]:
        return self._loaded.with_certainty(examples)

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        return self._loaded.with_marginals(examples)


def load_lazily(name: str, config: InferenceConfig) -> Model:
    """Rules and prompts have no weights, and are loaded at once."""
    path = Path(name).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".yaml", ".yml"):
        folder = fetch(name).folder
        if metadata := read_metadata(folder):
            return LazyModel(SavedModel.of(folder, config, load_model), metadata)
    return load_model(name, config)
