"""What every format becomes: texts that know where they lie in the file, and how it spells them."""

import html
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple
from urllib.parse import unquote

from finetune.data.types import Span
from finetune.data.words import Bounds, token_bounds

_ESCAPE = (
    r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)"  # escaped twice, it is &amp;eacute;
    r"|%(?i:[0-7][0-9a-f]|[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})"
    r"|\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})"
)
_CODE = (
    r"(?m)\x1b\[[\d;]*m|\\[nrt](?![a-z])|_x000[9ADad]_"  # a colour, or a line end that is spelled out
    r"|</?(?:[biup]|br ?/?|em|strong|span|div)>|\*\*|^ {0,16}(?:#{1,6}|\*|//) "  # markup, or what opens a comment
    r"|/(?:O|[BI]-(?:[A-Z_]++|[a-z_]++))(?!\S)"  # a word's tag
)

# "words" get a placeholder each, "prose" is read line by line, and a "name" is also read with the others of its record.
# A "key", a "header" or a "class" must stay unlike the others.
Kind = Literal["text", "words", "name", "class", "prose", "key", "header", "tags"]
TEXT_KINDS = ("text", "words", "name", "class")
# Whether the model reads a cell, or it is only searched for what was redacted elsewhere, or it stays as it is.
Treatment = Literal["read", "search", "keep"]


class Unescaped(NamedTuple):
    text: str
    escapes: list[Bounds]  # in the spelling; each is one character of the text


def unescape(spelled: str) -> Unescaped:
    r"""Zo&euml;&nbsp;Li, Zo%C3%AB%20Li and Zo\u00eb Li all give Zoë Li."""
    escapes = []

    def character(match: re.Match[str]) -> str:
        code = match[0]
        meant = html.unescape(f"&{match[1]}") if match[1] else unquote(code) if "%" in code else json.loads(f'"{code}"')
        if len(meant) != 1:
            return code
        escapes.append(match.span())
        return " " if meant.isspace() else meant

    return Unescaped(re.sub(_ESCAPE, character, spelled), escapes)


def without_codes(text: str) -> str:
    """Of the same length, with tabs in their place. A code would fuse with a name, or part its words."""
    return re.sub(_CODE, lambda code: "\t" * len(code[0]), text)


def to_source_offsets(spans: Iterable[Span], escapes: Sequence[Bounds]) -> list[Span]:
    """Spans of a text, moved to cover the same characters in its spelling."""
    if not escapes:
        return list(spans)
    extras = [0, *accumulate(end - start - 1 for start, end in escapes)]
    places = [start - extra for (start, _), extra in zip(escapes, extras, strict=False)]

    def moved(offset: int) -> int:
        return offset + extras[bisect_left(places, offset)]

    return [Span(moved(start), moved(end), label) for start, end, label in spans]


def merge_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """In order and apart. Those of one type with only spaces between become one; none holds a line end or a code."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        last = merged[-1] if merged else None
        if last and (span.start < last.end or (span.label == last.label and not text[last.end : span.start].strip())):
            merged[-1] = last._replace(end=max(last.end, span.end))
        else:
            merged.append(span)
    part = r"[^\s>](?:[^\t-\r\x1c-\x1f\x85\u2028\u2029]*\S)?"  # > opens a quoted line of mail
    return cut_spans(without_codes(text), merged, part) if merged else []


def cut_spans(text: str, spans: Iterable[Span], part: str) -> list[Span]:
    return [Span(*m.span(), label) for start, end, label in spans for m in re.compile(part).finditer(text, start, end)]


class Value(NamedTuple):
    text: str
    start: int = 0  # of its spelling in the record's source
    end: int = 0
    escape: str | None = None  # the pattern of one character that is spelled as several
    is_number: bool = False  # by its type, as in JSON or a workbook
    quote: str = ""  # what must lie around it once it holds a placeholder


class Cell(NamedTuple):
    column: str | None  # None for text that lies in no column, which is always redacted
    values: list[Value]  # one, or the words of a list
    kind: Kind = "text"
    treatment: Treatment = "read"

    @property
    def text(self) -> str:
        return self.values[0].text if len(self.values) == 1 else " ".join(value.text for value in self.values)

    @property
    def is_identifier(self) -> bool:
        """Such as user_agent or card_arrival, which is unlike any sentence."""
        if self.kind not in ("key", "header", "class"):
            return False
        is_joined = "_" in self.text and " " not in self.text
        return bool(re.fullmatch(r"[a-z_][a-z0-9_]*", self.text) or (self.kind == "class" and is_joined))


class Record(NamedTuple):
    """A row, a sentence of tagged words, or a block of plain text."""

    source: str
    cells: list[Cell]


def plain_record(block: str) -> Record:
    return Record(block, [Cell(None, [Value(block, 0, len(block))], "prose")])


Hidden = tuple[Record, list[list[Span]]]  # the spans of each cell


def to_line(record: Record, hidden: Sequence[Sequence[Span]]) -> str:
    """For a temporary file. Most values are a slice of the source, and need only their bounds."""

    def brief(value: Value) -> tuple[object, ...]:
        is_slice = not value.is_number and value.end - value.start == len(value.text)
        return (value.start, value.end) if is_slice else value

    cells = [(cell.column, list(map(brief, cell.values)), cell.kind, cell.treatment) for cell in record.cells]
    return json.dumps([record.source, cells, hidden], separators=(",", ":")) + "\n"


def from_line(line: str) -> Hidden:
    source, cells, hidden = json.loads(line)
    cells = [
        Cell(column, [Value(source[v[0] : v[1]], *v) if len(v) == 2 else Value(*v) for v in values], *rest)
        for column, values, *rest in cells
    ]
    return Record(source, cells), [[Span(*span) for span in spans] for spans in hidden]


def rewrite_record(record: Record, hidden: Sequence[Sequence[Span]]) -> str:
    """The record's source, with each cell's spans replaced."""
    changes = [own for cell, spans in zip(record.cells, hidden, strict=True) if spans for own in _by_value(cell, spans)]
    parts, position = [], 0
    for value, spans in sorted(changes, key=lambda change: change[0].start):
        spelled = with_placeholders(record.source[value.start : value.end], spans, value.escape)
        parts += [record.source[position : value.start], value.quote, spelled, value.quote]
        position = value.end
    return "".join([*parts, record.source[position:]])


def with_placeholders(spelled: str, spans: Sequence[Span], escape: str | None = None) -> str:
    """The spans count the characters that `spelled` stands for."""
    parts, position = [], 0
    for start, end, label in to_source_offsets(spans, escapes_in(spelled, escape)):
        parts += [spelled[position:start], f"[{placeholder_name(label)}]"]
        position = end
    return "".join([*parts, spelled[position:]])


def placeholder_name(label: str) -> str:
    """One that no format has to quote."""
    return re.sub(r"[^\w.-]", "_", label)


def escapes_in(spelled: str, escape: str | None) -> list[Bounds]:
    return [match.span() for match in re.finditer(escape, spelled)] if escape else []


def _by_value(cell: Cell, spans: Sequence[Span]) -> Iterator[tuple[Value, list[Span]]]:
    """Each word of a list gets a placeholder of its own, so that its tags still line up."""
    for value, (start, end) in zip(cell.values, token_bounds(value.text for value in cell.values), strict=True):
        own = spans[bisect_right(spans, start, key=lambda s: s.end) : bisect_left(spans, end, key=lambda s: s.start)]
        if own and value.text:
            inside = (Span(max(span.start, start) - start, min(span.end, end) - start, span.label) for span in own)
            yield value, cut_spans(value.text, inside, r"\S(?:.*\S)?")
