"""Which cells the model reads: all but the user's kept columns, and the tags and offsets that annotate a text."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from finetune.data.columns import (
    END_KEYS,
    LABEL_KEYS,
    LABELS,
    OTHER_COLUMN_WORDS,
    START_KEYS,
    TEXTS,
    WORDS,
    ends_in_class,
    plain_name,
)
from finetune.data.tag_schemes import OUTSIDE, has_prefix
from finetune.data.types import listing
from finetune.errors import UserError
from finetune.redaction.records import Cell, Kind, Record, Treatment

_MORE_USUAL_WORDS = (
    *("subject", "title", "note", "notes", "summary", "answer", "hypothesis", "pair", "source", "status", "version"),
    *("data", "meta", "metadata", "value", "result", "annotations", "messages", "role", "created", "updated", "at"),
    *("sheet", "table", "column", "unnamed", "index", "xpos", "lemma"),
)
_OFFSET_NAME = r"((token|char|answer|span)_)?(start|end|begin|offsets?)(_?(char|token|offset|position|index|idx))?"
_NAME_PART = r"(\w+_)?(first|given|middle|last|family|sur)_?name|first|last|name"
_OFFSET = r"-?\d{1,6}"
_MIN_NUMBER_LENGTH = 5  # a shorter one is a count, a class or an id
_CACHED = 10_000


class _Column(NamedTuple):
    shown: str  # for messages
    treatment: Treatment
    kind: Kind  # of its texts
    is_chosen: bool
    parent: str
    holds_labels: bool
    holds_offsets: bool
    holds_words: bool


@lru_cache(_CACHED)
def is_usual_name(name: str) -> bool:
    """Whether a key or a title is made of words that name columns everywhere, and so says nothing of this file."""
    usual = {*TEXTS, *WORDS, *LABELS, *LABEL_KEYS, *START_KEYS, *END_KEYS, *OTHER_COLUMN_WORDS, *_MORE_USUAL_WORDS}
    plain = re.sub(r"(?<=[a-z])_?\d{1,2}$", "", plain_name(name))
    return plain in usual or usual.issuperset(plain.split("_"))


class Columns:
    def __init__(self, chosen: Sequence[str], kept: Sequence[str], types: Collection[str]) -> None:
        self.chosen, self.kept, self._types = chosen, kept, set(types)
        self._missing = dict.fromkeys((*chosen, *kept))
        self._present: dict[str, None] = {}
        self._numbers: dict[str, str] = {}  # of the present table's columns, by title
        self._reads_all = not chosen
        self._cache: dict[str, _Column] = {}

    def start_table(self, titles: Sequence[str], *, is_alone: bool) -> None:
        """The records that follow have these columns. Of several sheets, one may lack those that were named."""
        self._numbers, self._cache = {title: str(number) for number, title in enumerate(titles, 1)}, {}
        # A sheet without the chosen columns may be hidden, and hold the same names.
        self._reads_all = not any(self._is_named(title, name) for title in titles for name in self.chosen)
        for title in titles:
            self._column(title)
        if is_alone:
            self.require_named()

    def require_named(self) -> None:
        if self._missing and self._present:
            known = listing(list(self._present), max_items=50)
            raise UserError(
                f"There is no column {next(iter(self._missing))}, so nothing was written. Give one of: {known}."
                " A name that is not a usual one is not shown here; give it as the file spells it."
            )

    def assign(self, record: Record) -> Record:
        """The record with each cell's treatment, and with its columns under the names that messages may show."""
        columns = [None if cell.column is None else self._column(cell.column) for cell in record.cells]
        pairs = [(cell, column) for cell, column in zip(record.cells, columns, strict=True) if column]
        spans = {  # as {"start": 0, "label": "PER"} or as [0, 4, "PER"]
            column.parent if column.holds_offsets else cell.column
            for cell, column in pairs
            if (column.holds_offsets or column.holds_labels) and _is_offset(cell, column)
        }
        lengths = {len(cell.values) for cell, column in pairs if column.holds_words and len(cell.values) > 1}
        cells = [self._assigned(cell, own, spans, lengths) for cell, own in zip(record.cells, columns, strict=True)]
        # Tags with no list of words beside them count the words of a text.
        if counts := {len(cell.text.split()) for cell in cells if cell.kind == "tags"} - lengths - {1}:
            cells = [
                cell._replace(kind="words") if cell.kind == "text" and len(cell.text.split()) in counts else cell
                for cell in cells
            ]
        return Record(record.source, cells)

    def _assigned(self, cell: Cell, column: _Column | None, spans: set[str | None], lengths: set[int]) -> Cell:
        kind: Kind = cell.kind
        treatment = column.treatment if column else "read"
        text = cell.text
        if kind in ("key", "header"):
            is_index = kind == "key" and text.isdecimal() and len(text) < _MIN_NUMBER_LENGTH
            treatment = "keep" if treatment == "keep" or is_index else _treatment_of_key(text)
        elif column and treatment != "keep" and not column.is_chosen:
            is_in_span = cell.column in spans or (column.parent != "" and column.parent in spans)
            if _is_offset(cell, column) or _is_small_number(cell):
                treatment = "keep"
            elif kind == "tags" or self._are_tags(cell, column, is_in_span, len(cell.values) in lengths):
                is_safe = all(self._is_own_tag(tag) or re.fullmatch(r"\d{1,3}", tag) for tag in text.split())
                kind, treatment = "tags", "keep" if is_safe else "search"
        if column and kind == "text":
            kind = column.kind
        return Cell(column.shown if column else None, cell.values, kind, treatment)

    def _are_tags(self, cell: Cell, column: _Column, is_in_span: bool, is_aligned: bool) -> bool:
        """E-Corp and IBM look like tags too, so the looks alone do not decide."""
        text = cell.text
        tags = text.split()
        if tags and all(tag == OUTSIDE or has_prefix(tag) for tag in tags):
            is_plain = tags[0] == OUTSIDE or tags[0].startswith(("B-", "I-"))
            has_own = any(self._is_own_tag(tag) for tag in tags if tag != OUTSIDE or len(tags) > 1)
            return has_own or is_aligned or (column.holds_labels and is_plain)
        # As doccano and Label Studio write types. Elsewhere a label with a capital may be a speaker's name.
        is_exported = cell.column in ("label", "labels") or (cell.column or "").endswith("value.labels")
        is_type = is_in_span and (is_exported or bool(re.fullmatch(r"[A-Z_-]+|[a-z_-]+", text)))
        is_own = bool(tags) and all(map(self._is_own_tag, tags))
        return column.holds_labels and (is_own or is_type or (is_aligned and text.isupper()))

    def _is_own_tag(self, tag: str) -> bool:
        """The placeholders spell these anyway."""
        return tag == OUTSIDE or tag in self._types or (has_prefix(tag) and tag[2:] in self._types)

    def _column(self, path: str) -> _Column:
        if column := self._cache.get(path):
            return column
        if len(self._cache) > _CACHED:  # keys may all differ
            self._cache = {}
        named = [name for name in (*self.chosen, *self.kept) if self._is_named(path, name)]
        for name in named:
            self._missing.pop(name, None)
        is_chosen, is_kept = (any(name in names for name in named) for names in (self.chosen, self.kept))
        parent, _, last = path.rpartition(".")
        name = plain_name(last)
        column = self._cache[path] = _Column(
            shown=self._shown(path),
            treatment="keep" if is_kept else "read" if is_chosen or self._reads_all else "search",
            kind="class" if ends_in_class(name) else "name" if re.fullmatch(_NAME_PART, name) else "text",
            is_chosen=is_chosen and not any(self._is_named(parent, name) for name in self.chosen),
            parent=parent,
            holds_labels=name in (*LABELS, *LABEL_KEYS, "xpos") or name.endswith(("_tags", "_labels")),
            holds_offsets=bool(re.fullmatch(_OFFSET_NAME, name)),
            holds_words=name in WORDS,
        )
        if len(self._present) < _CACHED:
            self._present[column.shown] = None
        return column

    def _is_named(self, path: str, name: str) -> bool:
        """A nested column, such as meta.author, is named by its path or by that of what holds it."""
        parts, plain = path.split("."), plain_name(name)
        for holder in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            is_numbered = name not in self._numbers and self._numbers.get(holder) == name
            if is_numbered or name == holder or (plain and plain == plain_name(holder)):
                return True
        return False

    def _shown(self, path: str) -> str:
        """A key or a title may be a name that the model missed, so only usual ones and the user's own are shown."""
        given = {plain_name(part) for name in (*self.chosen, *self.kept) for part in name.split(".")} - {""}
        first, *others = [path] if path in self._numbers else path.split(".")
        shown = [part if is_usual_name(part) or plain_name(part) in given else "*" for part in (first, *others)]
        if first in self._numbers and (shown[0] == "*" or first == f"column_{self._numbers[first]}"):
            shown[0] = self._numbers[first]
        return ".".join(shown)


def _treatment_of_key(name: str) -> Treatment:
    if is_usual_name(name):
        return "search" if "_" in plain_name(name) else "keep"  # State Department is made of usual words
    return "read"


def _is_offset(cell: Cell, column: _Column) -> bool:
    is_placed = column.holds_offsets or (column.holds_labels and any(value.is_number for value in cell.values))
    return is_placed and bool(re.fullmatch(_OFFSET, cell.text))


def _is_small_number(cell: Cell) -> bool:
    if len(cell.values) != 1 or not cell.values[0].is_number:
        return False
    return len(cell.text) < _MIN_NUMBER_LENGTH or cell.text.startswith(("0.", "-0."))
