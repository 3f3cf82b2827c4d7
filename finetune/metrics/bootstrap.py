"""A figure on resamples of the examples, from a few bytes for each."""

from array import array
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from finetune.metrics.report import RESAMPLES, mean_f1, share

Statistic = Callable[[NDArray[np.intp]], float]  # a figure, from (examples,) how often each was drawn
Record = tuple[tuple[str, int, int, int], ...]  # for each label: how many are in the gold, found, and correct


class Records:
    """What each example adds to a figure's counts. Few differ, so each is kept once, and an example by its number."""

    def __init__(self) -> None:
        self._numbers: dict[Record, int] = {}
        self._examples = array("I")

    def add(self, records: Iterable[Record]) -> None:
        self._examples.extend(self._numbers.setdefault(record, len(self._numbers)) for record in records)

    def statistic(self, name: str) -> Statistic:
        from scipy.sparse import csr_array  # type: ignore[import-untyped, unused-ignore]

        cells = [(label, number, counts) for record, number in self._numbers.items() for label, *counts in record]
        labels = {label: place for place, label in enumerate(sorted({label for label, _, _ in cells}))}
        rows = [side * len(labels) + labels[label] for label, _, _ in cells for side in range(3)]
        columns = [number for _, number, _ in cells for _ in range(3)]
        values = [count for _, _, counts in cells for count in counts]
        # A sparse product also starts no BLAS threads to wait for busy cores.
        terms = csr_array((values, (rows, columns)), (3 * len(labels), len(self._numbers)), dtype=float)
        examples = np.array(self._examples, np.intp)
        return lambda times: _figure(name, terms @ np.bincount(examples, times))


def resample(statistic: Statistic, examples: int) -> tuple[float, ...]:
    """The figure on each resample. The draws depend only on the number of examples, so two models' figures pair up."""
    generator = np.random.default_rng(0)
    draws = (np.bincount(generator.integers(examples, size=examples), minlength=examples) for _ in range(RESAMPLES))
    return tuple(float(statistic(times)) for times in draws)


def _figure(name: str, counts: NDArray[np.float64]) -> float:
    """All but macro F1 count everything as of one label. An accuracy is the share of the gold that is correct."""
    if name in ("f1", "macro_f1"):
        return mean_f1(counts)
    gold, found, correct = counts.tolist()
    return share(correct, found if name == "precision" else gold)
