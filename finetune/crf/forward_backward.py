"""The probabilities of tags and of spans under a linear chain, by the forward-backward algorithm."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from threadpoolctl import ThreadpoolController

from finetune.crf.viterbi import Transitions, edges, lockstep, viterbi
from finetune.tokenization.packing import Booleans, Floats, Integers, ranges

# A sum of probabilities below this may have lost terms to underflow, and is taken again in logarithms.
_UNDERFLOW = 1e-25
# Beyond this, float32 would round away the small scores that are added to an emission.
_LARGE_EMISSION = 100


class ForwardBackward:
    """The distribution over paths, for emissions (words, tags) of sequences that lie end to end.

    It rests on messages (2, words, tags): alpha, the log weight of all that lies before a tag, and beta, of all that
    lies after it, each row up to a constant. A GPU can supply them.
    """

    def __init__(
        self, emissions: Floats, lengths: Integers, chain: Transitions, messages: Floats | None = None
    ) -> None:
        is_large = max(emissions.max(initial=0), -emissions.min(initial=0)) > _LARGE_EMISSION
        self._emissions: Floats = emissions.astype(np.float64) if is_large else emissions
        self._chain = chain
        self._firsts, self._lasts = edges(np.asarray(lengths))
        if messages is None:
            messages = forward_backward(self._emissions, self._firsts, self._lasts, chain)
        self._alpha: Floats = messages[0]
        self._beta: Floats = messages[1]

    @cached_property
    def marginals(self) -> Floats:
        """(words, tags): the probability of each tag at each word."""
        return _softmax(self._alpha + self._emissions + self._beta)

    def span_probabilities(self, path: Integers, starts: Integers, ends: Integers, continues: Booleans) -> Floats:
        """(spans,): the probability that words start..end carry the path's tags, and the next word ends the span."""
        if not len(starts):
            return np.zeros(0)
        starts, ends = np.asarray(starts), np.asarray(ends)
        words = ranges(starts, ends - starts)
        nexts = np.minimum(words + 1, len(path) - 1)
        closing = (ends - starts).cumsum() - 1
        # Given a word's tag, the next tag depends only on what lies ahead.
        following = _softmax(self._chain.transitions[path[words]] + self._emissions[nexts] + self._beta[nexts])
        factors = following[np.arange(len(words)), path[nexts]]
        stops = np.einsum("rt,rt->r", following[closing], ~continues[path[ends - 1]])
        factors[closing] = np.where(self._is_last[ends - 1], 1, stops)
        opening = _softmax(self._alpha[starts] + self._emissions[starts] + self._beta[starts])
        inside = np.multiply.reduceat(factors, closing + 1 - (ends - starts))
        probabilities: Floats = np.minimum(opening[np.arange(len(starts)), path[starts]] * inside, 1)
        return probabilities

    def log_likelihood(self, path: Integers) -> float:
        """Summed over the sequences. Taken tag by tag, each given the one before, so that nothing large cancels."""
        links = self._chain.transitions[np.roll(path, 1)]
        links[self._firsts] = self._chain.start
        scores = links + self._emissions + self._beta
        return float((scores[np.arange(len(path)), path] - _log_sum_exp(scores)).sum(dtype=np.float64))

    def expected_counts(self) -> Transitions:
        """How often each start, transition and end is taken, on average over all paths."""
        words = np.flatnonzero(~self._is_last)
        behind = self._alpha[words] + self._emissions[words]
        ahead = self._emissions[words + 1] + self._beta[words + 1]
        with _one_thread():
            transitions = _expected_links(behind, self._chain.transitions, ahead)
        return Transitions(
            self.marginals[self._firsts].sum(axis=0), transitions, self.marginals[self._lasts].sum(axis=0)
        )

    @cached_property
    def _is_last(self) -> Booleans:
        return np.bincount(self._lasts, minlength=len(self._emissions)) > 0


