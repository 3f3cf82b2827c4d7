"""Which part each row goes to. Parts are numbered as in PARTS, and the rows of a group are never parted."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby, pairwise
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from finetune.data.dedup import Indices
from finetune.data.types import Example

Floats = NDArray[np.float64]

_TRAIN = 0
_QUANTILES = 10


def strata(examples: Sequence[Example]) -> Indices:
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


def stratified(groups: Indices, classes: Indices, shares: Sequence[float], seed: int) -> Indices:
    """Groups are dealt one by one to the part that is furthest behind its share of their class.

    Those that mix classes go first and then each class's own, large before small, so the last even out the first.
    """
    random = np.random.default_rng(seed)
    _, firsts, unit, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    own, second = classes[:, firsts]
    is_mixed = np.bincount(unit, classes[0] != own[unit]) > 0
    bulk = np.where(sizes > 1, sizes * random.uniform(1, 3, len(sizes)), 1)  # blurred, so that the seed has a say
    order = np.lexsort((random.random(len(sizes)), random.permutation(second.max() + 1)[second], -bulk))
    dealer, parts = _Dealer(np.bincount(classes[0]).tolist(), shares), np.zeros(len(sizes), np.intp)

    mixed, is_in_mixed = order[is_mixed[order]], is_mixed[unit]
    contents: dict[int, Counter[int]] = {one: Counter() for one in mixed.tolist()}
    for one, kind in zip(unit[is_in_mixed].tolist(), classes[0, is_in_mixed].tolist(), strict=True):
        contents[one][kind] += 1
    parts[mixed] = [dealer.deal_mixed(content) for content in contents.values()]

    pure = order[~is_mixed[order]]
    pure = pure[np.argsort(own[pure], kind="stable")]
    runs = groupby(zip(own[pure].tolist(), sizes[pure].tolist(), strict=True), itemgetter(0))
    parts[pure] = [part for kind, run in runs for part in dealer.deal_class(kind, [size for _, size in run])]

    for part in (2, 1):  # a few large groups may all have gone to training
        spare = order[parts[order] == _TRAIN]
        if shares[part] and part not in parts and len(spare) > 1:
            parts[spare[-1]] = part
    return parts[unit]


class _Dealer:
    def __init__(self, totals: list[int], shares: Sequence[float]) -> None:
        self._totals, self._shares = totals, shares
        self._open = [part for part, share in enumerate(shares) if share]
        self._owed = [[0.0] * len(shares) for _ in totals]  # rows, by class and part
        self._carried = np.zeros(len(shares))  # what rounding has left owed by the classes so far
        self._trained: set[int] = set()

    def deal_mixed(self, content: Counter[int]) -> int:
        wants = [0.0] * len(self._shares)
        for kind, size in content.items():
            for part in self._open:
                self._owed[kind][part] += self._shares[part] * size
                wants[part] += self._owed[kind][part] * size / self._totals[kind]
        part = max(self._open, key=wants.__getitem__) if self._trained.issuperset(content) else _TRAIN
        self._trained.update(content)
        for kind, size in content.items():
            self._owed[kind][part] -= size
        return part

    def deal_class(self, kind: int, sizes: list[int]) -> list[int]:
        most = max(sizes[-1], self._totals[kind] / 100)  # one class is not skewed to make up for another
        lent = self._carried.clip(-most, most)
        owed, parts = (lent + self._owed[kind]).tolist(), list[int]()
        for size in sizes:
            for part in self._open:
                owed[part] += self._shares[part] * size
            parts.append(max(self._open, key=owed.__getitem__) if parts or kind in self._trained else _TRAIN)
            owed[parts[-1]] -= size
        self._carried += owed - lent
        return parts


def earliest(groups: Indices, times: Floats) -> Floats:
    """For each row, the earliest time in its group, or -inf where there is none."""
    starts = np.full(len(times), np.nan)
    np.fmin.at(starts, groups, times)
    return np.where(np.isnan(starts), -np.inf, starts)[groups]


def by_time(times: Floats, shares: Sequence[float]) -> Indices:
    """The latest rows are test and those before them dev. Each cut is at the nearest change of time."""
    _, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    before = np.r_[0, counts.cumsum()]  # how many rows precede each moment
    cuts = [len(counts)]
    for part in (2, 1):
        wanted = before[cuts[0]] - shares[part] * len(times)
        room = sum(map(bool, shares[:part]))  # each earlier part needs a moment
        choices = np.abs(before[room : cuts[0]] - wanted)
        cuts.insert(0, room + int(choices.argmin()) if shares[part] and len(choices) else cuts[0])
    return np.repeat(np.arange(len(shares)), [end - start for start, end in pairwise([0, *cuts])])[moment]
