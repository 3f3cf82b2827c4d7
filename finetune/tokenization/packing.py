"""Encoded text as batches whose sequences lie end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
IGNORE_INDEX = -100  # a target that adds nothing to the loss


def offsets_of(lengths: ArrayLike) -> Ints:
    """[2, 3] gives [0, 2, 5]."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def ranges(starts: NDArray[np.integer[Any]], lengths: NDArray[np.integer[Any]]) -> Ints:
    """Every range(start, start + length), one after another."""
    indices: Ints = np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
    return indices


class Ragged(NamedTuple):
    values: Ints  # (total, ...)
    offsets: Ints  # (rows + 1,)

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), offsets_of(list(map(len, rows))))

    @classmethod
    def repeated(cls, row: Sequence[int], times: int) -> "Ragged":
        return cls(np.tile(np.array(row, np.int64), times), np.arange(times + 1) * len(row))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Row i of the result is row i of every part, in turn."""
        offsets = np.sum([part.offsets for part in parts], axis=0)
        columns = max(part.values.shape[1:] for part in parts)  # a part that has none fills them all
        values, starts = np.empty((offsets[-1], *columns), np.int64), offsets[:-1]
        for part in parts:
            values.T[..., ranges(starts, part.lengths)] = part.values.T
            starts = starts + part.lengths
        return cls(values, offsets)

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def slices(self, starts: Ints, lengths: Ints) -> "Ragged":
        """New rows, cut from anywhere in the values."""
        return Ragged(self.values[ranges(starts, lengths)], offsets_of(lengths))

    def take(self, rows: Ints) -> "Ragged":
        return self.slices(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])


@dataclass(frozen=True)
class Windows:
    """Encoder inputs. The encoder's output is read at each window's picks."""

    input_ids: Ragged  # (windows, subwords)
    first_subwords: Ragged  # (windows, picks): the first subword of each word, or of the window
    counts: Ints  # (texts,) how many windows each text has
    second_segment_start: Ints  # (windows,) where token type 1 starts; the window's length if nowhere


@dataclass(frozen=True)
class PackedBatch:
    input_ids: Ints  # (tokens,), or (tokens, features) from a Vocabulary
    token_type_ids: Ints  # (tokens,)
    position_ids: Ints  # (tokens,) from 0 in each window
    cu_seqlens: Ints  # (windows + 1,) of the tokens
    first_subwords: Ints  # (picks,) tokens whose output is read
    word_offsets: Ints  # (windows + 1,) of the picks
    example_ids: Ints  # (windows,) the item whose loss each window is pooled into
    labels: NDArray[Any]  # (tokens,) for taggers; else (windows, ...), with a row for each item and then filler

    @classmethod
    def of(cls, windows: Windows, rows: Ints) -> "PackedBatch":
        """A pack with no targets."""
        ids, first_subwords = windows.input_ids.take(rows), windows.first_subwords.take(rows)
        positions = ranges(np.zeros_like(rows), ids.lengths)
        types = (positions >= np.repeat(windows.second_segment_start[rows], ids.lengths)).astype(np.int64)
        tokens = first_subwords.values + np.repeat(ids.offsets[:-1], first_subwords.lengths)
        return cls(
            ids.values, types, positions, ids.offsets, tokens, first_subwords.offsets, np.arange(len(rows)), rows[:0]
        )

    def rounded(self, multiple: int, per_token: bool) -> "PackedBatch":
        """The same pack with a round number of tokens."""
        spare = -len(self.input_ids) % multiple
        return self.filled(len(self.input_ids) + spare, len(self.cu_seqlens), per_token) if spare else self

    def filled(self, tokens: int, windows: int, per_token: bool) -> "PackedBatch":
        """The same pack at a fixed size. Spare tokens form one more window, and any further windows are empty."""
        filler = self.input_ids[0]  # a special token, so one that training has seen
        return PackedBatch(
            input_ids=_lengthened(self.input_ids, tokens, filler),
            token_type_ids=_lengthened(self.token_type_ids, tokens, 0),
            position_ids=_lengthened(self.position_ids, tokens, 0),
            cu_seqlens=_lengthened(self.cu_seqlens, windows + 1, tokens),
            first_subwords=_lengthened(self.first_subwords, tokens if per_token else windows, tokens - 1),
            word_offsets=_lengthened(self.word_offsets, windows + 1, self.word_offsets[-1]),
            example_ids=_lengthened(self.example_ids, windows, windows - 1),
            labels=_lengthened(self.labels, tokens if per_token else windows, IGNORE_INDEX),
        )


def _lengthened(rows: NDArray[Any], length: int, value: Any) -> NDArray[Any]:
    return np.concatenate((rows, np.full((length - len(rows), *rows.shape[1:]), value, rows.dtype)))


@dataclass(frozen=True)
class EncodedDataset:
    """Windows with their targets. An item is what a batch counts: a tagger's window, or the windows of a text."""

    windows: Windows
    items: Ints  # (items + 1,) bounds of the windows
    labels: NDArray[Any]  # (subwords,) of all windows if `by_token`; else (items, ...)
    per_token: bool

    @property
    def tokens(self) -> Ints:
        """(items,)"""
        return np.diff(self.windows.input_ids.offsets[self.items])

    @property
    def window_lengths(self) -> Ragged:
        """(items, windows)"""
        return Ragged(self.windows.input_ids.lengths, self.items)

    @property
    def terms(self) -> Ints:
        """(items,) how many terms each item adds to the loss."""
        return self.windows.first_subwords.lengths if self.per_token else np.ones(len(self.items) - 1, np.int64)

    def pack(self, items: Ints) -> PackedBatch:
        counts = self.items[items + 1] - self.items[items]
        rows = ranges(self.items[items], counts)
        pack = PackedBatch.of(self.windows, rows)
        if self.per_token:
            targets = self.labels[ranges(self.windows.input_ids.offsets[rows], np.diff(pack.cu_seqlens))]
        else:
            targets = _lengthened(self.labels[items], len(rows), IGNORE_INDEX)
        return replace(pack, example_ids=np.repeat(np.arange(len(items)), counts), labels=targets)


def within_budget(windows: Ragged, budget: int, is_packed: bool) -> list[Ints]:
    """The indices of the items, in order, in runs that take at most `budget` tokens or else one item.

    `windows` has the lengths of each item's windows. With padding, every window takes as much as the run's longest.
    """
    rows, tokens = windows.offsets, offsets_of(windows.values)[windows.offsets]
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
