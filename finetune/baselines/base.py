"""A classical model's folder: arrays in safetensors, and names in JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from finetune.errors import UserError
from finetune.registry import VOCABULARY_FILE, WEIGHTS_FILE

Arrays = Mapping[str, NDArray[Any]]


class Saved(NamedTuple):
    arrays: Arrays
    vocabulary: Mapping[str, list[str]] | None = None  # the names of the arrays' rows
    config: Mapping[str, Any] = {}


def write(folder: Path, outputs: Sequence[str], saved: Saved) -> None:
    config = {"id2label": dict(enumerate(outputs)), **saved.config}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    write_arrays(folder / WEIGHTS_FILE, saved.arrays)
    if saved.vocabulary is not None:
        (folder / VOCABULARY_FILE).write_text(json.dumps(saved.vocabulary), encoding="utf-8")


def write_arrays(path: Path, arrays: Arrays) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


@contextmanager
def opened(folder: Path, weights_file: str = WEIGHTS_FILE) -> Iterator[Saved]:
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


def names_in(saved: Saved, key: str) -> list[str]:
    if saved.vocabulary is None:
        raise FileNotFoundError(VOCABULARY_FILE)
    return saved.vocabulary[key]


def shaped(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    if array.shape != shape:
        raise ValueError(f"weights of the shape {array.shape}, where the labels and vocabulary need {shape}")
    return array
