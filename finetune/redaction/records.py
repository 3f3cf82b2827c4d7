"""What every format becomes: texts that know where they lie in the file, and how it spells them."""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from finetune.data.types import Span
from finetune.data.words import Bounds, token_bounds

# Text that was escaped twice has &amp;eacute;.
_REFERENCE = r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)"


class Unescaped(NamedTuple):
    text: str
    escapes: list[Bounds]  # in the spelling; each is one character of the text


def unescape_html(spelled: str) -> Unescaped:
    """Zo&euml;&nbsp;Li gives Zoë Li."""
    escapes = []

    def character(match: re.Match[str]) -> str:
        if len(unescaped := html.unescape(f"&{match[1]}")) != 1:
            return match[0]
        escapes.append(match.span())
        return " " if unescaped.isspace() else unescaped

    return Unescaped(re.sub(_REFERENCE, character, spelled), escapes)


def to_source_offsets(spans: Iterable[Span], escapes: Sequence[Bounds]) -> list[Span]:
    """Spans of a text, moved to cover the same characters in its spelling."""
    extras = [0, *accumulate(end - start - 1 for start, end in escapes)]
    places = [start - extra for (start, _), extra in zip(escapes, extras, strict=False)]

    def moved(offset: int) -> int:
        return offset + extras[bisect_left(places, offset)]

    return [Span(moved(start), moved(end), label) for start, end, label in spans]


class Value(NamedTuple):
    text: str
    start: int = 0  # of its spelling in the record's source
    end: int = 0
    escape: str | None = None  # the pattern of one character that is spelled as several
    is_number: bool = False  # JSON's, which needs quotes to hold a placeholder


class Cell(NamedTuple):
    column: str | None  # None for text that lies in no column, which is always redacted
    values: list[Value]  # one, or the words of a list
    is_key: bool = False  # of JSON: never read by the model, but it loses the names that its row does

    @property
    def text(self) -> str:
        return " ".join(value.text for value in self.values)


class Record(NamedTuple):
    """A row, or a block of plain text: a name that is found in one cell is looked for in the others."""

    source: str
    cells: list[Cell]


def rewrite_record(record: Record, hidden: Sequence[Sequence[Span]]) -> str:
    """The record's source, with each cell's spans replaced."""
    parts, position = [], 0
    for cell, spans in zip(record.cells, hidden, strict=True):
        for value, own in _by_value(cell, spans):
            spelled = with_placeholders(record.source[value.start : value.end], own, value.escape)
            parts += [record.source[position : value.start], f'"{spelled}"' if value.is_number else spelled]
            position = value.end
    return "".join([*parts, record.source[position:]])


def with_placeholders(spelled: str, spans: Sequence[Span], escape: str | None = None) -> str:
    """The spans count the characters that `spelled` stands for."""
    escapes = [match.span() for match in re.finditer(escape, spelled)] if escape else []
    parts, position = [], 0
    for start, end, label in to_source_offsets(spans, escapes):
        name = re.sub(r"[^\w.-]", "_", label)  # so that no format has to quote it
        parts += [spelled[position:start], f"[{name}]"]
        position = end
    return "".join([*parts, spelled[position:]])


def _by_value(cell: Cell, spans: Sequence[Span]) -> Iterator[tuple[Value, list[Span]]]:
    """Each word of a list gets a placeholder of its own, so that its tags still line up."""
    if not spans:
        return
    for value, (start, end) in zip(cell.values, token_bounds(value.text for value in cell.values), strict=True):
        own = spans[bisect_right(spans, start, key=lambda s: s.end) : bisect_left(spans, end, key=lambda s: s.start)]
        if own and value.text:
            yield value, [Span(max(span.start, start) - start, min(span.end, end) - start, span.label) for span in own]
