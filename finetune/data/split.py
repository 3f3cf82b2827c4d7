"""The one splitter: which examples stay together, and which split each goes to.

A group is named by the position of its first item.
"""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import regex
from numpy.typing import NDArray

from finetune.data.attributes import (
    NO_HASH,
    class_of,
    document_hash,
    file_of,
    label_set,
    normalized_hash,
    text_hash,
    value_of,
)
from finetune.data.columns import plain_name
from finetune.data.store import Indices, hashes_of, values_of
from finetune.data.types import Example, machine_source

Mask = NDArray[np.bool_]
TRAIN, _DEV = 0, 1
_QUANTILES = 10
_PASSAGES = 20  # in a held-out split, where a document has to be cut
_MIN_FILES = 10  # fewer are more often batches or sources than documents
_MIN_TEXTS = 10  # that show how often the texts of a class usually recur
MAX_SMALL_GROUP = 5  # so few items are neither a chain nor a stock phrase
MAX_CANDIDATES = 250_000  # examples that a dev split is drawn from
MIN_DEV_SIZE = 100  # answers; with fewer, chance decides which weights look best


class ExactDuplicates:
    """Texts that differ only in case, spacing and punctuation."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples, self._hashes = examples, hashes_of(examples, normalized_hash)
        self.exact = hash_groups(self._hashes)

    def groups(self, classes: Indices | None = None, share: float = 0.1) -> tuple[Indices, int]:
        """Each text's group, and how many texts are in chains that had to be cut."""
        return self.exact, 0


class Splitter:
    """Duplicates stay together, but a text too common to hold out is shared out, as it is in the data to come."""

    def __init__(
        self, examples: Sequence[Example], shares: Sequence[float], seed: int, duplicates: type[ExactDuplicates] | None
    ) -> None:
        self._shares, self._seed, self._everyone = shares, seed, np.arange(len(examples))
        share = min(filter(None, shares))
        self._held_out = share * len(examples)
        self._classes = _strata(examples)
        found = duplicates(examples) if duplicates else None
        self.exact = found.exact if found else self._everyone
        groups, self.cut_count = found.groups(self._classes[0], share) if found else (self._everyone, 0)
        self.is_common = too_common(self.exact, self._held_out, self._classes[0])[self.exact]
        self.duplicates = np.where(self.is_common, self._everyone, groups)
        # A stratum of its own, so that each split gets its share of a common text by design and not by luck.
        self._classes[1] = np.where(self.is_common, self._classes[1].max() + 1 + self.exact, self._classes[1])

    def by_default(self, examples: Sequence[Example]) -> Indices:
        """The groups of a run, which keeps documents whole unless there is only one."""
        hashes = hashes_of(examples, document_hash)
        if not hashes.any():
            return self.duplicates
        documents = hash_groups(hashes)
        return self.by_passage(documents) if is_one_document(examples) else self.by_document(documents)

    def by_document(self, documents: Indices) -> Indices:
        """Groups of whole documents. A sentence that two share does not join them, or news would be one chain."""
        return self._joined(documents, [self._in_copies(documents)])

    def by_passage(self, documents: Indices) -> Indices:
        """Groups of neighbours, for documents too long to keep whole. They share fewer names than sentences do."""
        order, length = np.argsort(documents, kind="stable"), max(1, int(self._held_out / _PASSAGES))
        place = self._everyone - np.searchsorted(documents[order], documents[order])
        passages = np.empty_like(order)
        passages[order] = order[self._everyone - place % length]
        return self.by_group(passages)

    def by_group(self, tied: Indices) -> Indices:
        """Groups that are tied, and joined by their duplicates wherever that makes no chain."""
        return self._joined(tied, [np.ones(len(tied), bool), self._in_copies(tied)])

    def split(self, groups: Indices) -> Indices:
        """Each example's split."""
        return _stratified_split(groups, self._classes, self._shares, self._seed)

    def folds(self, groups: Indices, among: Indices, count: int) -> Indices:
        """The folds of some examples, from 0."""
        return _stratified_split(groups[among], self._classes[:, among], [0, *[1 / count] * count], self._seed) - 1

    def queue(self, groups: Indices, among: Indices, wanted: int) -> Iterator[list[int]]:
        """The groups of some examples: first a stratified sample of about `wanted` examples, and then the others."""
        if len(among) > MAX_CANDIDATES:  # a few thousand are wanted, and each candidate costs a step of Python
            chances = np.random.default_rng(self._seed).random(len(groups), np.float32)[groups[among]]
            among = among[chances <= np.partition(chances, MAX_CANDIDATES)[MAX_CANDIDATES]]
        share = min(1, wanted / len(among))
        is_drawn = _stratified_split(groups[among], self._classes[:, among], [1 - share, share, 0], self._seed) == _DEV
        turns = np.random.default_rng(self._seed).permutation(len(groups))[groups[among]] + len(groups) * ~is_drawn
        order = np.argsort(turns, kind="stable")
        pairs = zip(turns[order].tolist(), among[order].tolist(), strict=True)
        return ([index for _, index in group] for _, group in groupby(pairs, key=lambda pair: pair[0]))

    def _in_copies(self, tied: Indices) -> Mask:
        """Whether an example's group is mostly made of duplicates, as a second version of a document is."""
        is_repeated = np.bincount(self.duplicates)[self.duplicates] > 1
        return (2 * np.bincount(tied, is_repeated) > np.bincount(tied))[tied]

    def _joined(self, tied: Indices, attempts: list[Mask]) -> Indices:
        """An attempt says which examples join their first duplicate. A chain falls back on the next, then on none."""
        is_linked = attempts[0]
        groups = merge_groups(tied, self._everyone[is_linked], self.duplicates[is_linked])
        for allowed in [*attempts[1:], np.zeros(len(tied), bool)]:
            sizes, parts = np.bincount(groups)[groups], np.bincount(groups, tied == self._everyone)[groups]
            in_chain = sizes > np.where(parts > MAX_SMALL_GROUP, self._held_out, self._shares[TRAIN] * len(tied))
            if not in_chain.any():
                break
            is_linked = is_linked & (allowed | ~in_chain)
            groups = merge_groups(tied, self._everyone[is_linked], self.duplicates[is_linked])
        return groups


