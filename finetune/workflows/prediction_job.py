"""A whole input through a model: in one process or several, to records, a stream or a file."""

import json
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from itertools import chain, islice, tee
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

from xxhash import xxh3_128_hexdigest

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.io import STANDARD_INPUT
from finetune.data.labels import label_names
from finetune.data.load import stream_examples
from finetune.data.sources import files_digest, source_digest
from finetune.data.types import SOURCE, Example
from finetune.errors import DISTRIBUTION
from finetune.labelling.rules.model import RulesModel
from finetune.models.base import Model, example_batches
from finetune.models.predictions import Records
from finetune.workers import imap
from finetune.workflows.conlleval import write_conlleval
from finetune.workflows.outputs import CONLL, TABLES, json_lines, output_file
from finetune.workflows.predict import Cascade, answer_rows, bursts, models_in, require_unprompted
from finetune.workflows.resumable import PartialOutput
from finetune.workflows.tables.layout import spooled_lines
from finetune.workflows.tables.write import require_room, write_table

_VALUES = attrgetter(*(field.name for field in fields(Example)))  # a tuple pickles several times faster than an Example


@dataclass(frozen=True)
class BatchPredictor:
    """Turns batches of examples into the bytes of their lines."""

    model: Model
    top_k: int | None
    below: float | None
    table: str | None  # the suffix of the table that the lines are to become

    def __call__(self, values: Sequence[tuple[Any, ...]]) -> bytes:
        """In a worker."""
        [lines] = self.chunks([[Example(*own) for own in values]])
        return lines

    def chunks(self, batches: Iterable[list[Example]]) -> Iterator[bytes]:
        """The model sees one stream, so that a GPU runs ahead of the host."""
        inputs, copies = tee(batches)
        examples = chain.from_iterable(inputs)
        if self.table:  # a table takes the other columns from the row
            examples = chain.from_iterable(map(_without_extra, batch) for batch in inputs)
        rows = answer_rows(self.model, examples, self.top_k, self.below)
        for batch in copies:
            own = islice(rows, len(batch))
            yield b"".join(spooled_lines(batch, own, self.table) if self.table else json_lines(own))
        next(rows, None)  # a prompted model reports its cost at its end


def _without_extra(example: Example) -> Example:
    source = (example.extra or {}).get(SOURCE)
    return replace(example, extra={SOURCE: source}) if example.extra else example


@dataclass(frozen=True)
class PredictionJob:
    model: Model
    source: object
    config: DataConfig
    top_k: int | None = None
    below: float | None = None  # the certainty under which it abstains; a cascade has its own
    processes: int = 1

    def __post_init__(self) -> None:
        if self.processes > 1:
            require_unprompted(self.model)

    def examples(self, keep_rows: bool = False) -> Iterator[Example]:
        like = self.model.columns and self.model.columns.unless_named(self.config)
        return stream_examples(self.source, self.config, like=like, keep_rows=keep_rows)

    def records(self) -> Records:
        chunks = self._chunks(example_batches(self.examples()), None)
        return Records(json.loads(line) for chunk in chunks for line in chunk.splitlines())

    def write(self, out: Path | None, overwrite: bool = False) -> int:
        """To the file, in the format that its name says, or else to standard output. Gives the number of rows."""
        suffix = out.suffix.lower() if out else ""
        table = suffix if suffix in TABLES else None
        examples = _Counted(self.examples(keep_rows=table is not None), table)
        if suffix in CONLL:
            with output_file(out) as output:
                write_conlleval(self.model, examples, output)
        elif out and (table or not _is_device(out)):
            self._write_file(example_batches(examples), out, table, overwrite)
        else:
            with output_file(out) as output:
                self._stream(examples, output)
        return examples.count

    def _stream(self, examples: Iterable[Example], output: BinaryIO) -> None:
        if self.processes > 1:
            output.writelines(self._chunks(example_batches(examples), None))
            output.flush()
            return
        is_pipe = isinstance(self.source, str) and self.source == STANDARD_INPUT
        for burst in bursts(examples) if is_pipe else [examples]:
            output.writelines(json_lines(answer_rows(self.model, burst, self.top_k, self.below)))
            output.flush()

    def _write_file(self, batches: Iterator[list[Example]], out: Path, table: str | None, overwrite: bool) -> None:
        head, partial = list(islice(batches, 2)), PartialOutput(out)
        batches = chain(head, batches)
        if _is_device(out) or (len(head) < 2 and not partial.state.exists()):  # there is nothing to go on from
            self._write_whole(self._chunks(batches, table), out, table)
            return
        with partial.opened(self._digests(), overwrite):
            if done := sum(map(len, islice(batches, partial.batches))):
                log(f"Going on after the {done:,} rows that an earlier command wrote.")
            with closing(self._chunks(batches, table)) as chunks:
                for chunk in chunks:
                    partial.add(chunk)
            if table:
                self._write_table(partial.file, out)
            else:
                partial.finish()

    def _write_whole(self, chunks: Iterable[bytes], out: Path, table: str | None) -> None:
        with tempfile.TemporaryFile() if table else output_file(out) as file:
            file.writelines(chunks)
            if table:
                self._write_table(file, out)

    def _write_table(self, spool: BinaryIO, out: Path) -> None:
        write_table(spool, out, self.model, self.top_k, self.below, self.source, self.config.sheet)

    def _chunks(self, batches: Iterable[list[Example]], table: str | None) -> Generator[bytes]:
        """The lines of each batch."""
        if self.processes == 1:
            yield from BatchPredictor(self.model, self.top_k, self.below, table).chunks(batches)
        else:
            predictor = BatchPredictor(self.model.by_reference(), self.top_k, self.below, table)
            yield from imap(predictor, (list(map(_VALUES, batch)) for batch in batches), self.processes)

    def _digests(self) -> dict[str, str | None]:
        below = self.model.below if isinstance(self.model, Cascade) else self.below
        authors = [(model.source, model.saved and model.saved.config.precision) for model in models_in(self.model)]
        settings = repr((self.config, label_names(self.config), self.top_k, below, authors, version(DISTRIBUTION)))
        models = dict(zip(("model", "fallback"), map(_model_digest, models_in(self.model)), strict=False))
        return {"input": self._input_digest(), **models, "settings": xxh3_128_hexdigest(settings.encode())}

    def _input_digest(self) -> str | None:
        """All of a folder counts, since one of plain texts has no splits."""
        if isinstance(self.source, str) and (folder := Path(self.source).expanduser()).is_dir():
            paths = sorted(filter(Path.is_file, folder.rglob("*", recurse_symlinks=True)))
            names = b"\0".join(bytes(path.relative_to(folder)) for path in paths)
            return xxh3_128_hexdigest(names) + files_digest(paths)
        return source_digest(self.source, self.config, "test")


class _Counted:
    def __init__(self, examples: Iterator[Example], table: str | None) -> None:
        self._examples, self._table, self.count = examples, table, 0

    def __iter__(self) -> Iterator[Example]:
        for self.count, example in enumerate(self._examples, 1):  # noqa: B020
            require_room(self.count, self._table)
            yield example


def _model_digest(model: Model) -> str | None:
    """None for a prompt, which goes on from its own cache of answers."""
    if isinstance(model, RulesModel):
        return files_digest(model.file.paths)
    return model.saved.digest() if model.saved else None


def _is_device(out: Path) -> bool:
    return out.expanduser().exists() and not out.expanduser().is_file()
