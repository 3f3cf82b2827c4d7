"""The best path of tags through each of many sequences."""

import numpy as np

from finetune.decoding.chain import Chain, Floats, Integers
from finetune.decoding.packing import edges, lockstep

_PAIRS_AT_ONCE = 1 << 16  # keeps the table of tag pairs in the processor's cache


def viterbi(emissions: Floats, lengths: Integers, chain: Chain) -> Integers:
    """The best tags (words,) for emissions (words, tags) of sequences that lie end to end."""
    path: Integers = emissions.argmax(axis=1)
    if chain.is_zero or not len(path):
        return path
    firsts, lasts = edges(np.asarray(lengths))
    doubtful = np.unique(lasts.searchsorted(_doubtful_words(emissions, path, firsts, lasts, chain)))
    if len(doubtful):
        sequences, positions, steps = lockstep((lasts - firsts + 1)[doubtful])
        words = firsts[doubtful][sequences] + positions
        path[words] = _trace_back(_best_scores(emissions[words], steps, chain), steps, chain)
    return path


def _doubtful_words(emissions: Floats, path: Integers, firsts: Integers, lasts: Integers, chain: Chain) -> Integers:
    """Words where another tag might win back, on the links to both sides, what it loses in emission.

    In a sequence without any, the path of best emissions is the best path, and no search is needed.
    """
    links = (chain.transitions.max() - chain.transitions)[path[:-1], path[1:]]
    before, after = np.append(np.float32(0), links), np.append(links, np.float32(0))
    before[firsts] = chain.start.max() - chain.start[path[firsts]]
    after[lasts] = chain.end.max() - chain.end[path[lasts]]
    chosen = np.arange(len(path)), path
    rivals = emissions > (emissions[chosen] - before - after)[:, None]
    rivals[chosen] = False
    return np.flatnonzero(rivals) // len(chain.start)


def _best_scores(emissions: Floats, steps: list[slice], chain: Chain) -> Floats:
    """(words, tags), in lockstep order: the score of the best path up to each word and tag."""
    scores = emissions.astype(np.float64)  # no sum of float32 values overflows here
    transitions = chain.transitions.astype(np.float64)[:, None, :]
    block = max(1, _PAIRS_AT_ONCE // transitions.size)
    previous = scores[steps[0]]
    previous += chain.start
    for step in steps[1:]:
        current = scores[step]
        for row in range(0, len(current), block):
            rows = slice(row, min(row + block, len(current)))
            current[rows] += np.add(previous[rows].T[:, :, None], transitions, order="C").max(axis=0)
        previous = current
    return scores


def _trace_back(scores: Floats, steps: list[slice], chain: Chain) -> Integers:
    """Finding the one link that is taken again costs less than remembering the best link into every tag."""
    into = np.vstack([chain.transitions.T, chain.end])  # the end of a sequence is one more tag to go to
    following = np.full(steps[0].stop, len(into) - 1)
    path = np.empty(len(scores), np.int64)
    for step in reversed(steps):
        going = following[: step.stop - step.start]
        path[step] = going[:] = (scores[step] + into[going]).argmax(axis=1)
    return path