def document_sizes(examples: Sequence[Example]) -> Indices:
    hashes = hashes_of(examples, document_hash)
    return np.unique(hashes[hashes != NO_HASH], return_counts=True)[1]


def is_one_document(examples: Sequence[Example]) -> bool:
    """Whether most examples are of one document, and the others of none."""
    sizes = document_sizes(examples)
    return len(sizes) == 1 and 2 * int(sizes[0]) > len(examples)


def document_notes(examples: Sequence[Example]) -> list[str]:
    """Advice for rows that were split as unrelated, though they seem to be of documents."""
    if len(document_sizes(examples)):
        return []
    advice = "give --document-column {}, or a score on parts of the same documents flatters."
    for column in examples[0].extra or ():
        if regex.fullmatch(r"(doc|document)_?(id|idx|no|nr|number|name)", plain_name(column)):
            names = {str(example.extra.get(column)) for example in examples if example.extra}
            if 1 < len(names) <= len(examples) / 2:
                return [f"If rows with the same {column} are one document, {advice.format(shlex.quote(column))}"]
    is_tagged = examples[0].spans is not None or examples[0].tags is not None
    if is_tagged and _MIN_FILES <= (files := len(set(values_of(examples, file_of)))) <= len(examples) / 2:
        return [f"If each of the {files:,} files is a document, {advice.format('file')}"]
    return []


def label_origins(examples: Sequence[Example], groups: Indices) -> Indices:
    """For each example, whether people labelled its group wholly (0), partly (1) or not at all (2)."""
    by_machine = np.bincount(groups, np.fromiter(map(bool, values_of(examples, machine_source)), bool))[groups]
    origins: Indices = (by_machine > 0).astype(np.intp) + (by_machine == np.bincount(groups)[groups])
    return origins


def is_enough(dev: Sequence[Example]) -> bool:
    spans, words = sum(len(example.spans or ()) for example in dev), sum(len(example.tags or ()) for example in dev)
    return max(len(dev), spans, words // 10) >= MIN_DEV_SIZE


def ties(names: Iterable[str | None]) -> Indices:
    """The groups of items that have the same name. One with no name is by itself."""
    return hash_groups(np.fromiter((NO_HASH if name is None else text_hash(f"#{name}") for name in names), np.uint64))


def hash_groups(hashes: NDArray[np.uint64]) -> Indices:
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return np.where(hashes == NO_HASH, np.arange(len(hashes)), firsts[inverse])


def numbered[T](values: Iterable[T]) -> tuple[list[T], Indices]:
    """The distinct values, and the place of each value among them."""
    numbers: dict[T, int] = {}
    places = np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.intp)
    return list(numbers), places


