"""Gold that leaves a choice of tags: unknown words, and files that mark only some types."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetune.crf.viterbi import continuations
from finetune.data.tag_schemes import OUTSIDE, Scheme, parse_tag
from finetune.data.types import Example, Span
from finetune.data.words import Bounds, word_range
from finetune.tokenization.packing import Booleans, Integers, Ints, offsets_of

# What a tag's role becomes if its span starts earlier, and if it ends later.
_EARLIER, _LATER = {"B": "I", "S": "E"}, {"E": "I", "S": "B"}


def unknown_words(examples: Sequence[Example], words: list[list[Bounds]]) -> Booleans:
    """(words,)"""
    firsts = offsets_of(list(map(len, words))).tolist()
    is_unknown = np.zeros(firsts[-1], bool)
    for example, own, offset in zip(examples, words, firsts, strict=False):
        for first, end in (word_range(Span(*characters, ""), own) for characters in example.unknown):
            is_unknown[offset + first : offset + end] = True
    return is_unknown


def candidate_tags(
    tags: Ints, names: Sequence[str], scheme: Scheme | None, examples: Sequence[Example], words: list[list[Bounds]]
) -> Booleans:
    """(words, tags): those that agree with the gold. `tags` (words,) has O wherever the gold marks nothing."""
    lengths, is_unknown = list(map(len, words)), unknown_words(examples, words)
    candidates = np.eye(len(names), dtype=bool)[tags]
    candidates[is_unknown] = True
    if scheme is None:
        return candidates
    parsed = list(map(parse_tag, names))

    @cache
    def unmarked(types: frozenset[str] | None) -> Booleans:
        return np.array([types is not None and label not in types for _, label in parsed])

    is_outside = tags == names.index(OUTSIDE)
    candidates |= is_outside[:, None] & np.repeat([unmarked(example.types) for example in examples], lengths, axis=0)

    # Offsets say where a span ends. Tags do not, so there it may go on among the unknown words beside it.
    text_ids = np.arange(len(examples)).repeat(lengths)
    has_offsets = np.repeat([example.tokens is None for example in examples], lengths)
    pairs = np.flatnonzero((text_ids[:-1] == text_ids[1:]) & (is_unknown[:-1] != is_unknown[1:]))
    closed = pairs[has_offsets[pairs] & is_unknown[pairs + 1]]
    candidates[closed + 1] &= ~continuations(names)[tags[closed]] | (tags[closed + 1, None] == np.arange(len(names)))
    for side, roles in ((1, _EARLIER), (0, _LATER)):
        edges = pairs[~has_offsets[pairs] & ~is_unknown[pairs + side]] + side
        others = np.array([parsed.index((roles.get(role, role), label)) for role, label in parsed])
        rows, columns = np.nonzero(candidates[edges])
        candidates[edges[rows], others[columns]] = True
    return candidates


def with_candidates(tags: Ints, candidates: Booleans) -> Integers:
    """(words, 1 + tags), as a head takes them: one path that agrees with the gold, and a flag for each candidate."""
    return np.hstack([tags[:, None], candidates], dtype=np.int16, casting="unsafe")


def renumbered(targets: NDArray[Any], numbers: Ints) -> NDArray[Any]:
    """Targets of any form, with each tag replaced by the one that `numbers` (tags,) gives it."""
    if targets.dtype.kind == "f":
        return np.asarray(targets @ np.eye(len(numbers), dtype=np.float32)[numbers])
    if targets.ndim == 1:
        return np.where(targets < 0, targets, numbers[targets.clip(0)])
    candidates = (targets[:, 1:] != 0) @ np.eye(len(numbers), dtype=bool)[numbers]
    candidates[targets[:, 1:].all(axis=1)] = True
    return with_candidates(renumbered(targets[:, 0], numbers).astype(np.int64), candidates)
