"""How far a figure would move on other examples like these."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetune.metrics.report import Interval

RESAMPLES = 1_000


class Tally(NamedTuple):
    """A figure as a function of sums over the examples, so that a resample costs one matrix product."""

    terms: Any  # (sums, examples): what each example adds to each sum; an array, or a sparse one
    figure: Callable[[NDArray[np.float64]], float]  # of (sums,)


def sparse_terms(rows: Sequence[Sequence[int]], sums: int) -> Any:
    """Terms from a list for each example of the sums that it adds 1 to."""
    from scipy.sparse import csc_array  # type: ignore[import-untyped, unused-ignore]

    places = np.array([place for row in rows for place in row], np.int64)
    return csc_array((np.ones(len(places)), places, np.cumsum([0, *map(len, rows)])), (sums, len(rows)))


def resample(tally: Tally) -> tuple[float, ...]:
    """The figure on each resample. The draws depend only on the number of examples, so two models' figures pair up."""
    from scipy.sparse import csr_array  # type: ignore[import-untyped, unused-ignore]

    terms = csr_array(tally.terms, dtype=float)  # a sparse product also starts no BLAS threads to wait for busy cores
    examples, generator = terms.shape[1], np.random.default_rng(0)
    weights = (np.bincount(generator.integers(examples, size=examples), minlength=examples) for _ in range(RESAMPLES))
    return tuple(float(tally.figure(terms @ times)) for times in weights)


def percentile_interval(name: str, resampled: ArrayLike) -> Interval:
    low, high = np.percentile(np.asarray(resampled, float), (2.5, 97.5)).tolist()
    return Interval(name, low, high)
