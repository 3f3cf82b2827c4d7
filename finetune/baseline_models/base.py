"""What the models share that take no gradient steps: reading texts whole, fitting, and a folder of arrays."""

import json
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from finetune.console import log
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.models.metadata import write_metadata
from finetune.models.pipeline import Pipeline, ScoredBatch
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.registry import VOCABULARY_FILE, WEIGHTS_FILE
from finetune.tasks import TASKS
from finetune.tasks.base import Scores

Arrays = Mapping[str, NDArray[Any]]


@dataclass(repr=False, eq=False)
class WholeTextModel(Pipeline):
    @abstractmethod
    def scores(self, examples: Sequence[Example], windows: Any) -> Scores:
        """A row for each text, or for a tagger each word."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all but the metadata."""

    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[ScoredBatch]:
        for batch in batches:
            windows = self.task_spec.whole_texts(batch)
            yield ScoredBatch(batch, windows, self.scores(batch, windows))


class Saved(NamedTuple):
    arrays: Arrays
    vocabulary: Mapping[str, list[str]] | None = None  # the names of the arrays' rows
    config: Mapping[str, Any] = {}

    def names(self, key: str) -> list[str]:
        if self.vocabulary is None:
            raise FileNotFoundError(VOCABULARY_FILE)
        return self.vocabulary[key]


def save_model(folder: Path, outputs: Sequence[str], saved: Saved) -> None:
    config = {"id2label": dict(enumerate(outputs)), **saved.config}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    write_arrays(folder / WEIGHTS_FILE, saved.arrays)
    if saved.vocabulary is not None:
        (folder / VOCABULARY_FILE).write_text(json.dumps(saved.vocabulary), encoding="utf-8")


def write_arrays(path: Path, arrays: Arrays) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


@contextmanager
def open_model(folder: Path, weights_file: str = WEIGHTS_FILE) -> Iterator[Saved]:
    """A model is built within this, so that whatever its files lack becomes one message."""
    try:
        names = folder / VOCABULARY_FILE
        yield Saved(
            load((folder / weights_file).read_bytes()),
            json.loads(names.read_bytes()) if names.is_file() else None,
            json.loads((folder / "config.json").read_bytes()),
        )
    except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"A file of the model in {folder} is missing or damaged ({error!r}). Copy it again.") from error


def shaped(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    if array.shape != shape:
        raise ValueError(f"weights of the shape {array.shape}, where the labels and vocabulary need {shape}")
    return array


Fitted = tuple[WholeTextModel, dict[str, Any]]  # with the values of the settings that a recipe may leave unset


def fitting(learn: Callable[[TrainInputs, Any], Fitted]) -> Callable[[TrainInputs], TrainResult]:
    """Make a model's `fit` from a function of the training inputs and their task."""

    @wraps(learn)
    def fit(inputs: TrainInputs) -> TrainResult:
        started = time.perf_counter()
        model, chosen = learn(inputs, TASKS[inputs.train.task].from_examples(inputs.train.examples, (), inputs.recipe))
        model.task_spec = model.task_spec.calibrated_as(inputs.calibrated)
        history = {"seconds": round(time.perf_counter() - started, 2)}
        if chosen:
            log(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        if not inputs.folders:
            return TrainResult(chosen, history, model)
        inputs.folders.model.mkdir(exist_ok=True)
        write_metadata(inputs.folders.model, inputs.metadata(model.task_spec))
        model.save(inputs.folders.model)
        return TrainResult(chosen, history, None)

    return fit


def best_l2[T](attempt: Callable[[float], tuple[Any, T]], grid: list[float], start: float) -> tuple[float, T]:
    """Walk along the grid from `start` while the dev loss falls.

    `attempt` gives that loss, or a tuple whose later losses break its ties, and what it fitted.
    """
    first = best = grid.index(start)
    best_loss, fitted = attempt(start)
    for step in (-1, 1):
        while 0 <= best + step < len(grid):
            loss, candidate = attempt(grid[best + step])
            if not loss < best_loss:
                break
            best, best_loss, fitted = best + step, loss, candidate
        if best != first:
            break
    log(f"Regularisation {grid[best]:g} did best on dev.")
    return grid[best], fitted
