"""Choosing texts so that every other text is like one that was chosen."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from finetune.data.words import words_of
from finetune.decoding.chain import Floats

_LONGEST = 2_000  # characters of a text that are compared
_BLOCK = 500  # texts at a time


def word_vectors(texts: Sequence[str]) -> Any:
    """TF-IDF of words at unit length, as a sparse array: (texts, words)."""
    from scipy.sparse import csr_array

    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    heads = (text[:_LONGEST].casefold() for text in texts)
    bags = [Counter(numbers[word] for word in words_of(head)) for head in heads]
    rows = np.repeat(np.arange(len(bags)), list(map(len, bags)))
    words = np.array([word for bag in bags for word in bag], np.intp)
    weights = 1 + np.log([times for bag in bags for times in bag.values()])
    weights *= np.log((1 + len(bags)) / np.bincount(words)[words])
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights.astype(np.float32), (rows, words)), shape=(len(bags), len(numbers)))


def representatives(vectors: Any, weights: Floats, known: Any, wanted: int) -> list[int]:
    """Greedy facility location: each pick adds the most to the weighted sum of each text's likeness to its nearest.

    A text in a crowd stands for many and an outlier only for itself. Texts near a `known` one are spoken for already.
    """
    likeness = np.concatenate([_likeness(vectors[at : at + _BLOCK], vectors) for at in range(0, len(weights), _BLOCK)])
    covered = np.zeros(len(weights), np.float32)
    for at in range(0, known.shape[0], _BLOCK):
        covered = np.maximum(covered, _likeness(known[at : at + _BLOCK], vectors).max(axis=0))
    weights = weights.astype(np.float32)
    # A gain only ever shrinks, so one that is still the best when it is worked out again is the best of all.
    queue, picks = [(-np.inf, at) for at in range(len(weights))], list[int]()
    while queue and len(picks) < wanted:
        at = heapq.heappop(queue)[1]
        entry = -float(np.maximum(likeness[at] - covered, 0) @ weights), at
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            picks.append(at)
            covered = np.maximum(covered, likeness[at])
    return picks


def _likeness(some: Any, others: Any) -> Floats:
    """(some, others)"""
    cosines: Floats = (some @ others.T).toarray()
    return cosines**2
