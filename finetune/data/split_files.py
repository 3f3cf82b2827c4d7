"""A file or a folder, cut into one for each split without writing any row anew."""

import gzip
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import SPLITS
from finetune.data.formats import conll, tables
from finetune.data.formats.detect import are_classes, data_paths, parallel_files, reader_of, split_named
from finetune.data.formats.jsonl import is_json_document, read_json
from finetune.data.formats.text import read_plain
from finetune.data.io import exact_encoding, is_fenced, open_bytes, without_fence
from finetune.data.types import ReadContext, Row
from finetune.errors import UserError

_EVERY_SPLIT = -1  # the split of a header line
_DOCUMENT = r"-DOCSTART-|#\s*(?:newdoc|begin document)\b"
Contents = Iterator[tuple[int, bytes]]  # each split that has rows, and its file


class _Block(NamedTuple):
    """Rows that were read from one file, or from several side by side."""

    paths: list[Path]
    rows: slice
    files: list[_RowFile]  # none where the files are one row


class SourceFiles:
    def __init__(self, path: Path, rows: Sequence[Row], context: ReadContext) -> None:
        self._path, self._rows, self._context = path, rows, context

    def marks(self) -> list[dict[str, str]]:
        """What each row's comments say of it, and the name of its file."""
        return [
            {"file": str(block.paths[0])} | _in_file(mark, block.paths[0])
            for block in self._blocks
            for mark in (block.files[0].marks() if block.files else [{}])
        ]

    def cut(self, splits: Sequence[int]) -> Iterator[tuple[Path, bytes | None]]:
        """The name and content of each file to write. A folder has no content."""
        for block in self._blocks:
            own = splits[block.rows]
            if block.files:
                for path, file in zip(block.paths, block.files, strict=True):
                    yield from ((self._name(path, split), content) for split, content in file.cut(own))
            else:
                yield from ((self._name(path, own[0]), path.read_bytes()) for path in block.paths)
        # Without its empty classes, a split that has only one would not be read as folders of classes.
        for folder in self._classes:
            yield from ((self._name(folder, split), None) for split in set(splits))

    def _name(self, path: Path, split: int) -> Path:
        if self._path.is_dir():
            return SPLITS[split] / path.relative_to(self._path)
        gzip_suffix = path.suffix if path.suffix.lower() == ".gz" else ""
        suffix = Path(path.name.removesuffix(gzip_suffix)).suffix
        return Path(SPLITS[split] + (".txt" if split_named(suffix) else suffix) + gzip_suffix)

    @cached_property
    def _classes(self) -> set[Path]:
        above = {folder.parent for folder in self._folders - {self._path}}
        siblings = ([path for path in data_paths(folder) if path.is_dir()] for folder in above)
        return {path for paths in siblings if are_classes(paths, self._context.config) for path in paths}

    @cached_property
    def _folders(self) -> set[Path]:
        """Those that rows were read from."""
        return {Path(file).parent for file in {row.file for row in self._rows}} if self._path.is_dir() else set()

    @cached_property
    def _blocks(self) -> list[_Block]:
        by_file = [(Path(file), [row.line for row in rows]) for file, rows in groupby(self._rows, lambda row: row.file)]
        listed = [data_paths(folder) for folder in self._folders - self._classes]
        beside = {group["text"]: [*group.values()] for paths in listed for group in parallel_files(paths)}
        whole = self._classes | {path.parent for paths in listed for path in paths if path.suffix == ".ann"}
        blocks, start = [], 0
        for path, lines in by_file:
            rows, start = slice(start, start + len(lines)), start + len(lines)
            if path.parent in whole:
                blocks.append(_Block([p for p in (path, path.with_suffix(".ann")) if p.is_file()], rows, []))
            else:
                paths = beside.get(path, [path])
                blocks.append(_Block(paths, rows, [_RowFile(p, lines, self._context, path in beside) for p in paths]))
        return blocks


def _in_file(mark: dict[str, str], path: Path) -> dict[str, str]:
    return mark | {"document": f"{path} {mark['document']}"} if "document" in mark else mark


