"""Words that each have a row or an object of their own, joined so that the model reads them as a text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from finetune.data.columns import WORDS, plain_name
from finetune.data.tag_schemes import OUTSIDE
from finetune.redaction.json_records import unpacked
from finetune.redaction.records import Cell, Record, Value

# From each size on, in characters, a text ends at such a word. The first is the least likely to lie in a name.
_ENDS = ((1_000, r"[.!?。]"), (10_000, r"[a-z]+"), (100_000, r".*"))
_CACHED = 10_000

_WordRow = tuple[Record, list[int]]  # with the numbers of its cells that are words


def join_words(records: Iterable[Record]) -> Iterator[Record]:
    """A word lies in a column that is named for words, or in a row with an entity tag. A cell may spell them out."""
    tag_columns: set[str | None] = set()
    held: list[_WordRow] = []
    size = 0
    for record in map(unpacked, records):
        words = _words(record.cells, tag_columns)
        if words:
            held.append((record, words))
            size += len(record.source)
        texts = (record.cells[number].text for number in words)
        if held and (not words or any(size >= n and re.fullmatch(end, text) for text in texts for n, end in _ENDS)):
            yield _joined(held)
            held, size = [], 0
        if not words:
            yield record
    if held:
        yield _joined(held)


def _words(cells: Sequence[Cell], tag_columns: set[str | None]) -> list[int]:
    texts = {n: c.values[0].text for n, c in enumerate(cells) if c.kind == "text" and len(c.values) == 1 and c.column}
    is_tagged, named = False, set()
    for number, text in texts.items():
        column = cells[number].column or ""
        if text.startswith(("B-", "I-")) and "." not in column and re.fullmatch(r"..[A-Za-z]\S*", text):
            tag_columns.add(column)
            is_tagged = True
        elif text == OUTSIDE and column in tag_columns:
            is_tagged = True
        if _holds_words(column):
            named.add(number)
    if not (named or is_tagged):
        return []
    beside = (n for n, text in texts.items() if not text.isdecimal() and (is_tagged or _holds_tags(cells[n].column)))
    return [n for n in sorted({*named, *beside}) if not cells[n].values[0].is_number and len(texts[n].split()) == 1]


@lru_cache(_CACHED)
def _holds_words(column: str) -> bool:
    *_, parent, name = map(plain_name, f".{column}".split("."))
    return name in WORDS or (parent in WORDS and name in ("text", "orth"))


@lru_cache(_CACHED)
def _holds_tags(column: str) -> bool:
    return plain_name(column.rpartition(".")[2]) in ("pos", "upos", "xpos", "tag")


def _joined(rows: Sequence[_WordRow]) -> Record:
    columns: dict[str | None, list[Value]] = defaultdict(list)
    others, offset = [], 0
    for record, words in rows:
        numbers = set(words)
        for number, cell in enumerate(record.cells):
            values = [value._replace(start=value.start + offset, end=value.end + offset) for value in cell.values]
            if number in numbers:
                columns[cell.column] += values
            else:
                others.append(cell._replace(values=values))
        offset += len(record.source)
    joined = [Cell(column, values) for column, values in columns.items()]
    return Record("".join(record.source for record, _ in rows), [*joined, *others])
