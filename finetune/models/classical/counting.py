"""Rows of names to a sparse matrix."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from finetune.encoding.ragged import Ints

Matrix = Any  # a csr_array, or for dense vectors an ndarray


class Vocabulary:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._ids = {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def ids(self, names: Iterable[str]) -> Ints:
        """-1 for a name that is unknown."""
        return np.array([self._ids.get(name, -1) for name in names], np.int64)


class Counts(NamedTuple):
    matrix: Matrix  # (rows, names)
    names: list[str]

    @classmethod
    def of(cls, rows: Iterable[Iterable[str]]) -> "Counts":
        ids: defaultdict[str, int] = defaultdict(count().__next__)
        columns, bounds = array("i"), array("i", [0])
        for row in rows:
            columns.extend(map(ids.__getitem__, row))
            bounds.append(len(columns))
        matrix = csr_array((np.ones(len(columns), np.float32), columns, bounds), (len(bounds) - 1, len(ids)))
        matrix.sum_duplicates()
        return cls(matrix, list(ids))

    @property
    def document_frequencies(self) -> Ints:
        """(names,) how many rows have each name."""
        return np.bincount(self.matrix.indices, minlength=len(self.names))

    def within(self, vocabulary: Vocabulary) -> Matrix:
        """(rows, vocabulary). Other names are dropped."""
        ids = vocabulary.ids(self.names)
        known = np.flatnonzero(ids >= 0)
        kept = self.matrix[:, known]
        moved = csr_array(
            (kept.data, ids[known].astype(np.int32)[kept.indices], kept.indptr), (kept.shape[0], len(vocabulary))
        )
        moved.sort_indices()  # so that a row's sum is rounded alike in any batch
        return moved


def counts_by_tag(rows: Sequence[Iterable[str]], tags: Ints, size: int) -> tuple[Vocabulary, Matrix]:
    """The rows' names, and (names, tags) how often each comes with each tag."""
    counts = Counts.of(rows)
    by_tag = csr_array((np.ones(len(tags), np.float32), (np.arange(len(tags)), tags)), (len(tags), size))
    vocabulary = Vocabulary(sorted(counts.names))  # in the order in which they were met, they would spell the text out
    return vocabulary, (counts.within(vocabulary).T @ by_tag).toarray()
