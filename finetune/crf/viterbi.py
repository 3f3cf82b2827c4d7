"""Transitions between tags, the constraints of tag schemes, and the best path through each of many sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from finetune.data.tag_schemes import parse_tag
from finetune.tokenization.packing import Booleans, Floats, Integers, ranges

_PAIRS_AT_ONCE = 1 << 16  # keeps the table of tag pairs in the processor's cache


@dataclass(frozen=True, eq=False)
class Transitions:
    """Additive scores. Minus infinity forbids."""

    start: Floats  # (tags,)
    transitions: Floats  # (from, to)
    end: Floats  # (tags,)

    def __add__(self, other: Transitions) -> Transitions:
        return Transitions(self.start + other.start, self.transitions + other.transitions, self.end + other.end)

    def __mul__(self, factor: float) -> Transitions:
        return Transitions(self.start * factor, self.transitions * factor, self.end * factor)

    @property
    def is_zero(self) -> bool:
        """Whether each word's tag is independent of its neighbours and its place."""
        return not (self.start.any() or self.transitions.any() or self.end.any())


def allowed_transitions(tags: Sequence[str], scheme: Literal["bio", "bioes"] | None) -> Transitions:
    """Zero where the scheme allows a tag, forbidden elsewhere. No scheme allows everything."""
    roles = [parse_tag(tag)[0] for tag in tags]
    needs_previous = np.array([scheme is not None and role in "IE" for role in roles])
    needs_next = np.array([scheme == "bioes" and role in "BI" for role in roles])
    clashes = (needs_next[:, None] | needs_previous) & ~continuations(tags)
    return Transitions(_forbid(needs_previous), _forbid(clashes), _forbid(needs_next))


def continuations(tags: Sequence[str]) -> Booleans:
    """(from, to): whether the second tag carries on the span of the first."""
    roles, labels = np.array([parse_tag(tag) for tag in tags]).T
    same_label: Booleans = labels[:, None] == labels
    return same_label & np.isin(roles, ["B", "I"])[:, None] & np.isin(roles, ["I", "E"])


def _forbid(where: Booleans) -> Floats:
    return np.where(where, -np.inf, 0).astype(np.float32)


def edges(lengths: Integers) -> tuple[Integers, Integers]:
    """The first and the last word of each sequence that has any."""
    lengths = lengths[lengths > 0]
    ends = lengths.cumsum()
    return ends - lengths, ends - 1


def lockstep(lengths: Integers) -> tuple[Integers, Integers, list[slice]]:
    """An order in which to walk all sequences at once, without padding.

    Gives each word's sequence and its position there, and the slice of them that each step takes. Longer sequences
    come first, so those that go on are always a prefix of those at the step before.
    """
    sizes = np.bincount(lengths)[:0:-1].cumsum()[::-1]
    sequences = np.argsort(-lengths, kind="stable")[ranges(np.zeros_like(sizes), sizes)]
    positions = np.arange(len(sizes)).repeat(sizes)
    return sequences, positions, [slice(*pair) for pair in pairwise([0, *sizes.cumsum().tolist()])]


def viterbi(emissions: Floats, lengths: Integers, chain: Transitions) -> Integers:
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


def _doubtful_words(
    emissions: Floats, path: Integers, firsts: Integers, lasts: Integers, chain: Transitions
) -> Integers:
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


def _best_scores(emissions: Floats, steps: list[slice], chain: Transitions) -> Floats:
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


def _trace_back(scores: Floats, steps: list[slice], chain: Transitions) -> Integers:
    """Finding the one link that is taken again costs less than remembering the best link into every tag."""
    into = np.vstack([chain.transitions.T, chain.end])  # the end of a sequence is one more tag to go to
    following = np.full(steps[0].stop, len(into) - 1)
    path = np.empty(len(scores), np.int64)
    for step in reversed(steps):
        going = following[: step.stop - step.start]
        path[step] = going[:] = (scores[step] + into[going]).argmax(axis=1)
    return path
