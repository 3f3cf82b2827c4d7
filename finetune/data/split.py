"""Dividing rows among train, dev and test: at random, by a column of groups, or by one of times."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from finetune.data import placing
from finetune.data.cells import is_blank
from finetune.data.cutting.source import Source
from finetune.data.dates import read_times
from finetune.data.dedup import Duplicates, Indices, joined, whole_text
from finetune.data.labels import folded
from finetune.data.names import plain_name
from finetune.data.parts import PARTS
from finetune.data.rows import Row, listing
from finetune.data.splitting import Splitting
from finetune.data.types import Example
from finetune.errors import UserError


class Division(NamedTuple):
    parts: list[int]  # each row's place in PARTS
    notes: list[str]
    periods: dict[int, tuple[str, str]]  # each part's first and last time, as written


class Divider:
    def __init__(self, rows: Sequence[Row], examples: Sequence[Example], source: Source, splitting: Splitting) -> None:
        self._rows, self._examples, self._source, self._splitting = rows, examples, source, splitting
        self._shares = splitting.shares(len(rows))
        self._classes = placing.strata(examples)

    def divide(self) -> Division:
        if self._splitting.time:
            division = self._by_time(self._column(self._splitting.time, "time"))
        elif self._splitting.group:
            division = self._by_group(self._column(self._splitting.group, "group"))
        else:
            division = self._by_document_or_row()
        if lacking := [name for name, size, wanted in self._sizes(division) if wanted and not size]:
            raise UserError(
                f"No rows are left for {' or '.join(lacking)}, because too many must stay together: duplicates, and"
                " rows of one group or time. Give more varied data, a size of 0, or --duplicates exact or ignore."
            )
        return division._replace(notes=[*division.notes, *self._misses(division)])

    def _sizes(self, division: Division) -> list[tuple[str, int, int]]:
        """Each part's name, rows, and rows wanted."""
        wanted = (round(share * len(self._rows)) for share in self._shares)
        return [(name, division.parts.count(part), next(wanted)) for part, name in enumerate(PARTS)]

    def _misses(self, division: Division) -> list[str]:
        return [
            f"The {name} part has {size:,} rows and not {wanted:,}, because of the rows that must stay together."
            for name, size, wanted in self._sizes(division)
            if abs(size - wanted) > max(1, wanted / 4)
        ]

    def _by_document_or_row(self) -> Division:
        if not self._source.has_sentences or not any(documents := [m.get("document", "") for m in self._marks]):
            return self._by_group(None)
        if not self._misses(whole := self._by_group(documents)) and len(set(whole.parts)) == np.count_nonzero(
            self._shares
        ):
            return whole._replace(notes=["Documents are kept whole.", *whole.notes])
        division = self._by_group(None)
        note = "Whole documents do not fit the sizes, so sentences are split. --group document keeps them whole."
        return division._replace(notes=[note, *division.notes])

    def _by_group(self, cells: list[str] | None) -> Division:
        firsts: dict[str, int] = {}
        tied = (firsts.setdefault(folded(cell), at) if cell else at for at, cell in enumerate(cells or ()))
        groups, notes = self._groups(np.fromiter(tied, np.intp) if cells else np.arange(len(self._rows)))
        notes += self._blanks([not cell for cell in cells or ()], "Rows with no group, each placed by itself")
        parts = placing.stratified(groups, self._classes, self._shares, self._splitting.seed)
        return Division(parts.tolist(), notes, {})

    def _by_time(self, cells: list[str]) -> Division:
        times = np.array(read_times(cells, lambda at: self._rows[at].where, self._splitting.date_order))
        groups, notes = self._groups(np.arange(len(times)))
        starts = placing.earliest(groups, times)
        parts = placing.by_time(starts, self._shares)
        notes += self._blanks(np.isinf(starts).tolist(), "Rows with no date, placed in train")
        moved = np.zeros(len(times), bool)
        for part in set(parts.tolist()) - {0}:
            moved |= (parts < part) & (times >= starts[parts == part].min())
        notes += self._blanks(moved.tolist(), "Later rows that went to an earlier part, with their first duplicate")
        dated = {part: np.flatnonzero((parts == part) & ~moved & ~np.isnan(times)) for part in range(len(PARTS))}
        periods = {
            p: (cells[at[times[at].argmin()]], cells[at[times[at].argmax()]]) for p, at in dated.items() if len(at)
        }
        return Division(parts.tolist(), notes, periods)

    def _blanks(self, flags: list[bool], what: str) -> list[str]:
        return [f"{what}: {sum(flags):,} (first: {self._rows[flags.index(True)].where})."] if any(flags) else []

    def _groups(self, tied: Indices) -> tuple[Indices, list[str]]:
        """The rows that stay together: duplicates, and each row with the one that it is tied to."""
        if self._splitting.duplicates == "ignore":
            return tied, []
        found, everyone = self._duplicates, np.arange(len(tied))
        groups, loosened = joined(found.exact, everyone, tied), 0
        exact_groups = np.count_nonzero(groups == everyone)
        if self._splitting.duplicates == "near":
            room, most = min(filter(None, self._shares)), self._shares[0]
            groups, loosened = found.groups(self._classes[0], room, tied, most)
        counts = {
            "Exact duplicates, kept with their first copy": np.count_nonzero(found.exact != everyone),
            "Near duplicates, kept together": exact_groups - np.count_nonzero(groups == everyone),
            "Rows in chains of similar texts too long to keep whole, cut at their weakest links": loosened,
        }
        return groups, [f"{what}: {count:,}." for what, count in counts.items() if count]

    @cached_property
    def _duplicates(self) -> Duplicates:
        return Duplicates(map(whole_text, self._examples))

    @cached_property
    def _marks(self) -> list[dict[str, str]]:
        return self._source.marks()

    def _column(self, name: str, role: str) -> list[str]:
        """A column by its name, its number or a path such as meta.date; else a comment, `document` or `file`."""
        records: Sequence[dict[str, Any]] = [row.cells for row in self._rows]
        titles = list({title: None for record in records for title in record})
        path = _path(name, titles)
        if path is None:
            records = self._marks
            marked = list({title: None for record in records for title in record})
            if (path := _path(name, marked)) is None:
                raise UserError(
                    f"{self._rows[0].file} has no column {name}. Give --{role} one of: {listing(titles + marked, 20)}."
                )
        cells = [_cell(record, path) for record in records]
        if not any(cells):
            raise UserError(f"Column {name} of {self._rows[0].file} is empty. Give --{role} another.")
        return cells


def _path(name: str, titles: list[str]) -> list[str] | None:
    if found := [name] * (name in titles) or [title for title in titles if plain_name(title) == plain_name(name)]:
        return found[:1]
    if name.isdecimal() and 0 < int(name) <= len(titles):
        return [titles[int(name) - 1]]
    return name.split(".") if name.partition(".")[0] in titles else None


def _cell(cell: Any, path: list[str]) -> str:
    for key in path:
        cell = cell.get(key) if isinstance(cell, dict) else None
    if isinstance(cell, list | tuple):  # a sentence has it for each word, or only for the first
        cell = next((item for item in cell if not is_blank(item)), None)
    return "" if cell is None else str(cell).strip()
