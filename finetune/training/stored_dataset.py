"""The encoded form of examples on disk: made in parallel, and then mapped into memory by every process."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetune.console import log
from finetune.data.attributes import NO_HASH, characters, document_key_hash
from finetune.data.store import StoredExamples, hashes_of, prepare_once, values_of, worker_count
from finetune.data.types import Example
from finetune.tokenization.packing import EncodedDataset, Ints, Labels, Ragged, Windows
from finetune.workers import imap

CHUNK_CHARACTERS = 1_000_000
_MANIFEST = "arrays.json"
_OFFSETS = ("input_offsets", "word_offsets", "items")

Encode = Callable[[Sequence[Example]], EncodedDataset]


@dataclass(frozen=True, kw_only=True)
class StoredDataset(EncodedDataset):
    distinct_ids: Ints

    @property
    def token_ids(self) -> Ints:
        return self.distinct_ids


def stored_dataset(examples: StoredExamples, encode: Encode, name: str) -> StoredDataset:
    """Its batches equal those of `encode(examples)`. The name must tell all that decides them."""
    folder = examples.folder.with_name(name)
    prepare_once(folder, partial(_write, examples, encode))
    saved = json.loads((folder / _MANIFEST).read_bytes())
    arrays = {
        key: np.asarray(np.memmap(folder / key, dtype, "c")).reshape(-1, *shape)
        for key, (dtype, shape) in saved["arrays"].items()
    }
    input_ids = Ragged(arrays["input_ids"], arrays["input_offsets"])
    first_subwords = Ragged(arrays["first_subwords"], arrays["word_offsets"])
    windows = Windows(input_ids, first_subwords, arrays["counts"], arrays["second_segment_start"])
    labels = tuple(Labels(arrays[f"labels_{head}"], each) for head, each in enumerate(saved["per_token"]))
    in_crf = None if arrays["in_crf"].all() else arrays["in_crf"]
    return StoredDataset(windows, arrays["items"], labels, in_crf, distinct_ids=np.array(saved["token_ids"]))


def _write(examples: StoredExamples, encode: Encode, folder: Path) -> None:
    log(f"Tokenizing {len(examples):,} examples.")
    ends = dict.fromkeys(_OFFSETS, 0)
    _append(folder, dict.fromkeys(_OFFSETS, np.zeros(1, np.int64)))
    token_ids: set[int] = set()
    for arrays, per_token in imap(partial(_encoded, encode), _chunks(examples), worker_count()):  # noqa: B007
        for name in _OFFSETS:
            arrays[name] = arrays[name][1:] + ends[name]
            ends[name] = int(arrays[name].max(initial=ends[name]))
        token_ids.update(np.flatnonzero(np.bincount(arrays["input_ids"])).tolist())
        _append(folder, arrays)
    shapes = {name: (array.dtype.str, array.shape[1:]) for name, array in arrays.items()}
    saved = {"arrays": shapes, "per_token": per_token, "token_ids": sorted(token_ids)}
    (folder / _MANIFEST).write_text(json.dumps(saved), encoding="utf-8")


def _append(folder: Path, arrays: dict[str, NDArray[Any]]) -> None:
    for name, array in arrays.items():
        with (folder / name).open("ab") as file:
            file.write(array.tobytes())


def _chunks(examples: StoredExamples) -> Iterator[StoredExamples]:
    """A chunk ends between documents, unless one is longer than a chunk."""
    chunk_ids = np.fromiter(values_of(examples, characters), np.int64).cumsum() // CHUNK_CHARACTERS
    documents = hashes_of(examples, document_key_hash)
    starts = np.flatnonzero(np.append(True, (documents[1:] != documents[:-1]) | (documents[1:] == NO_HASH)))
    wanted = np.flatnonzero(np.diff(chunk_ids)) + 1
    nearest = starts[starts.searchsorted(wanted, "right") - 1]
    cuts = np.where(chunk_ids[nearest] + 1 >= chunk_ids[wanted], nearest, wanted)
    edges = np.unique([0, *cuts.tolist(), len(examples)]).tolist()
    return (examples.subset(np.arange(start, end)) for start, end in pairwise(edges))


def _encoded(encode: Encode, examples: Iterable[Example]) -> tuple[dict[str, NDArray[Any]], list[bool]]:
    dataset = encode(list(examples))
    windows, words = dataset.windows, dataset.windows.first_subwords
    arrays: dict[str, NDArray[Any]] = {
        "input_ids": windows.input_ids.values.astype(np.int32),
        "input_offsets": windows.input_ids.offsets,
        "first_subwords": words.values.astype(np.int32),
        "word_offsets": words.offsets,
        "counts": windows.counts,
        "second_segment_start": windows.second_segment_start,
        "items": dataset.items,
        "in_crf": np.ones(len(words.values), bool) if dataset.in_crf is None else dataset.in_crf,
    }
    arrays |= {f"labels_{head}": labels.values for head, labels in enumerate(dataset.labels)}
    return arrays, [labels.per_token for labels in dataset.labels]
