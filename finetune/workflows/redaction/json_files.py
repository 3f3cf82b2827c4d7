"""JSON lines and JSON files. Strings are changed where they stand, so that spacing, order and escapes stay."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from finetune.data import names
from finetune.data.formats.jsonl import is_document
from finetune.data.formats.text import TextFile
from finetune.data.io import joined
from finetune.data.limits import MAX_JSON_FILE_CHARACTERS
from finetune.data.rows import place
from finetune.errors import UserError
from finetune.redaction.records import Cell, Record, Value

_TOKEN = r'"(?:[^"\\]++|\\.)*+"(?P<key>\s*+:)?|[\[\]{}]|[^\s,\[\]{}]+'
_ESCAPE = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\."


def json_records(file: TextFile, columns: Collection[str]) -> Iterator[Record]:
    if not is_document(file.head, ".json"):
        for number, line in enumerate(file.lines, 1):
            _parsed(line.lstrip("\ufeff"), file.name, number)
            yield from _records(line, 0)
    else:
        source = joined(file.lines, file.name, MAX_JSON_FILE_CHARACTERS, "Save it as JSON lines.")
        yield from _records(source, _row_depth(_parsed(source, file.name, 1), columns))


def _parsed(source: str, file: str, line: int) -> Any:
    try:
        return json.loads(source, strict=False) if source.strip() else None
    except json.JSONDecodeError as error:
        line += source.rstrip().count("\n", 0, error.pos)
        raise UserError(f"{place(file, line)} is not valid JSON: {error.msg}. Correct it.") from None
    except (RecursionError, ValueError):
        raise UserError(f"{place(file, line)} nests too deeply, or holds too long a number. Correct it.") from None


def _row_depth(document: Any, columns: Collection[str]) -> int:
    """How many brackets lie around each row: [row], {"id": row} or {"data": [row]}."""
    if not isinstance(document, dict):
        return int(isinstance(document, list))
    known = {*names.TEXTS, *names.WORDS, *(names.plain_name(name.split(".")[0]) for name in columns)}
    rows = [item for item in document.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    if any(names.plain_name(key) in known for key in document):
        return 0
    return 2 if len(rows) == 1 else int(all(isinstance(item, dict) for item in document.values()))


def _records(source: str, depth: int) -> Iterator[Record]:
    """`source` is valid JSON."""
    keys: list[str | None] = []  # for each open bracket, the key that is being read; None in a list
    cells: list[Cell] = []
    start, follows_item = 0, False
    for token in re.compile(_TOKEN, re.DOTALL).finditer(source, int(source.startswith("\ufeff"))):
        spelled = token[0]
        if spelled in ("[", "{"):
            keys.append(None)
        elif spelled in ("]", "}"):
            keys.pop()
        elif token["key"]:
            key = _value(source[token.start() : token.start("key")], token.start() - start)
            keys[-1] = key.text
            if key.text and not key.text.islower():  # one in lower case is a field's name, whatever a text holds
                cells.append(Cell(None, [key], is_key=True))
        else:
            value = _value(spelled, token.start() - start)
            if follows_item and keys[-1] is None:
                cells[-1].values.append(value)
            else:
                path = [key for key in keys[depth:] if key and not key.isdecimal()] if len(keys) >= depth else keys
                cells.append(Cell(".".join(filter(None, path)) or "text", [value]))
        follows_item = spelled not in "[]{}" and not token["key"]
        if len(keys) == depth > 0 and spelled not in "[{" and not token["key"]:
            yield Record(source[start : token.end()], list(chain.from_iterable(map(_apart, cells))))
            start, cells, follows_item = token.end(), [], False
    yield Record(source[start:], list(chain.from_iterable(map(_apart, cells))))


def _value(spelled: str, start: int) -> Value:
    if spelled[0] == '"':
        return Value(json.loads(spelled, strict=False), start + 1, start + len(spelled) - 1, _ESCAPE)
    return Value(spelled if spelled[-1].isdigit() else "", start, start + len(spelled), is_number=True)


def _apart(cell: Cell) -> list[Cell]:
    """A list of words is one text. Any other list holds several."""
    are_words = names.plain_name((cell.column or "").rpartition(".")[2]) in names.WORDS
    if are_words or not any(" " in value.text or value.is_number for value in cell.values):
        return [cell]
    return [cell._replace(values=[value]) for value in cell.values]
