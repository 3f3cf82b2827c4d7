"""One file as a file for each part."""

import gzip
import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from finetune.data.cutting import json_text
from finetune.data.cutting.pieces import EVERY_PART, owners, sentence_marks, sentence_starts
from finetune.data.formats import conll, ontonotes, tables
from finetune.data.formats.files import reader_of
from finetune.data.formats.jsonl import is_document, read
from finetune.data.formats.text import is_fenced, read_plain, without_fence
from finetune.data.io import exact_encoding, open_bytes
from finetune.data.rows import Context

Contents = Iterator[tuple[int, bytes]]  # each part that has rows, and its file


class RowFile:
    """A file whose rows start on these lines, counted from 1."""

    def __init__(self, path: Path, lines: Sequence[int], context: Context, is_plain: bool = False) -> None:
        self._path, self._context = path, context
        self._starts = [line - 1 for line in lines]
        self._headers = [line - 1 for file, line in context.repeated_headers if file == str(path)]
        self._reader = None if is_plain else reader_of(str(path), context)
        self.has_sentences = self._reader in (conll.read, ontonotes.read)

    def marks(self) -> list[dict[str, str]]:
        """What comments say of each row."""
        return sentence_marks(self._lines, self._starts) if self.has_sentences else [{}] * len(self._starts)

    def cut(self, parts: Sequence[int]) -> Contents:
        if self._reader is tables.read_excel:
            contents = self._cut_workbook(parts)
        elif self._reader is tables.read_parquet:
            contents = self._cut_parquet(parts)
        else:
            texts = self._cut_json(parts) if self._reader is read else self._cut_lines(parts)
            contents = ((part, (self._mark + text).encode(self._codec)) for part, text in texts)
        is_packed = self._path.suffix.lower() == ".gz"
        return ((part, gzip.compress(content, 6, mtime=0) if is_packed else content) for part, content in contents)

    @cached_property
    def _bytes(self) -> bytes:
        with open_bytes(str(self._path)) as stream:
            return bytes(stream.read())

    @cached_property
    def _codec(self) -> str:
        return exact_encoding(self._context.reading.encoding, self._bytes)

    @cached_property
    def _mark(self) -> str:
        return "\ufeff" * self._bytes[:4].decode(self._codec, "ignore").startswith("\ufeff")

    @cached_property
    def _lines(self) -> list[str]:
        lines = io.TextIOWrapper(io.BytesIO(self._bytes), self._codec, newline="").readlines()
        lines[0] = lines[0].removeprefix(self._mark)
        is_literal = self._reader in (None, read_plain)
        return list(without_fence(lines)) if is_fenced(lines) and not is_literal else lines

    def _kept(self, starts: Sequence[int], parts: Sequence[int], length: int) -> Iterator[tuple[int, list[bool]]]:
        found = owners(starts, parts, length, self._headers)
        return ((part, [owner in (part, EVERY_PART) for owner in found]) for part in sorted(set(parts)))

    def _cut_lines(self, parts: Sequence[int]) -> Iterator[tuple[int, str]]:
        lines, starts = self._lines, self._starts
        if self.has_sentences:
            lines, starts = lines.copy(), sentence_starts(lines, starts)
            for index, start in enumerate(starts[1:]):
                last = lines[start - 1]
                if last.strip() and parts[index] != parts[index + 1]:  # only the next one's -DOCSTART- ended it
                    lines[start - 1] += last[len(last.rstrip("\r\n")) :]
        elif self._reader is not None and not "".join(lines[: starts[0]]).strip():
            starts = [0, *starts[1:]]  # blank lines are no header
        return ((part, "".join(compress(lines, kept))) for part, kept in self._kept(starts, parts, len(lines)))

    def _cut_json(self, parts: Sequence[int]) -> Iterator[tuple[int, str]]:
        is_document = is_document(self._lines[:2000], self._path.name.lower().removesuffix(".gz"))
        if not is_document and len(set(self._starts)) == len(parts):
            return self._cut_lines(parts)
        text = "".join(self._lines)
        lists = json_text.record_lists(text, len(parts), is_document, str(self._path))
        return ((part, json_text.keeping(text, lists, [own == part for own in parts])) for part in sorted(set(parts)))

    def _cut_parquet(self, parts: Sequence[int]) -> Contents:
        from pyarrow import parquet

        table = parquet.ParquetFile(io.BytesIO(self._bytes)).read()
        for part, kept in self._kept(self._starts, parts, len(table)):
            parquet.write_table(table.filter(kept), file := io.BytesIO())
            yield part, file.getvalue()

    def _cut_workbook(self, parts: Sequence[int]) -> Contents:
        from openpyxl import Workbook

        source = tables.longest_sheet(io.BytesIO(self._bytes))[0]
        rows = list(source.iter_rows())
        for part, kept in self._kept(self._starts, parts, len(rows)):
            book = Workbook(write_only=True)
            book.epoch = source.parent.epoch
            sheet = book.create_sheet(source.title)
            for row in compress(rows, kept):
                sheet.append([_copied(cell, sheet) for cell in row])
            book.save(file := io.BytesIO())
            yield part, file.getvalue()


def _copied(cell: Any, sheet: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if cell.value is None:
        return None
    copy = WriteOnlyCell(sheet, cell.value)
    copy.data_type, copy.number_format = cell.data_type, cell.number_format  # a text that starts with = stays text
    return copy
