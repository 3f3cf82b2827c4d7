"""Active learning: it takes the least certain texts, then keeps a diverse subset."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from finetune.data.dedup import distinct, whole_text
from finetune.data.types import Example, Prediction
from finetune.data.words import words_of
from finetune.models.base import Model
from finetune.tokenization.packing import Floats

_LONGEST = 2_000  # characters of a text that are compared
_BLOCK = 500  # texts at a time
SHORTLIST = 2  # candidates for each item wanted
MOST_COMPARED = 4_000  # texts that are compared with each other at a time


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


def choose(texts: Sequence[str], doubts: Floats | None, labelled: Sequence[str], count: int, seed: int) -> list[int]:
    """Positions in `texts`, the most useful first; fewer than `count` only if no others are new."""
    draw = np.random.default_rng(seed)
    order = draw.permutation(len(texts))
    weights = np.ones(len(texts)) if doubts is None else doubts + 1e-6  # where nothing is in doubt, diversity decides
    size = max(SHORTLIST * count, MOST_COMPARED if doubts is None else 0)
    ranked = order[np.argsort(-weights[order], kind="stable")].tolist()
    shortlist = [ranked[place] for place in islice(distinct((texts[at] for at in ranked), labelled), size)]
    known = [labelled[at] for at in draw.permutation(len(labelled))[:MOST_COMPARED]]
    parts, picks = -(-len(shortlist) // MOST_COMPARED), list[int]()
    for number in range(parts):
        part = shortlist[number::parts]
        others = known + [texts[at] for at in picks[-MOST_COMPARED:]]
        vectors = word_vectors([texts[at] for at in part] + others)
        wanted = -(-(count - len(picks)) // (parts - number))
        picks += (part[at] for at in representatives(vectors[: len(part)], weights[part], vectors[len(part) :], wanted))
    return picks


class Pick(NamedTuple):
    position: int  # in the pool, from 0
    suggestion: Prediction | None = None
    certainty: float | None = None


def pick(
    pool: Sequence[Example], count: int, model: Model | None, labelled: Sequence[Example] = (), seed: int = 0
) -> list[Pick]:
    """The most useful first. With no model, the most representative."""
    texts, known = list(map(whole_text, pool)), list(map(whole_text, labelled))
    if model is None:
        return [Pick(at) for at in choose(texts, None, known, count, seed)]
    picks, doubts = [], []
    for at, (prediction, certainty) in enumerate(model.with_certainty(pool)):
        doubts.append(_doubt(prediction, certainty))
        # A pool's probabilities would outweigh its texts many times.
        lean = replace(prediction, probabilities=None) if prediction.probabilities else prediction
        picks.append(Pick(at, lean, certainty))
    return [picks[at] for at in choose(texts, np.array(doubts), known, count, seed)]


def _doubt(prediction: Prediction, certainty: float) -> float:
    """Among classes, a close runner-up marks a boundary, where a low top probability may mark only an odd text."""
    if prediction.label is None or len(prediction.probabilities or ()) < 2:
        return 1 - certainty
    second, first = sorted((prediction.probabilities or {}).values())[-2:]
    return 1 - (first - second)
