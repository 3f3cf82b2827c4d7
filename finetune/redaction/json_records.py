"""JSON as records, and the lists and objects that a cell may spell out, as a CSV file's `tokens` do."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from finetune.data.columns import TEXTS, WORDS, plain_name
from finetune.data.formats.jsonl import JSON_SUFFIXES, is_json_document
from finetune.data.io import MAX_JSON_FILE_CHARACTERS, TextFile, join_lines
from finetune.data.types import Span, place
from finetune.errors import UserError
from finetune.redaction.columns import is_usual_name
from finetune.redaction.records import Cell, Record, Value, escapes_in, plain_record, to_source_offsets

_STRING = r""" "(?:[^"\\]++|\\.)*+" | '(?:[^'\\]++|\\.)*+' """
_TOKEN = rf"(?sx) (?:{_STRING}) (?P<key>\s*+:)? | [\[\]{{}}()] | [^\s,\[\]{{}}()]+"
_SCALAR = r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)? | true|false|null|True|False|None"
_LITERAL = rf"(?sx) (?=[\[{{]) (?: [\s,\[\]{{}}()] | (?:{_STRING}) (?:\s*+:)? | {_SCALAR} )++"
_ESCAPE = r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\U.{8}|\\x..|\\."
_DECODER = json.JSONDecoder(strict=False)


def json_records(file: TextFile, columns: Collection[str]) -> Iterator[Record]:
    """A file that is not named as JSON, such as a log, may have lines of plain text among its objects."""
    if is_json_document(file.head, ".json"):
        source = join_lines(file.lines, file.name, MAX_JSON_FILE_CHARACTERS, "Save it as JSON lines.")
        yield from _json_rows(source, _row_depth(_parse_json(source, file.name, 1), columns), "text")
        return
    for number, line in enumerate(file.lines, 1):
        try:
            _parse_json(line.lstrip("\ufeff"), file.name, number)
        except UserError:
            if file.suffix in JSON_SUFFIXES:
                raise
            yield plain_record(line)
        else:
            yield from _json_rows(line, 0, "text")


def unpacked(record: Record) -> Record:
    """Each string of a spelled-out list is redacted on its own, so that the list keeps its quotes and its length."""
    return Record(record.source, [own for cell in record.cells for own in _inner_cells(cell, record.source) or [cell]])


def _inner_cells(cell: Cell, source: str) -> list[Cell]:
    if cell.kind != "text" or len(cell.values) != 1 or not _is_literal(cell.text):
        return []
    [outer] = cell.values
    try:
        [record] = _json_rows(outer.text, 0, "")
    except SyntaxError, ValueError:  # a string in triple quotes
        return []
    values = [value for own in record.cells for value in own.values]
    escapes = escapes_in(source[outer.start : outer.end], outer.escape)
    places = iter(to_source_offsets((Span(value.start, value.end, "") for value in values), escapes))
    escape, quote = _nested_spelling(outer.escape)
    cells = []
    for own in record.cells:
        moved = [
            Value(value.text, outer.start + start, outer.start + end, escape, value.is_number, value.quote and quote)
            for value, (start, end, _) in zip(own.values, places, strict=False)
        ]
        if any(len(re.sub(escape, "?", source[v.start : v.end])) != len(v.text) for v in moved if v.text):
            return []  # a rare escape, which would shift the placeholders
        column = None if cell.column is None else ".".join(filter(None, (cell.column, own.column)))
        cells.append(Cell(column, moved, own.kind))
    return cells


def _nested_spelling(outer: str | None) -> tuple[str, str]:
    """The pattern of an escape in a string that lies in another, and how a quote is spelled there."""
    if outer is None:
        return _ESCAPE, '"'
    if outer == '""':
        return rf'\\""|""|{_ESCAPE}', '""'
    return "|".join([r"\\\\\\.", _ESCAPE.replace(r"\\", r"\\\\"), _ESCAPE]), r"\""


def _is_literal(text: str) -> bool:
    """Of JSON or of Python. [12:30] and [555 1234] are neither."""
    if not text.startswith(("[", "{")) or not re.fullmatch(_LITERAL, text):
        return False
    for parse in (json.loads, _parse_python):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            parse(text)
            return True
    return False


