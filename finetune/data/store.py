"""Examples in memory-mapped Arrow files, and the operations that work alike on those and on a list."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from finetune.data.attributes import HASHES, REPEATING, characters, document_hash, gold_hash, input_hash
from finetune.data.types import Example, Span
from finetune.errors import UserError
from finetune.workers import cpu_count, imap

Indices = NDArray[np.intp]
Hashes = NDArray[np.uint64]
MAX_WORKERS = 8  # more would wait for the one process that reads the file
_FIELDS = tuple(field.name for field in dataclasses.fields(Example) if field.compare)
_IDENTIFYING = (input_hash, gold_hash, document_hash)
_PLAIN = {"text": "large_string", "pair": "large_string", "line": "int64"}  # the others are JSON, once for each value


class StoredExamples(Sequence[Example]):
    """A file for each chunk, which is mapped only while it is read. It pickles as its path."""

    def __init__(self, folder: Path, sizes: Sequence[int], rows: Indices | None = None) -> None:
        """`rows` chooses some of the files' rows, in ascending order."""
        self.folder, self.sizes, self._rows = folder, sizes, rows

    def __len__(self) -> int:
        return sum(self.sizes) if self._rows is None else len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return next(iter(self.subset(np.array([chosen]))))
        return list(self.subset(np.arange(chosen.start, chosen.stop, chosen.step)))

    def __iter__(self) -> Iterator[Example]:
        for table in self._tables(_FIELDS):
            yield from map(Example, *(_decoded(table[name].chunk(0), name) for name in _FIELDS), strict=True)

    def subset(self, indices: Indices) -> StoredExamples:
        return StoredExamples(self.folder, self.sizes, indices if self._rows is None else self._rows[indices])

    def column(self, name: str) -> Iterator[Any]:
        return chain.from_iterable(_decoded(table[name].chunk(0), name) for table in self._tables([name]))

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *self.sizes])

    def _tables(self, names: Sequence[str]) -> Iterator[Any]:
        import pyarrow as pa

        edges = self._starts if self._rows is None else self._rows.searchsorted(self._starts)
        for number, (first, end) in enumerate(pairwise(edges.tolist())):
            if first < end:
                with pa.memory_map(str(chunk_path(self.folder, number))) as file:
                    table = pa.ipc.open_file(file).read_all().select(names)
                yield table if self._rows is None else table.take(self._rows[first:end] - self._starts[number])


def chunk_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.arrow"


def write_chunk(path: Path, examples: Sequence[Example]) -> None:
    import pyarrow as pa

    columns = {name: pa.array(map(attrgetter(name), examples), kind) for name, kind in _PLAIN.items()}
    columns["extra"] = _encoded(e.extra and json.dumps(e.extra, default=str) for e in examples)
    columns |= {name: _encoded(map(attrgetter(name), examples)) for name in _FIELDS if name not in columns}
    columns |= {function.__name__: _encoded(map(function, examples)) for function in REPEATING}
    columns |= {function.__name__: pa.array(map(function, examples), pa.uint64()) for function in HASHES}
    table = pa.table(columns)
    with path.open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def _encoded(values: Iterable[Any]) -> Any:
    import pyarrow as pa

    values = list(values)
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    indices = np.zeros(len(values), np.int32)
    if len(numbers) > 1:
        indices = np.fromiter(map(numbers.__getitem__, values), np.int32)
    return pa.DictionaryArray.from_arrays(indices, pa.array(map(json.dumps, numbers), pa.large_string()))


def _decoded(array: Any, name: str) -> Iterable[Any]:
    if not hasattr(array, "dictionary"):
        return [None] * len(array) if array.null_count == len(array) else array.to_numpy(zero_copy_only=False).tolist()
    used, indices = np.unique(array.indices.to_numpy(), return_inverse=True)
    values = json.loads(f"[{','.join(array.dictionary.take(used).to_pylist())}]")
    if name == "extra":
        values = [value and json.loads(value) for value in values]
    elif name == "spans":
        values = [value and map(Span._make, value) for value in values]
    elif name == "unknown":
        values = [map(tuple, value) for value in values]
    values = [tuple(value) if isinstance(value, list | map) else value for value in values]
    return map(values.__getitem__, indices.tolist())


def values_of[T](examples: Iterable[Example], attribute: Callable[[Example], T]) -> Iterator[T]:
    """`attribute` of each example. Those of finetune.data.attributes are read without building the examples."""
    if isinstance(examples, StoredExamples) and attribute in (*HASHES, *REPEATING):
        return examples.column(attribute.__name__)
    return map(attribute, examples)


def hashes_of(examples: Sequence[Example], attribute: Callable[[Example], int]) -> Hashes:
    return np.fromiter(values_of(examples, attribute), np.uint64, len(examples))


def are_in(hashes: Hashes, others: Hashes) -> NDArray[np.bool_]:
    """As np.isin, in a third of its memory."""
    ordered = np.sort(others)
    return ordered.searchsorted(hashes) < ordered.searchsorted(hashes, "right")


def total_characters(examples: Sequence[Example]) -> int:
    return sum(values_of(examples, characters))


def subset(examples: Sequence[Example], indices: Indices) -> Sequence[Example]:
    """For indices in ascending order. Examples on disk stay there."""
    return examples.subset(indices) if isinstance(examples, StoredExamples) else [examples[n] for n in indices.tolist()]


def even_sample(examples: Sequence[Example], max_characters: int) -> Sequence[Example]:
    """From all over the data, which may be sorted."""
    return examples[:: 1 + total_characters(examples) // max_characters]


def fingerprint(examples: Sequence[Example]) -> str:
    """A hash of what was read, and not of where it lay or how it was spelled."""
    if isinstance(examples, StoredExamples):
        return hashlib.sha256(
            b"".join(hashlib.sha256(hashes_of(examples, own)).digest() for own in _IDENTIFYING)
        ).hexdigest()
    # Unknown words add nothing where there are none, so runs from before they were read keep their identity.
    rows: list[object] = [
        (e.text, e.pair, e.tokens, e.label, e.labels, e.value, e.spans, e.tags, *e.unknown) for e in examples
    ]
    rows += [(number, sorted(e.types)) for number, e in enumerate(examples) if e.types is not None]
    rows += [number for number, (a, b) in enumerate(pairwise(examples)) if a.document != b.document]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def map_examples(function: Callable[[Example], Example], examples: Sequence[Example]) -> Sequence[Example]:
    """Examples on disk are changed in place, which is only for those that are being prepared."""
    if not isinstance(examples, StoredExamples):
        return list(map(function, examples))
    list(imap(partial(_rewrite, function, examples), np.flatnonzero(examples.sizes).tolist(), worker_count()))
    return examples


def _rewrite(function: Callable[[Example], Example], examples: StoredExamples, number: int) -> None:
    start = sum(examples.sizes[:number])
    write_chunk(
        chunk_path(examples.folder, number), list(map(function, examples[start : start + examples.sizes[number]]))
    )


def worker_count() -> int:
    return min(cpu_count(), MAX_WORKERS)


def prepare_once(folder: Path, prepare: Callable[[Path], object]) -> None:
    """The folder appears only when it is whole. Of the processes that ask for it, one prepares and the others wait."""
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f"{folder.name}.partial")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if folder.is_dir():
            return
        shutil.rmtree(draft, ignore_errors=True)  # what a killed run left
        try:
            draft.mkdir()
            prepare(draft)
            for path in filter(Path.is_file, draft.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.rename(folder)
        except OSError as error:
            raise UserError(
                f"The data cannot be prepared in {folder.parent} ({error}). Make room, and give the command again."
            ) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
