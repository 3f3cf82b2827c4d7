"""The rows of `data split`, divided by document, by a column of groups or by time, with notes on the result."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from finetune.config import SPLITS, SplitConfig
from finetune.data.columns import is_blank, plain_name
from finetune.data.dates import read_times
from finetune.data.dedup import Duplicates
from finetune.data.labels import normalize_label
from finetune.data.split import TRAIN, ExactDuplicates, Mask, Splitter, document_notes, merge_groups, ties
from finetune.data.split_files import SourceFiles
from finetune.data.store import Indices
from finetune.data.types import Example, Row, listing
from finetune.errors import UserError

Floats = NDArray[np.float64]
_DUPLICATES = {"near": Duplicates, "exact": ExactDuplicates, "ignore": None}


class Division(NamedTuple):
    splits: list[int]  # each row's place in SPLITS
    notes: list[str]
    periods: dict[int, tuple[str, str]]  # each split's first and last time, as written


class RowSplitter:
    def __init__(
        self,
        rows: Sequence[Row],
        examples: Sequence[Example],
        source: SourceFiles,
        config: SplitConfig,
        keeps_documents: bool,
    ) -> None:
        """`keeps_documents` is whether groups must keep them whole too, as when the user has named both."""
        self._keeps_documents = keeps_documents
        self._rows, self._examples, self._source, self._config = rows, examples, source, config
        self._shares = config.shares(len(rows))

    def divide(self) -> Division:
        if self._config.time:
            division = self._by_time(self._column(self._config.time, "time"))
        elif self._config.group:
            division = self._by_group(self._column(self._config.group, "group"))
        elif any(example.document is not None for example in self._examples):
            division = self._by_document()
        else:
            division = self._division(self._splitter.duplicates, *document_notes(self._examples))
        if lacking := [name for name, size, wanted in self._sizes(division) if wanted and not size]:
            raise UserError(
                f"No rows are left for {' or '.join(lacking)}, because too many must stay together: duplicates, and"
                " rows of one group or time. Give more varied data, a size of 0, or --duplicates exact or ignore."
            )
        return division._replace(notes=[*division.notes, *self._size_notes(division)])

    def _sizes(self, division: Division) -> list[tuple[str, int, int]]:
        """Each split's name, rows, and rows wanted."""
        wanted = (round(share * len(self._rows)) for share in self._shares)
        return [(name, division.splits.count(split), next(wanted)) for split, name in enumerate(SPLITS)]

    def _size_notes(self, division: Division) -> list[str]:
        return [
            f"The {name} split has {size:,} rows and not {wanted:,}, because of the rows that must stay together."
            for name, size, wanted in self._sizes(division)
            if abs(size - wanted) > max(1, wanted / 4)
        ]

    def _by_document(self) -> Division:
        documents = ties(example.document for example in self._examples)
        whole = self._division(self._splitter.by_document(documents), "Documents are kept whole.")
        if all(4 * size >= wanted for _, size, wanted in self._sizes(whole)):
            return whole
        note = "There are too few documents to keep whole, so passages are split. Scores flatter for other documents."
        return self._division(self._splitter.by_passage(documents), note)

    def _by_group(self, cells: list[str]) -> Division:
        tied = ties(normalize_label(cell) if cell else None for cell in cells)
        if self._keeps_documents:
            tied = merge_groups(tied, np.arange(len(tied)), ties(example.document for example in self._examples))
        groups = self._splitter.by_group(tied)
        notes = self._note(np.array([not cell for cell in cells]), "Rows with no group, each placed by itself")
        return self._division(groups, *notes)

    def _division(self, groups: Indices, *notes: str) -> Division:
        splitter, everyone = self._splitter, np.arange(len(groups))
        splits = splitter.split(groups)
        is_copy = splitter.exact != everyone
        is_like = splitter.duplicates != everyone
        is_kept = splits == splits[splitter.duplicates]
        counts = {
            "Exact duplicates, kept with their first copy": is_like & is_kept & is_copy,
            "Near duplicates, kept together": is_like & is_kept & ~is_copy,
            "Duplicates that are parted, to keep documents or groups whole": ~is_kept,
        }
        lines = [f"{what}: {flags.sum():,}." for what, flags in counts.items() if flags.any()]
        if cut := splitter.cut_count:
            lines += [f"Rows in chains of similar texts too long to keep whole, cut at their weakest links: {cut:,}."]
        lines += self._note(splitter.is_common, "Rows of texts too common to hold out, which are shared out")
        return Division(splits.tolist(), [*notes, *lines, *self._seen_notes(splits, splitter.exact)], {})

    def _by_time(self, cells: list[str]) -> Division:
        """Time alone decides: a text that comes again later will come again in use."""
        times = np.array(read_times(cells, lambda at: self._rows[at].where, self._config.date_order))
        is_undated = np.isnan(times)
        splits = _time_split(np.where(is_undated, -np.inf, times), self._shares)
        notes = self._note(is_undated, "Rows with no date, placed in train")
        if self._config.duplicates != "ignore":
            notes += self._seen_notes(splits, ExactDuplicates(self._examples).exact)
        periods = {}
        for split in range(len(SPLITS)):
            dated = np.flatnonzero((splits == split) & ~is_undated)
            if len(dated):
                periods[split] = cells[dated[times[dated].argmin()]], cells[dated[times[dated].argmax()]]
        return Division(splits.tolist(), notes, periods)

    def _seen_notes(self, splits: Indices, exact: Indices) -> list[str]:
        is_seen = (splits != TRAIN) & np.isin(exact, exact[splits == TRAIN])
        notes = self._note(is_seen, "Rows of dev and test whose text is also in train")
        return [f"{note} Training also gives the scores of the unseen texts alone." for note in notes]

    def _note(self, flags: Mask, what: str) -> list[str]:
        return [f"{what}: {flags.sum():,} (first: {self._rows[int(flags.argmax())].where})."] if flags.any() else []

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self._examples, self._shares, self._config.seed, _DUPLICATES[self._config.duplicates])

    def _metadata(self) -> list[dict[str, str]]:
        pairs = zip(self._source.marks(), self._examples, strict=True)
        return [marks if e.document is None else marks | {"document": e.document} for marks, e in pairs]

    def _column(self, name: str, role: str) -> list[str]:
        """A column by its name, its number or a path such as meta.date; else a comment, `document` or `file`."""
        records: Sequence[dict[str, Any]] = [row.cells for row in self._rows]
        titles = list({title: None for record in records for title in record})
        path = _path(name, titles)
        if path is None:
            records = self._metadata()
            keys = list({key: None for record in records for key in record})
            if (path := _path(name, keys)) is None:
                choices = listing(titles + keys, 20)
                raise UserError(f"{self._rows[0].file} has no column {name}. Give --{role} one of: {choices}.")
        cells = [_cell(record, path) for record in records]
        if not any(cells):
            raise UserError(f"Column {name} of {self._rows[0].file} is empty. Give --{role} another.")
        return cells


def _time_split(times: Floats, shares: Sequence[float]) -> Indices:
    """The latest rows are test and those before them dev. Each cut is at the nearest change of time."""
    _, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    before = np.r_[0, counts.cumsum()]  # how many rows precede each moment
    cuts = [len(counts)]
    for split in (2, 1):
        wanted = before[cuts[0]] - shares[split] * len(times)
        room = sum(map(bool, shares[:split]))  # each earlier split needs a moment
        choices = np.abs(before[room : cuts[0]] - wanted)
        cuts.insert(0, room + int(choices.argmin()) if shares[split] and len(choices) else cuts[0])
    return np.repeat(np.arange(len(shares)), [end - start for start, end in pairwise([0, *cuts])])[moment]


def _path(name: str, titles: list[str]) -> list[str] | None:
    if name in titles:
        return [name]
    if found := [title for title in titles if plain_name(title) == plain_name(name)]:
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
