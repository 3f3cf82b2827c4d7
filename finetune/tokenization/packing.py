"""Encoded text as batches whose sequences lie end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
IGNORED = -100  # a target that adds nothing to the loss


def bounds_of(lengths: ArrayLike) -> Ints:
    """[2, 3] gives [0, 2, 5]."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def ranges(starts: NDArray[np.integer[Any]], lengths: NDArray[np.integer[Any]]) -> Ints:
    """Every range(start, start + length), one after another."""
    indices: Ints = np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
    return indices


class Ragged(NamedTuple):
    values: Ints  # (total, ...)
    bounds: Ints  # (rows + 1,)

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), bounds_of(list(map(len, rows))))

    @classmethod
    def repeated(cls, row: Sequence[int], times: int) -> "Ragged":
        return cls(np.tile(np.array(row, np.int64), times), np.arange(times + 1) * len(row))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Row i of the result is row i of every part, in turn."""
        bounds = np.sum([part.bounds for part in parts], axis=0)
        columns = max(part.values.shape[1:] for part in parts)  # a part that has none fills them all
        values, starts = np.empty((bounds[-1], *columns), np.int64), bounds[:-1]
        for part in parts:
            values.T[..., ranges(starts, part.lengths)] = part.values.T
            starts = starts + part.lengths
        return cls(values, bounds)

    @property
    def lengths(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    def slices(self, starts: Ints, lengths: Ints) -> "Ragged":
        """New rows, cut from anywhere in the values."""
        return Ragged(self.values[ranges(starts, lengths)], bounds_of(lengths))

    def take(self, rows: Ints) -> "Ragged":
        return self.slices(self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows])


@dataclass(frozen=True)
class Windows:
    """Encoder inputs. The encoder's output is read at each window's picks."""

    ids: Ragged  # (windows, subwords)
    picks: Ragged  # (windows, picks): the first subword of each word, or of the window
    counts: Ints  # (texts,) how many windows each text has
    seconds: Ints  # (windows,) where token type 1 starts; the window's length if nowhere


@dataclass(frozen=True)
class Pack:
    ids: Ints  # (tokens,), or (tokens, features) from a Vocabulary
    types: Ints  # (tokens,)
    positions: Ints  # (tokens,) from 0 in each window
    bounds: Ints  # (windows + 1,) of the tokens
    picks: Ints  # (picks,) tokens whose output is read
    pick_bounds: Ints  # (windows + 1,) of the picks
    owners: Ints  # (windows,) the item whose loss each window is pooled into
    targets: NDArray[Any]  # (tokens,) for taggers; else (windows, ...), with a row for each item and then filler

    @classmethod
    def of(cls, windows: Windows, rows: Ints) -> "Pack":
        """A pack with no targets."""
        ids, picks = windows.ids.take(rows), windows.picks.take(rows)
        positions = ranges(np.zeros_like(rows), ids.lengths)
        types = (positions >= np.repeat(windows.seconds[rows], ids.lengths)).astype(np.int64)
        tokens = picks.values + np.repeat(ids.bounds[:-1], picks.lengths)
        return cls(ids.values, types, positions, ids.bounds, tokens, picks.bounds, np.arange(len(rows)), rows[:0])

    def rounded(self, multiple: int, by_token: bool) -> "Pack":
        """The same pack with a round number of tokens."""
        spare = -len(self.ids) % multiple
        return self.filled(len(self.ids) + spare, len(self.bounds), by_token) if spare else self

    def filled(self, tokens: int, windows: int, by_token: bool) -> "Pack":
        """The same pack at a fixed size. Spare tokens form one more window, and any further windows are empty."""
        filler = self.ids[0]  # a special token, so one that training has seen
        return Pack(
            ids=_lengthened(self.ids, tokens, filler),
            types=_lengthened(self.types, tokens, 0),
            positions=_lengthened(self.positions, tokens, 0),
            bounds=_lengthened(self.bounds, windows + 1, tokens),
            picks=_lengthened(self.picks, tokens if by_token else windows, tokens - 1),
            pick_bounds=_lengthened(self.pick_bounds, windows + 1, self.pick_bounds[-1]),
            owners=_lengthened(self.owners, windows, windows - 1),
            targets=_lengthened(self.targets, tokens if by_token else windows, IGNORED),
        )


def _lengthened(rows: NDArray[Any], length: int, value: Any) -> NDArray[Any]:
    return np.concatenate((rows, np.full((length - len(rows), *rows.shape[1:]), value, rows.dtype)))


@dataclass(frozen=True)
class Lessons:
    """Windows with their targets. An item is what a batch counts: a tagger's window, or the windows of a text."""

    windows: Windows
    items: Ints  # (items + 1,) bounds of the windows
    targets: NDArray[Any]  # (subwords,) of all windows if `by_token`; else (items, ...)
    by_token: bool

    @property
    def tokens(self) -> Ints:
        """(items,)"""
        return np.diff(self.windows.ids.bounds[self.items])

    @property
    def window_lengths(self) -> Ragged:
        """(items, windows)"""
        return Ragged(self.windows.ids.lengths, self.items)

    @property
    def terms(self) -> Ints:
        """(items,) how many terms each item adds to the loss."""
        return self.windows.picks.lengths if self.by_token else np.ones(len(self.items) - 1, np.int64)

    def pack(self, items: Ints) -> Pack:
        counts = self.items[items + 1] - self.items[items]
        rows = ranges(self.items[items], counts)
        pack = Pack.of(self.windows, rows)
        if self.by_token:
            targets = self.targets[ranges(self.windows.ids.bounds[rows], np.diff(pack.bounds))]
        else:
            targets = _lengthened(self.targets[items], len(rows), IGNORED)
        return replace(pack, owners=np.repeat(np.arange(len(items)), counts), targets=targets)


def within_budget(windows: Ragged, budget: int, is_packed: bool) -> list[Ints]:
    """The indices of the items, in order, in runs that take at most `budget` tokens or else one item.

    `windows` has the lengths of each item's windows. With padding, every window takes as much as the run's longest.
    """
    rows, tokens = windows.bounds, bounds_of(windows.values)[windows.bounds]
    longest = np.maximum.reduceat(windows.values, rows[:-1]) if len(windows.values) else windows.values
    runs, start = [], 0
    while start < len(longest):
        end = int(tokens.searchsorted(tokens[start] + budget, "right")) - 1
        if not is_packed:
            padded = (rows[start + 1 : end + 1] - rows[start]) * np.maximum.accumulate(longest[start:end])
            end = start + int(padded.searchsorted(budget, "right"))
        runs.append(np.arange(start, max(end, start + 1)))
        start = max(end, start + 1)
    return runs


def first_fit(lengths: Ints, width: int) -> Ints:
    """The first slot of each sequence. The longest are placed first, each in the first row with room."""
    used, starts = np.zeros(len(lengths), np.int64), np.empty_like(lengths)
    for sequence in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used <= width - lengths[sequence])
        starts[sequence] = row * width + used[row]
        used[row] += lengths[sequence]
    return starts
