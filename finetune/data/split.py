"""Train, dev and test splits: stratified, by group or by time; and the dev split that training holds out."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from finetune.config import SPLITS, SplitConfig
from finetune.data.columns import is_blank, plain_name
from finetune.data.dates import read_times
from finetune.data.dedup import Duplicates, Indices, merge_groups, whole_text
from finetune.data.examples import normalize_label
from finetune.data.split_files import SourceFiles
from finetune.data.types import Example, Row, listing, machine_source
from finetune.errors import UserError

Floats = NDArray[np.float64]
_TRAIN = 0
_QUANTILES = 10
MIN_DEV_SIZE = 100  # answers; with fewer, chance decides which weights look best


def split_off_dev(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and dev examples: stratified, with duplicates together and every label left to train on.

    Labels from rules or models are taken only where those from people are too few. The dev split is empty where it
    would be too small to choose anything by.
    """
    wanted = min(len(examples) // 10, max(500, len(examples) // 50), 5000)
    remaining = Counter(name for example in examples for name in example.label_names)
    chosen: set[int] = set()
    for groups in _by_label_source(_shuffled_groups(examples, seed), examples):
        chosen |= _draw(groups, examples, wanted - len(chosen), remaining)
        if _is_enough(dev := [examples[index] for index in sorted(chosen)]):
            return [example for index, example in enumerate(examples) if index not in chosen], dev
    return list(examples), []


class Division(NamedTuple):
    splits: list[int]  # each row's place in SPLITS
    notes: list[str]
    periods: dict[int, tuple[str, str]]  # each split's first and last time, as written


class Splitter:
    def __init__(
        self, rows: Sequence[Row], examples: Sequence[Example], source: SourceFiles, config: SplitConfig
    ) -> None:
        self._rows, self._examples, self._source, self._config = rows, examples, source, config
        self._shares = config.shares(len(rows))
        self._classes = _strata(examples)

    def divide(self) -> Division:
        if self._config.time:
            division = self._by_time(self._column(self._config.time, "time"))
        elif self._config.group:
            division = self._by_group(self._column(self._config.group, "group"))
        else:
            division = self._by_document_or_row()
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

    def _by_document_or_row(self) -> Division:
        if not self._source.has_sentences or not any(documents := [m.get("document", "") for m in self._metadata]):
            return self._by_group(None)
        whole = self._by_group(documents)
        if not self._size_notes(whole) and len(set(whole.splits)) == np.count_nonzero(self._shares):
            return whole._replace(notes=["Documents are kept whole.", *whole.notes])
        division = self._by_group(None)
        note = "Whole documents do not fit the sizes, so sentences are split. --group document keeps them whole."
        return division._replace(notes=[note, *division.notes])

    def _by_group(self, cells: list[str] | None) -> Division:
        firsts: dict[str, int] = {}
        tied = (firsts.setdefault(normalize_label(cell), at) if cell else at for at, cell in enumerate(cells or ()))
        groups, notes = self._groups(np.fromiter(tied, np.intp) if cells else np.arange(len(self._rows)))
        notes += self._note([not cell for cell in cells or ()], "Rows with no group, each placed by itself")
        splits = _stratified_split(groups, self._classes, self._shares, self._config.seed)
        return Division(splits.tolist(), notes, {})

    def _by_time(self, cells: list[str]) -> Division:
        times = np.array(read_times(cells, lambda at: self._rows[at].where, self._config.date_order))
        groups, notes = self._groups(np.arange(len(times)))
        starts = _earliest_times(groups, times)
        splits = _time_split(starts, self._shares)
        notes += self._note(np.isinf(starts).tolist(), "Rows with no date, placed in train")
        moved = np.zeros(len(times), bool)
        for split in set(splits.tolist()) - {0}:
            moved |= (splits < split) & (times >= starts[splits == split].min())
        notes += self._note(moved.tolist(), "Later rows that went to an earlier split, with their first duplicate")
        periods = {}
        for split in range(len(SPLITS)):
            dated = np.flatnonzero((splits == split) & ~moved & ~np.isnan(times))
            if len(dated):
                periods[split] = cells[dated[times[dated].argmin()]], cells[dated[times[dated].argmax()]]
        return Division(splits.tolist(), notes, periods)

    def _note(self, flags: list[bool], what: str) -> list[str]:
        return [f"{what}: {sum(flags):,} (first: {self._rows[flags.index(True)].where})."] if any(flags) else []

    def _groups(self, tied: Indices) -> tuple[Indices, list[str]]:
        """The rows that stay together: duplicates, and each row with the one that it is tied to."""
        if self._config.duplicates == "ignore":
            return tied, []
        found, everyone = self._duplicates, np.arange(len(tied))
        groups, cut_count = merge_groups(found.exact, everyone, tied), 0
        exact_groups = np.count_nonzero(groups == everyone)
        if self._config.duplicates == "near":
            smallest_share = min(filter(None, self._shares))
            groups, cut_count = found.groups(self._classes[0], smallest_share, tied, self._shares[_TRAIN])
        counts = {
            "Exact duplicates, kept with their first copy": np.count_nonzero(found.exact != everyone),
            "Near duplicates, kept together": exact_groups - np.count_nonzero(groups == everyone),
            "Rows in chains of similar texts too long to keep whole, cut at their weakest links": cut_count,
        }
        return groups, [f"{what}: {count:,}." for what, count in counts.items() if count]

    @cached_property
    def _duplicates(self) -> Duplicates:
        return Duplicates(map(whole_text, self._examples))

    @cached_property
    def _metadata(self) -> list[dict[str, str]]:
        return self._source.marks()

    def _column(self, name: str, role: str) -> list[str]:
        """A column by its name, its number or a path such as meta.date; else a comment, `document` or `file`."""
        records: Sequence[dict[str, Any]] = [row.cells for row in self._rows]
        titles = list({title: None for record in records for title in record})
        path = _path(name, titles)
        if path is None:
            records = self._metadata
            keys = list({key: None for record in records for key in record})
            if (path := _path(name, keys)) is None:
                choices = listing(titles + keys, 20)
                raise UserError(f"{self._rows[0].file} has no column {name}. Give --{role} one of: {choices}.")
        cells = [_cell(record, path) for record in records]
        if not any(cells):
            raise UserError(f"Column {name} of {self._rows[0].file} is empty. Give --{role} another.")
        return cells


def _strata(examples: Sequence[Example]) -> Indices:
    """Each row's rarest and next rarest label, or its quantile, as numbers from the rarest up: [2, rows]."""
    values = np.array([example.value for example in examples], float)
    known = ~np.isnan(values)
    if known.any():
        edges = np.quantile(values[known], np.linspace(0, 1, _QUANTILES + 1)[1:-1])
        return np.stack([np.where(known, np.searchsorted(edges, values), _QUANTILES), np.zeros(len(values), np.intp)])
    labels = [(e.label,) if e.label else tuple(e.label_names) if e.is_labelled else None for e in examples]
    counts = Counter(chain.from_iterable(filter(None, labels)))
    ranks = {label: rank for rank, label in enumerate(sorted(counts, key=lambda label: (counts[label], label)))}
    none, unlabelled = len(ranks), len(ranks) + 1
    rarest = {
        names: [unlabelled] * 2 if names is None else sorted([*map(ranks.__getitem__, names), none, none])[:2]
        for names in set(labels)
    }
    return np.array([rarest[names] for names in labels]).T


def _stratified_split(groups: Indices, classes: Indices, shares: Sequence[float], seed: int) -> Indices:
    """Groups are assigned one by one to the split that is furthest behind its share of their class.

    Those that mix classes go first and then each class's own, large before small, so the last even out the first.
    """
    rng = np.random.default_rng(seed)
    _, firsts, unit, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    own, second = classes[:, firsts]
    is_mixed = np.bincount(unit, classes[0] != own[unit]) > 0
    bulk = np.where(sizes > 1, sizes * rng.uniform(1, 3, len(sizes)), 1)  # blurred, so that the seed matters
    order = np.lexsort((rng.random(len(sizes)), rng.permutation(second.max() + 1)[second], -bulk))
    allocator, splits = _Allocator(np.bincount(classes[0]).tolist(), shares), np.zeros(len(sizes), np.intp)

    mixed, is_in_mixed = order[is_mixed[order]], is_mixed[unit]
    contents: dict[int, Counter[int]] = {one: Counter() for one in mixed.tolist()}
    for one, class_id in zip(unit[is_in_mixed].tolist(), classes[0, is_in_mixed].tolist(), strict=True):
        contents[one][class_id] += 1
    splits[mixed] = [allocator.assign_mixed(content) for content in contents.values()]

    pure = order[~is_mixed[order]]
    pure = pure[np.argsort(own[pure], kind="stable")]
    for class_id, members in groupby(pure.tolist(), key=own.tolist().__getitem__):
        units = list(members)
        splits[units] = allocator.assign_class(class_id, sizes[units].tolist())

    for split in (2, 1):  # a few large groups may all have gone to training
        spare = order[splits[order] == _TRAIN]
        if shares[split] and split not in splits and len(spare) > 1:
            splits[spare[-1]] = split
    return splits[unit]


class _Allocator:
    def __init__(self, totals: list[int], shares: Sequence[float]) -> None:
        self._totals, self._shares = totals, shares
        self._open = [split for split, share in enumerate(shares) if share]
        self._owed = [[0.0] * len(shares) for _ in totals]  # rows, by class and split
        self._carried = np.zeros(len(shares))  # what rounding has left owed by the classes so far
        self._trained: set[int] = set()

    def assign_mixed(self, content: Counter[int]) -> int:
        wants = [0.0] * len(self._shares)
        for class_id, size in content.items():
            for split in self._open:
                self._owed[class_id][split] += self._shares[split] * size
                wants[split] += self._owed[class_id][split] * size / self._totals[class_id]
        split = max(self._open, key=wants.__getitem__) if self._trained.issuperset(content) else _TRAIN
        self._trained.update(content)
        for class_id, size in content.items():
            self._owed[class_id][split] -= size
        return split

    def assign_class(self, class_id: int, sizes: list[int]) -> list[int]:
        limit = max(sizes[-1], self._totals[class_id] / 100)  # one class is not skewed to make up for another
        lent = self._carried.clip(-limit, limit)
        owed, splits = (lent + self._owed[class_id]).tolist(), list[int]()
        for size in sizes:
            for split in self._open:
                owed[split] += self._shares[split] * size
            splits.append(max(self._open, key=owed.__getitem__) if splits or class_id in self._trained else _TRAIN)
            owed[splits[-1]] -= size
        self._carried += owed - lent
        return splits


def _earliest_times(groups: Indices, times: Floats) -> Floats:
    """For each row, the earliest time in its group, or -inf where there is none."""
    starts = np.full(len(times), np.nan)
    np.fmin.at(starts, groups, times)
    return np.where(np.isnan(starts), -np.inf, starts)[groups]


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


def _shuffled_groups(examples: Sequence[Example], seed: int) -> list[list[int]]:
    """Duplicates, in order of their labels and otherwise at random."""
    groups: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        groups[tuple("".join(text.casefold().split()) for text in (example.text, example.pair or ""))].append(index)
    shuffled = random.Random(seed).sample(list(groups.values()), len(groups))
    return sorted(shuffled, key=lambda group: sorted(examples[group[0]].label_names))


def _by_label_source(groups: list[list[int]], examples: Sequence[Example]) -> list[list[list[int]]]:
    """The groups that people labelled wholly, partly, and not at all."""
    wholly, partly, not_at_all = [], [], []
    for group in groups:
        by_machine = [machine_source(examples[index]) for index in group]
        if all(by_machine):
            not_at_all.append(group)
        elif any(by_machine):
            partly.append(group)
        else:
            wholly.append(group)
    return [wholly, partly, not_at_all]


def _draw(groups: list[list[int]], examples: Sequence[Example], wanted: int, remaining: Counter[str]) -> set[int]:
    """Groups at even steps. Their labels are taken off those `remaining` to train on."""
    chosen: set[int] = set()
    seen, total = 0, sum(map(len, groups))
    for group in groups:
        seen += len(group)
        held = Counter(name for index in group for name in examples[index].label_names)
        is_due = len(chosen) + len(group) <= wanted * seen / total
        if is_due and all(remaining[name] >= 3 * count for name, count in held.items()):
            chosen.update(group)
            remaining.subtract(held)
    return chosen


def _is_enough(dev: list[Example]) -> bool:
    spans, words = sum(len(example.spans or ()) for example in dev), sum(len(example.tags or ()) for example in dev)
    return max(len(dev), spans, words // 10) >= MIN_DEV_SIZE
