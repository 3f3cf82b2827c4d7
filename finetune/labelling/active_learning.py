"""Active learning: it takes the least certain texts, then keeps a diverse subset."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from finetune.data.dedup import distinct_indices, whole_text
from finetune.data.types import Example, Prediction
from finetune.data.words import words_of
from finetune.models.base import Model
from finetune.tokenization.packing import Floats

_MAX_CHARACTERS = 2_000  # characters of a text that are compared
_BATCH_SIZE = 500  # texts at a time
_SHORTLIST_FACTOR = 2  # candidates for each item wanted
MAX_COMPARED = 4_000  # texts that are compared with each other at a time


class Selection(NamedTuple):
    position: int  # in the pool, from 0
    suggestion: Prediction | None = None
    certainty: float | None = None


def select_examples(
    pool: Sequence[Example], count: int, model: Model | None, labelled: Sequence[Example] = (), seed: int = 0
) -> list[Selection]:
    """The most useful first. With no model, the most representative."""
    texts, known = list(map(whole_text, pool)), list(map(whole_text, labelled))
    if model is None:
        return [Selection(at) for at in select_indices(texts, None, known, count, seed)]
    selected, uncertainty = [], []
    for at, (prediction, certainty) in enumerate(model.with_certainty(pool)):
        uncertainty.append(_uncertainty(prediction, certainty))
        # A pool's probabilities would outweigh its texts many times.
        lean = replace(prediction, probabilities=None) if prediction.probabilities else prediction
        selected.append(Selection(at, lean, certainty))
    return [selected[at] for at in select_indices(texts, np.array(uncertainty), known, count, seed)]


def select_indices(
    texts: Sequence[str], uncertainty: Floats | None, labelled: Sequence[str], count: int, seed: int
) -> list[int]:
    """Positions in `texts`, the most useful first; fewer than `count` only if no others are new."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(texts))
    # Where the model is certain of every text, the small constant lets diversity decide.
    weights = np.ones(len(texts)) if uncertainty is None else uncertainty + 1e-6
    size = max(_SHORTLIST_FACTOR * count, MAX_COMPARED if uncertainty is None else 0)
    ranked = order[np.argsort(-weights[order], kind="stable")].tolist()
    shortlist = [ranked[place] for place in islice(distinct_indices((texts[at] for at in ranked), labelled), size)]
    known = [labelled[at] for at in rng.permutation(len(labelled))[:MAX_COMPARED].tolist()]
    chunks, selected = math.ceil(len(shortlist) / MAX_COMPARED), list[int]()
    for number in range(chunks):
        chunk = shortlist[number::chunks]
        others = known + [texts[at] for at in selected[-MAX_COMPARED:]]
        vectors = tfidf_vectors([texts[at] for at in chunk] + others)
        wanted = math.ceil((count - len(selected)) / (chunks - number))
        best = facility_location(vectors[: len(chunk)], weights[chunk], vectors[len(chunk) :], wanted)
        selected += (chunk[at] for at in best)
    return selected


def tfidf_vectors(texts: Sequence[str]) -> Any:
    """TF-IDF of words at unit length, as a sparse array: (texts, words)."""
    from scipy.sparse import csr_array

    vocabulary: dict[str, int] = {}
    heads = (text[:_MAX_CHARACTERS].casefold() for text in texts)
    bags = [Counter(vocabulary.setdefault(word, len(vocabulary)) for word in words_of(head)) for head in heads]
    rows = np.repeat(np.arange(len(bags)), list(map(len, bags)))
    words = np.array([word for bag in bags for word in bag], np.intp)
    weights = 1 + np.log([times for bag in bags for times in bag.values()])
    weights *= np.log((1 + len(bags)) / np.bincount(words)[words])
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights.astype(np.float32), (rows, words)), shape=(len(bags), len(vocabulary)))


def facility_location(vectors: Any, weights: Floats, known: Any, wanted: int) -> list[int]:
    """Greedy facility location: each step adds the most to the weighted similarity of texts to their nearest.

    A text in a crowd stands for many and an outlier only for itself. Texts near a `known` one are spoken for already.
    """
    starts = range(0, len(weights), _BATCH_SIZE)
    similarity = np.concatenate([_similarity(vectors[at : at + _BATCH_SIZE], vectors) for at in starts])
    covered = np.zeros(len(weights), np.float32)
    for at in range(0, known.shape[0], _BATCH_SIZE):
        covered = np.maximum(covered, _similarity(known[at : at + _BATCH_SIZE], vectors).max(axis=0))
    weights = weights.astype(np.float32)
    # A gain only ever shrinks, so one that is still the best when it is worked out again is the best of all.
    queue, selected = [(-np.inf, at) for at in range(len(weights))], list[int]()
    while queue and len(selected) < wanted:
        at = heapq.heappop(queue)[1]
        entry = -float(np.maximum(similarity[at] - covered, 0) @ weights), at
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            selected.append(at)
            covered = np.maximum(covered, similarity[at])
    return selected


def _similarity(some: Any, others: Any) -> Floats:
    """(some, others)"""
    cosines: Floats = (some @ others.T).toarray()
    return cosines**2


def _uncertainty(prediction: Prediction, certainty: float) -> float:
    """Among classes, a close runner-up marks a boundary, where a low top probability may mark only an odd text."""
    if prediction.label is None or prediction.spans is not None or len(prediction.probabilities or ()) < 2:
        return 1 - certainty
    second, first = sorted((prediction.probabilities or {}).values())[-2:]
    return 1 - (first - second)