class _RowFile:
    """A file whose rows start on these lines, counted from 1."""

    def __init__(self, path: Path, lines: Sequence[int], context: ReadContext, is_plain: bool = False) -> None:
        self._path, self._context = path, context
        self._starts = [line - 1 for line in lines]
        self._headers = [line - 1 for file, line in context.repeated_headers if file == str(path)]
        self._reader = None if is_plain else reader_of(str(path), context)
        self.has_sentences = self._reader in (conll.read_conll, conll.read_ontonotes)

    def marks(self) -> list[dict[str, str]]:
        """What comments say of each row."""
        return _sentence_metadata(self._lines, self._starts) if self.has_sentences else [{}] * len(self._starts)

    def cut(self, splits: Sequence[int]) -> Contents:
        if self._reader is tables.read_excel:
            contents = self._cut_workbook(splits)
        elif self._reader is tables.read_parquet:
            contents = self._cut_parquet(splits)
        else:
            texts = self._cut_json(splits) if self._reader is read_json else self._cut_lines(splits)
            contents = ((split, (self._bom + text).encode(self._codec)) for split, text in texts)
        is_gzipped = self._path.suffix.lower() == ".gz"
        return ((split, gzip.compress(content, 6, mtime=0) if is_gzipped else content) for split, content in contents)

    @cached_property
    def _bytes(self) -> bytes:
        with open_bytes(str(self._path)) as stream:
            return bytes(stream.read())

    @cached_property
    def _codec(self) -> str:
        return exact_encoding(self._context.config.encoding, self._bytes)

    @cached_property
    def _bom(self) -> str:
        return "\ufeff" if self._bytes[:4].decode(self._codec, "ignore").startswith("\ufeff") else ""

    @cached_property
    def _lines(self) -> list[str]:
        lines = io.TextIOWrapper(io.BytesIO(self._bytes), self._codec, newline="").readlines()
        lines[0] = lines[0].removeprefix(self._bom)
        is_literal = self._reader in (None, read_plain)
        return list(without_fence(lines)) if is_fenced(lines) and not is_literal else lines

    def _masks(self, starts: Sequence[int], splits: Sequence[int], length: int) -> Iterator[tuple[int, list[bool]]]:
        found = _line_splits(starts, splits, length, self._headers)
        return ((split, [owner in (split, _EVERY_SPLIT) for owner in found]) for split in sorted(set(splits)))

    def _cut_lines(self, splits: Sequence[int]) -> Iterator[tuple[int, str]]:
        lines, starts = self._lines, self._starts
        if self.has_sentences:
            lines, starts = lines.copy(), _sentence_starts(lines, starts)
            for index, start in enumerate(starts[1:]):
                last = lines[start - 1]
                if last.strip() and splits[index] != splits[index + 1]:  # only the next one's -DOCSTART- ended it
                    lines[start - 1] += last[len(last.rstrip("\r\n")) :]
            if self._reader is conll.read_conll:
                _repeat_document_marks(lines, starts, self._starts, splits)
        elif self._reader is not None and not "".join(lines[: starts[0]]).strip():
            starts = [0, *starts[1:]]  # blank lines are no header
        return ((split, "".join(compress(lines, kept))) for split, kept in self._masks(starts, splits, len(lines)))

    def _cut_json(self, splits: Sequence[int]) -> Iterator[tuple[int, str]]:
        is_document = is_json_document(self._lines[:2000], self._path.name.lower().removesuffix(".gz"))
        if not is_document and len(set(self._starts)) == len(splits):
            return self._cut_lines(splits)
        text = "".join(self._lines)
        lists = _record_lists(text, len(splits), is_document, str(self._path))
        return ((split, _select(text, lists, [own == split for own in splits])) for split in sorted(set(splits)))

    def _cut_parquet(self, splits: Sequence[int]) -> Contents:
        from pyarrow import parquet

        table = parquet.ParquetFile(io.BytesIO(self._bytes)).read()
        for split, kept in self._masks(self._starts, splits, len(table)):
            parquet.write_table(table.filter(kept), file := io.BytesIO())
            yield split, file.getvalue()

    def _cut_workbook(self, splits: Sequence[int]) -> Contents:
        from openpyxl import Workbook

        source = tables.longest_sheet(io.BytesIO(self._bytes), self._context.config.sheet)[0]
        rows = list(source.iter_rows())
        for split, kept in self._masks(self._starts, splits, len(rows)):
            book = Workbook(write_only=True)
            book.epoch = source.parent.epoch
            sheet = book.create_sheet(source.title)
            for row in compress(rows, kept):
                sheet.append([_copy_cell(cell, sheet) for cell in row])
            book.save(file := io.BytesIO())
            yield split, file.getvalue()