def forward_backward(emissions: Floats, firsts: Integers, lasts: Integers, chain: Transitions) -> Floats:
    """Alpha and beta. Going backward is going forward over mirrored sequences, so one loop does both."""
    messages = np.zeros((2, *emissions.shape), emissions.dtype)
    if chain.is_zero:
        return messages
    sequences, positions, steps = lockstep(lasts - firsts + 1)
    words = np.stack([firsts[sequences] + positions, lasts[sequences] - positions])
    links = np.stack([chain.transitions.T, chain.transitions]).astype(emissions.dtype)  # (2, to, from)
    links -= links.max()
    weights = np.exp(links)
    directions = np.arange(2)[:, None]
    # (2, tags, sequences): with the tags in the middle, NumPy reduces over few of them quickly.
    message = np.stack([chain.start, chain.end]).astype(emissions.dtype)[:, :, None].repeat(len(firsts), axis=2)
    with _one_thread(), np.errstate(divide="ignore", invalid="ignore"):
        for step, following in pairwise([*steps, slice(0, 0)]):
            messages[directions, words[:, step]] = message.mT
            going = following.stop - following.start
            scores = np.add(message[:, :, :going], emissions[words[:, step.start : step.start + going]].mT, order="C")
            scores -= scores.max(axis=1, keepdims=True)
            sums = weights @ np.exp(scores)
            message = np.log(sums)
            if sums.min(initial=1) < _UNDERFLOW:
                _redo_in_logs(message, sums, scores, links)
    return messages


def _redo_in_logs(message: Floats, sums: Floats, scores: Floats, links: Floats) -> None:
    """A tag that only unlikely tags lead to can still win by its own emission, so its message has to be exact."""
    underflows = np.argwhere(sums < _UNDERFLOW)
    for block in _blocks(len(underflows), links.shape[1]):
        direction, tag, sequence = underflows[block].T
        message[direction, tag, sequence] = _log_sum_exp(scores[direction, :, sequence] + links[direction, tag])


def _expected_links(behind: Floats, transitions: Floats, ahead: Floats) -> Floats:
    """(from, to): the sum over pairs of words of softmax(behind[from] + transitions[from, to] + ahead[to])."""
    left, right = _softmax(behind), _softmax(ahead)
    weights = np.exp(transitions.astype(left.dtype) - transitions.max())
    totals = np.einsum("wt,wt->w", left @ weights, right)
    underflows = np.flatnonzero(totals < _UNDERFLOW)
    totals[underflows] = np.inf
    counts: Floats = weights * (left.T @ (right / totals[:, None]))
    for block in _blocks(len(underflows), transitions.size):
        pairs = behind[underflows[block], :, None] + transitions + ahead[underflows[block], None, :]
        counts += _softmax(pairs.reshape(len(pairs), -1)).sum(axis=0).reshape(counts.shape)
    return counts


def _one_thread() -> AbstractContextManager[object]:
    """Once woken, NumPy's matrix threads spin for a tenth of a second, on cores that the encoder needs."""
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blocks(rows: int, width: int) -> list[slice]:
    """Slices of rows that hold about a million numbers each."""
    size = max(1, (1 << 20) // width)
    return [slice(row, row + size) for row in range(0, rows, size)]


def _row_max(scores: Floats) -> Floats:
    """(rows, 1): each row's maximum, but finite where a whole row is forbidden."""
    row_max: Floats = scores.max(axis=1, keepdims=True, initial=np.finfo(scores.dtype).min)
    return row_max


def _softmax(scores: Floats) -> Floats:
    """By rows. A row that is all forbidden gives zeros."""
    weights: Floats = scores - _row_max(scores)
    np.exp(weights, out=weights)
    weights /= np.maximum(np.einsum("wt->w", weights), 1)[:, None]
    return weights


def _log_sum_exp(scores: Floats) -> Floats:
    row_max = _row_max(scores)
    with np.errstate(divide="ignore"):
        sums: Floats = row_max[:, 0] + np.log(np.exp(scores - row_max).sum(axis=1))
    return sums


Decoder = Callable[[Floats, Integers, Transitions], tuple[Integers, ForwardBackward]]


def decode(emissions: Floats, lengths: Integers, chain: Transitions) -> tuple[Integers, ForwardBackward]:
    """The best tags (words,) for emissions (words, tags), and the distribution that scores them."""
    return viterbi(emissions, lengths, chain), ForwardBackward(emissions, lengths, chain)