def merge_groups(groups: Indices, first: Indices, second: Indices) -> Indices:
    """The groups, each named by its lowest item, once every item of `first` is linked to its like in `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = [np.concatenate(end, dtype=np.int32) for end in ((np.arange(len(groups)), first), (groups, second))]
    links = coo_array((np.ones(len(ends[0]), bool), tuple(ends)), shape=(len(groups), len(groups)))
    components = connected_components(links, directed=False)[1]
    lowest: Indices = np.unique(components, return_index=True)[1][components]
    return lowest


def too_common(groups: Indices, held_out: float, classes: Indices, min_share: float = 0) -> Mask:
    """For each group, whether it would fill half of a held-out split, or `min_share` of it and ten usual groups.

    The usual size counts because every text may be there several times, as with a row for each rater. So may every
    text of one class, where that was oversampled.
    """
    sizes = np.bincount(groups, minlength=len(groups))
    usual, firsts = np.zeros(len(groups)), np.flatnonzero(sizes)
    firsts = firsts[np.lexsort((sizes[firsts], classes[firsts]))]
    _, starts, counts = np.unique(classes[firsts], return_index=True, return_counts=True)
    medians = np.where(counts >= _MIN_TEXTS, sizes[firsts[starts + counts // 2]], np.median(sizes[firsts]))
    usual[firsts] = medians.repeat(counts)
    stands_out = (sizes >= 10 * usual) & (sizes > min_share * held_out)
    is_common: Mask = stands_out | (sizes > max(MAX_SMALL_GROUP, held_out / 2))
    return is_common


def _strata(examples: Sequence[Example]) -> Indices:
    """Each row's rarest and next rarest label, or its quantile, as numbers from the rarest up: [2, rows]."""
    values = np.fromiter(values_of(examples, value_of), float)  # None becomes NaN
    known = ~np.isnan(values)
    if known.any():
        edges = np.quantile(values[known], np.linspace(0, 1, _QUANTILES + 1)[1:-1])
        return np.stack([np.where(known, np.searchsorted(edges, values), _QUANTILES), np.zeros(len(values), np.intp)])
    pairs = zip(values_of(examples, class_of), values_of(examples, label_set), strict=True)
    distinct, places = numbered(pairs)
    labels = [(label,) if label else names for label, names in distinct]
    counts: Counter[str] = Counter()
    for names, times in zip(labels, np.bincount(places).tolist(), strict=True):
        counts.update(dict.fromkeys(names or (), times))
    ranks = {label: rank for rank, label in enumerate(sorted(counts, key=lambda label: (counts[label], label)))}
    none, unlabelled = len(ranks), len(ranks) + 1
    rarest = [
        [unlabelled] * 2 if names is None else sorted([*map(ranks.__getitem__, names), none, none])[:2]
        for names in labels
    ]
    return np.array(rarest, np.intp).reshape(-1, 2).T[:, places]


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

    for split in range(len(shares) - 1, TRAIN, -1):  # a few large groups may all have gone elsewhere
        spare = order[splits[order] == (TRAIN if shares[TRAIN] else np.bincount(splits).argmax())]
        if shares[split] and split not in splits and len(spare) > 1:
            splits[spare[-1]] = split
    return splits[unit]


class _Allocator:
    def __init__(self, totals: list[int], shares: Sequence[float]) -> None:
        self._totals, self._shares = totals, shares
        self._open = [split for split, share in enumerate(shares) if share]
        self._owed = [[0.0] * len(shares) for _ in totals]  # rows, by class and split
        self._carried = np.zeros(len(shares))  # what rounding has left owed by the classes so far
        self._mixed = [0] * len(shares)  # the rows of mixed groups, which settle a tie
        self._trained = set() if shares[TRAIN] else set(range(len(totals)))  # the classes that training need not get

    def assign_mixed(self, content: Counter[int]) -> int:
        wants = [0.0] * len(self._shares)
        for class_id, size in content.items():
            for split in self._open:
                self._owed[class_id][split] += self._shares[split] * size
                wants[split] += self._owed[class_id][split] * size / self._totals[class_id]
        neediest = max(self._open, key=lambda split: (wants[split], -self._mixed[split]))
        split = neediest if self._trained.issuperset(content) else TRAIN
        self._mixed[split] += content.total()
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
            splits.append(max(self._open, key=owed.__getitem__) if splits or class_id in self._trained else TRAIN)
            owed[splits[-1]] -= size
        self._carried += owed - lent
        return splits