def _copy_cell(cell: Any, sheet: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if cell.value is None:
        return None
    copy = WriteOnlyCell(sheet, cell.value)
    copy.data_type, copy.number_format = cell.data_type, cell.number_format  # a text that starts with = stays text
    return copy


def _line_splits(starts: Sequence[int], splits: Sequence[int], length: int, shared: Collection[int] = ()) -> list[int]:
    """The split of each line, counted from 0. A row has all the lines up to the next one's, so none is lost."""
    found = [_EVERY_SPLIT] * starts[0]
    for split, (start, end) in zip(splits, pairwise([*starts, length]), strict=True):
        found += [split] * (end - start)
    for line in shared:
        found[line] = _EVERY_SPLIT
    return found


def _sentence_starts(lines: Sequence[str], words: Sequence[int]) -> list[int]:
    """Where each sentence starts with the comments and document mark above it, given where its words do."""
    start = words[0]
    while start and re.match(r"\ufeff?(?:\s*$|-DOCSTART-|#(?!\s*global\.))", lines[start - 1]):
        start -= 1
    starts = [_after_gap(lines, start, words[0])]
    for start, following in pairwise(words):
        while start < following and lines[start].strip() and not lines[start].startswith("-DOCSTART-"):
            start += 1
        starts.append(_after_gap(lines, start, following))
    return starts


def _repeat_document_marks(
    lines: list[str], starts: Sequence[int], words: Sequence[int], splits: Sequence[int]
) -> None:
    """A document that is cut gets its mark in each split, or its sentences would join the document before them."""
    mark, marked = "", set[int]()
    for start, end, split in zip(starts, words, splits, strict=True):
        if own := [line for line in lines[start:end] if re.match(_DOCUMENT, line)]:
            line_end = own[-1][len(own[-1].rstrip("\r\n")) :]
            mark, marked = own[-1] + ("" if own[-1].startswith("#") else line_end), set()
        elif split not in marked:
            lines[start] = mark + lines[start]
        marked.add(split)


def _after_gap(lines: Sequence[str], start: int, end: int) -> int:
    while start < end and (not lines[start].strip() or lines[start].startswith("#end document")):
        start += 1
    return start


def _sentence_metadata(lines: Sequence[str], words: Sequence[int]) -> list[dict[str, str]]:
    """For each sentence, its comments such as `# date = 2024`, which hold on to the end of their document."""
    marks: list[dict[str, str]] = []
    current: dict[str, str] = {}
    for start, end in zip(_sentence_starts(lines, words), words, strict=True):
        above = [line.lstrip("\ufeff") for line in lines[start:end]]
        if any(re.match(_DOCUMENT, line) for line in above):
            current = {"document": str(len(marks))}
        comments = (re.match(r"#\s*([\w.: -]+?) = (.*)", line) for line in above)
        current = current | {comment[1]: comment[2].strip() for comment in comments if comment}
        marks.append(current)
    return marks


class _JsonMember(NamedTuple):
    start: int  # of its key, in an object
    value: int
    end: int


def _record_lists(text: str, count: int, is_document: bool, name: str) -> list[list[_JsonMember]]:
    """Where the `count` records are: in one list, or in one for each column."""
    values = _json_members(text, 0, has_keys=False)
    if len(values) > 1 or not is_document:
        lists = [values]
    elif text[values[0].value] == "[":
        lists = [_children(text, values[0])]
    else:
        outer = _children(text, values[0])
        inner = [_children(text, member) for member in outer]
        of_records = [m for m, o in zip(inner, outer, strict=True) if m and text[o.value] + text[m[0].value] == "[{"]
        columns = [members for members in inner if len(members) == count]
        are_columns = all(re.match(r'"\d+"', text[m.start : m.value] or '"0"') for c in columns for m in c)
        lists = of_records if len(of_records) == 1 else columns if columns and are_columns else [outer]
    keys = {tuple(text[member.start : member.value] for member in members) for members in lists}
    if len(keys) > 1 or len(lists[0]) != count:
        raise UserError(f"The records of {name} cannot be taken apart. Run `finetune data convert` to JSONL first.")
    return lists


def _select(text: str, lists: list[list[_JsonMember]], kept: Sequence[bool]) -> str:
    pieces, position = [], 0
    for members in lists:
        between = text[members[0].end : members[1].start] if len(members) > 1 else ""
        pieces.append(text[position : members[0].start])
        pieces.append(between.join(text[start:end] for start, _, end in compress(members, kept)))
        position = members[-1].end
    return "".join([*pieces, text[position:]])


def _children(text: str, member: _JsonMember) -> list[_JsonMember]:
    opener = text[member.value]
    return _json_members(text, member.value + 1, has_keys=opener == "{") if opener in "[{" else []


def _json_members(text: str, position: int, has_keys: bool) -> list[_JsonMember]:
    decode, gap = json.JSONDecoder(strict=False).raw_decode, re.compile(r"[\s,:\ufeff]*")

    def after_gap(start: int) -> int:
        match = gap.match(text, start)
        return match.end() if match else start

    members = []
    while text[(start := after_gap(position)) : start + 1] not in "]}":  # nor the end of the text
        value = after_gap(decode(text, start)[1]) if has_keys else start
        position = decode(text, value)[1]
        members.append(_JsonMember(start, value, position))
    return members