def _parse_python(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which they quote
        return ast.literal_eval(text)


def _parse_json(source: str, file: str, line: int) -> Any:
    """The first document. More may follow it, as jq prints them."""
    documents, end = [], 0
    try:
        while start := re.compile(r"[^ \t\r\n]").search(source, end):
            document, end = _DECODER.raw_decode(source, start.start())
            documents.append(document)
        if len(documents) > 1 and not all(isinstance(document, dict | list) for document in documents):
            raise json.JSONDecodeError("Extra data", source, end)
        return documents[0] if documents else None
    except json.JSONDecodeError as error:
        line += source.rstrip().count("\n", 0, error.pos)
        raise UserError(f"{place(file, line)} is not valid JSON: {error.msg}. Correct it.") from None
    except RecursionError, ValueError:
        raise UserError(f"{place(file, line)} nests too deeply, or holds too long a number. Correct it.") from None


def _row_depth(document: Any, columns: Collection[str]) -> int:
    """How many brackets lie around each row: [row], {"id": row} or {"data": [row]}."""
    if not isinstance(document, dict):
        return 1 if isinstance(document, list) else 0
    known = {*TEXTS, *WORDS, *(plain_name(name.split(".")[0]) for name in columns)}
    rows = [item for item in document.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    if any(plain_name(key) in known for key in document):
        return 0
    if len(rows) == 1:
        return 2
    return 1 if all(isinstance(item, dict) for item in document.values()) else 0


def _json_rows(source: str, depth: int, unnamed: str) -> Iterator[Record]:
    """`source` is valid. A value under no key is in the column `unnamed`."""
    keys: list[str | None] = []  # for each open bracket, the key that is being read; None in a list
    cells: list[Cell] = []
    start, follows_item = 0, False
    for token in re.compile(_TOKEN).finditer(source, int(source.startswith("\ufeff"))):
        spelled = token[0]
        opens, closes = spelled in "[{(", spelled in "]})"
        if opens:
            keys.append(None)
        elif closes:
            keys.pop()
        elif token["key"]:
            key = _value(source[token.start() : token.start("key")], token.start() - start)
            keys[-1] = key.text
            if not (key.text.isalpha() and is_usual_name(key.text)):  # most keys, which would only be kept
                cells.append(Cell(_path(keys, depth) or None, [key], "key"))
        elif follows_item and keys[-1] is None:
            cells[-1].values.append(_value(spelled, token.start() - start))
        else:
            cells.append(Cell(_path(keys, depth) or unnamed, [_value(spelled, token.start() - start)]))
        follows_item = not (opens or closes or token["key"])
        if len(keys) == depth > 0 and not opens and not token["key"]:
            yield Record(source[start : token.end()], list(chain.from_iterable(map(_split_list, cells))))
            start, cells, follows_item = token.end(), [], False
    yield Record(source[start:], list(chain.from_iterable(map(_split_list, cells))))


def _path(keys: Sequence[str | None], depth: int) -> str:
    return ".".join(key for key in (keys[depth:] if len(keys) >= depth else keys) if key and not key.isdecimal())


def _value(spelled: str, start: int) -> Value:
    end = start + len(spelled)
    if spelled[0] not in "\"'":
        return Value(spelled if spelled[-1].isdigit() else "", start, end, is_number=True, quote='"')
    if "\\" not in spelled:
        return Value(spelled[1:-1], start + 1, end - 1, _ESCAPE)
    try:
        text = json.loads(spelled, strict=False)
    except ValueError:
        text = _parse_python(spelled)
    return Value(text, start + 1, end - 1, _ESCAPE)


def _split_list(cell: Cell) -> list[Cell]:
    """A list of words is one text. Any other list holds several, or a word and its tag."""
    if len(cell.values) == 1:
        return [cell]
    if len(cell.values) == 2 and [bool(re.fullmatch(r"O|[BI]-\S+", v.text)) for v in cell.values] == [False, True]:
        paths = (".".join(filter(None, (cell.column, name))) for name in ("word", "tag"))
        return [Cell(path, [value]) for path, value in zip(paths, cell.values, strict=True)]
    are_words = plain_name((cell.column or "").rpartition(".")[2]) in WORDS
    if are_words or not any(" " in value.text or value.is_number for value in cell.values):
        return [cell]
    return [cell._replace(values=[value]) for value in cell.values]
