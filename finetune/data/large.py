"""A source that is too large for memory, parsed in parallel into examples on disk."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

from finetune.config import DataConfig, Split
from finetune.console import log
from finetune.data.examples import ParserState, RowParser
from finetune.data.load import Reader, finished_corpus, labelled_examples, layout_key, source_name, stream_rows
from finetune.data.store import StoredExamples, chunk_path, prepare_once, worker_count, write_chunk
from finetune.data.types import Columns, Corpus, Example, Notes, ReadContext, Row
from finetune.registry import TaskName
from finetune.workers import imap

CHUNK_BYTES = 2_000_000  # of rows as JSON
SAMPLE_ROWS, SAMPLE_BYTES = 10_000, 20_000_000  # the schema is inferred from up to about so much
_GROUP_ROWS = 500
_LAYOUT_ROWS = 50  # of each file and set of columns, that are always in the sample
_MAX_VALUES = 1_000  # in a column that may hold classes
_MANIFEST, _LABELLED, _UNLABELLED = "corpus.json", "labelled", "unlabelled"


def store_corpus(
    folder: Path,
    source: object,
    config: DataConfig,
    split: Split | None = None,
    *,
    known_labels: Collection[str] = (),
    like: Columns | None = None,
) -> Corpus:
    """Like `read_corpus`. A folder that was prepared before is taken as it is, so its name must tell the data."""
    context = ReadContext(config, trained_on=like, is_large=True)
    prepare_once(folder, partial(_prepare, source, split, context, known_labels))
    saved = json.loads((folder / _MANIFEST).read_bytes())
    examples, unlabelled = (StoredExamples(folder / name, saved[name]) for name in (_LABELLED, _UNLABELLED))
    columns = Columns.from_json(saved["columns"])
    return Corpus(examples, saved["task"], tuple(saved["notes"]), columns, tuple(saved["schemas"]), unlabelled)


def _prepare(source: object, split: Split | None, context: ReadContext, known: Collection[str], folder: Path) -> None:
    log(f"Preparing {source_name(source)} on disk.")
    sample = _Sample()
    chunks = list(_spool(stream_rows(source, split, context), sample, folder))
    reader = Reader(sample.rows(), context)
    task = reader.task(context) or "classification"
    parsers = reader.parsers(task, known)
    sizes: dict[str, list[int]] = {_LABELLED: [], _UNLABELLED: []}
    for name in sizes:
        (folder / name).mkdir()
    for counts, notes, states in imap(_ChunkParser(reader, context, task, known, folder), chunks, worker_count()):
        for name, count in counts.items():
            sizes[name].append(count)
        context.notes.update(notes)
        for parser, state in zip(parsers, states, strict=True):
            parser.add_state(state)
    for parser in parsers:
        parser.schemes.report(context.notes)
    examples = StoredExamples(folder / _LABELLED, sizes[_LABELLED])
    corpus = finished_corpus(examples, task, parsers, context, known)
    saved = {
        "task": task,
        "notes": corpus.notes,
        "columns": {field.name: getattr(corpus.columns, field.name) for field in fields(Columns)},
        "schemas": corpus.schemas,
    }
    (folder / _MANIFEST).write_text(json.dumps(saved | sizes), encoding="utf-8")


class _Sample:
    """Rows from all over, with the first of each layout, and one for each value of a column that may hold classes."""

    def __init__(self) -> None:
        self._spread: dict[int, Row] = {}
        self._rare: dict[int, Row] = {}
        self._layouts: Counter[Hashable] = Counter()
        self._values: dict[str, set[str]] = defaultdict(set)
        self._count, self._bytes, self._stride = 0, 0, 1

    def add(self, rows: tuple[Row, ...], size: int) -> None:
        numbered = list(enumerate(rows, self._count))
        self._spread.update(numbered[-self._count % self._stride :: self._stride])
        self._count, self._bytes = self._count + len(rows), self._bytes + size
        while self._count > SAMPLE_ROWS * self._stride or self._bytes > SAMPLE_BYTES * self._stride:
            self._stride *= 2
            self._spread = {number: row for number, row in self._spread.items() if not number % self._stride}

        layouts = set(map(layout_key, rows))
        for number, row in numbered if any(self._layouts[key] < _LAYOUT_ROWS for key in layouts) else ():
            self._layouts[key := layout_key(row)] += 1
            if self._layouts[key] <= _LAYOUT_ROWS:
                self._rare[number] = row
        for name in {name for _, names in layouts for name in names}:
            if len(seen := self._values[name]) < _MAX_VALUES:
                found = {str(row.cells.get(name))[:200]: (number, row) for number, row in numbered}
                self._rare.update(found[value] for value in found.keys() - seen)
                seen.update(found)

    def rows(self) -> list[Row]:
        chosen = self._spread | self._rare
        return [chosen[number] for number in sorted(chosen)]


def _spool(rows: Iterable[Row], sample: _Sample, folder: Path) -> Iterator[int]:
    """Write the rows out, since none can be parsed before the sample is whole. Gives each chunk's number."""
    number = -1
    size = CHUNK_BYTES
    for group in batched(rows, _GROUP_ROWS, strict=False):
        if size >= CHUNK_BYTES:
            number, size = number + 1, 0
            yield number
        line = json.dumps(group, default=str, check_circular=False) + "\n"
        with (folder / f"{number}.jsonl").open("a", encoding="ascii") as file:
            file.write(line)
        sample.add(group, len(line))
        size += len(line)


@dataclass
class _ChunkParser:
    reader: Reader
    context: ReadContext
    task: TaskName
    known_labels: Collection[str]
    folder: Path

    @cached_property
    def _parsers(self) -> list[RowParser]:
        return self.reader.parsers(self.task, self.known_labels)

    def __call__(self, number: int) -> tuple[dict[str, int], Notes, list[ParserState]]:
        """The numbers of examples that it wrote, and what their rows have shown."""
        parsers, path = self._parsers, self.folder / f"{number}.jsonl"
        self.context.notes.clear()
        groups: Iterator[list[Any]] = map(json.loads, path.read_bytes().splitlines())
        rows = map(Row._make, chain.from_iterable(groups))
        unlabelled: list[Example] = []
        labelled = list(labelled_examples(self.reader.examples(rows, parsers), self.context, unlabelled))
        parts = {_LABELLED: labelled, _UNLABELLED: unlabelled}
        for name, examples in parts.items():
            if examples:
                write_chunk(chunk_path(self.folder / name, number), examples)
        path.unlink()
        return {name: len(own) for name, own in parts.items()}, self.context.notes, [p.take_state() for p in parsers]
