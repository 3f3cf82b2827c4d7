"""The probabilities of tags and of runs under a chain, by the forward-backward algorithm."""

from functools import cached_property

import numpy as np

from finetune.decoding.chain import Booleans, Chain, Floats, Integers
from finetune.decoding.chain import continuations as continuations
from finetune.decoding.packing import edges, lockstep, ranges

# A sum of probabilities below this may have lost terms to underflow, and is taken again in logarithms.
_FAINT = 1e-25
# Beyond this, float32 would round away the small scores that are added to an emission.
_LARGE_EMISSION = 100


class Posterior:
    """The distribution over paths, for emissions (words, tags) of sequences that lie end to end."""

    def __init__(self, emissions: Floats, lengths: Integers, chain: Chain) -> None:
        is_large = max(emissions.max(initial=0), -emissions.min(initial=0)) > _LARGE_EMISSION
        self._emissions = emissions.astype(np.float64 if is_large else np.float32, copy=False)
        self._chain = chain
        self._firsts, self._lasts = edges(np.asarray(lengths))
        # (words, tags), each row up to a constant: the log weight of all that lies before a tag, and after it.
        (self._before, self._after), self._shift = _sweep(self._emissions, self._firsts, self._lasts, chain)

    @cached_property
    def marginals(self) -> Floats:
        """(words, tags): the probability of each tag at each word."""
        return _softmax(self._before + self._emissions + self._after)

    def run_probabilities(self, path: Integers, starts: Integers, ends: Integers, continues: Booleans) -> Floats:
        """(runs,): the probability that words start..end carry the path's tags, and the next word ends the run."""
        if not len(starts):
            return np.zeros(0)
        starts, ends = np.asarray(starts), np.asarray(ends)
        words = ranges(starts, ends - starts)
        nexts = np.minimum(words + 1, len(path) - 1)
        closing = (ends - starts).cumsum() - 1
        # Given a word's tag, the next tag depends only on what lies ahead.
        following = _softmax(self._chain.transitions[path[words]] + self._emissions[nexts] + self._after[nexts])
        factors = following[np.arange(len(words)), path[nexts]]
        stops = np.einsum("rt,rt->r", following[closing], ~continues[path[ends - 1]])
        factors[closing] = np.where(self._is_last[ends - 1], 1, stops)
        opening = _softmax(self._before[starts] + self._emissions[starts] + self._after[starts])
        inside = np.multiply.reduceat(factors, closing + 1 - (ends - starts))
        probabilities: Floats = np.minimum(opening[np.arange(len(starts)), path[starts]] * inside, 1)
        return probabilities

    def log_partition(self) -> float:
        """The log of the summed weights of all paths, added over the sequences."""
        closing = self._before[self._lasts] + self._emissions[self._lasts] + self._chain.end
        return self._shift + float(_log_sum_exp(closing).sum(dtype=np.float64))

    def expected_counts(self) -> Chain:
        """How often each start, transition and end is taken on average: the log partition's gradient."""
        words = np.flatnonzero(~self._is_last)
        behind = self._before[words] + self._emissions[words]
        ahead = self._emissions[words + 1] + self._after[words + 1]
        transitions = _expected_links(behind, self._chain.transitions, ahead)
        return Chain(self.marginals[self._firsts].sum(axis=0), transitions, self.marginals[self._lasts].sum(axis=0))

    @cached_property
    def _is_last(self) -> Booleans:
        return np.bincount(self._lasts, minlength=len(self._emissions)) > 0


def _sweep(emissions: Floats, firsts: Integers, lasts: Integers, chain: Chain) -> tuple[Floats, float]:
    """Messages (2, words, tags) from the left and from the right, and the sum of what the former were lowered by.

    Going backward is going forward over mirrored sequences, so one loop does both.
    """
    messages = np.zeros((2, *emissions.shape), emissions.dtype)
    sequences, positions, steps = lockstep(lasts - firsts + 1)
    if not steps:
        return messages, 0
    words = np.stack([firsts[sequences] + positions, lasts[sequences] - positions])
    links = np.stack([chain.transitions.T, chain.transitions]).astype(emissions.dtype)  # (2, to, from)
    top = links.max()
    links -= top
    weights = np.exp(links)
    directions = np.arange(2)[:, None]
    shifts = np.zeros((2, 1, len(emissions)), emissions.dtype)
    # (2, tags, sequences): with the tags in the middle, NumPy reduces over few of them quickly.
    message = np.stack([chain.start, chain.end]).astype(emissions.dtype)[:, :, None].repeat(len(firsts), axis=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        for step, following in zip(steps, [*steps[1:], slice(0, 0)], strict=True):
            messages[directions, words[:, step]] = message.mT
            going = following.stop - following.start
            scores = np.add(message[:, :, :going], emissions[words[:, step.start : step.start + going]].mT, order="C")
            scores -= scores.max(axis=1, keepdims=True, out=shifts[:, :, following])
            sums = weights @ np.exp(scores)
            message = np.log(sums)
            if sums.min(initial=1) < _FAINT:
                _redo_faint(message, sums, scores, links)
    return messages, float(shifts[0].sum(dtype=np.float64)) + float(top) * (len(emissions) - len(firsts))


def _redo_faint(message: Floats, sums: Floats, scores: Floats, links: Floats) -> None:
    """A tag that only unlikely tags lead to can still win by its own emission, so its message has to be exact."""
    faint = np.argwhere(sums < _FAINT)
    for block in _blocks(len(faint), links.shape[1]):
        direction, tag, sequence = faint[block].T
        message[direction, tag, sequence] = _log_sum_exp(scores[direction, :, sequence] + links[direction, tag])


def _expected_links(behind: Floats, transitions: Floats, ahead: Floats) -> Floats:
    """(from, to): the sum over pairs of words of softmax(behind[from] + transitions[from, to] + ahead[to])."""
    left, right = _softmax(behind), _softmax(ahead)
    weights = np.exp(transitions.astype(left.dtype) - transitions.max())
    totals = np.einsum("wt,wt->w", left @ weights, right)
    faint = np.flatnonzero(totals < _FAINT)
    totals[faint] = np.inf
    counts: Floats = weights * (left.T @ (right / totals[:, None]))
    for block in _blocks(len(faint), transitions.size):
        pairs = behind[faint[block], :, None] + transitions + ahead[faint[block], None, :]
        counts += _softmax(pairs.reshape(len(pairs), -1)).sum(axis=0).reshape(counts.shape)
    return counts


def _blocks(rows: int, width: int) -> list[slice]:
    """Slices of rows that hold about a million numbers each."""
    size = max(1, (1 << 20) // width)
    return [slice(row, row + size) for row in range(0, rows, size)]


def _peaks(scores: Floats) -> Floats:
    """(rows, 1): each row's maximum, but finite where a whole row is forbidden."""
    peaks: Floats = scores.max(axis=1, keepdims=True, initial=np.finfo(scores.dtype).min)
    return peaks


def _softmax(scores: Floats) -> Floats:
    """By rows. A row that is all forbidden gives zeros."""
    weights: Floats = scores - _peaks(scores)
    np.exp(weights, out=weights)
    weights /= np.maximum(np.einsum("wt->w", weights), 1)[:, None]
    return weights


def _log_sum_exp(scores: Floats) -> Floats:
    peaks = _peaks(scores)
    with np.errstate(divide="ignore"):
        sums: Floats = peaks[:, 0] + np.log(np.exp(scores - peaks).sum(axis=1))
    return sums
