"""Rows of different lengths, stored end to end, so that no step needs a Python loop over them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]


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
