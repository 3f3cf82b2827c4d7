"""Index arithmetic for sequences that lie end to end."""

from itertools import pairwise

import numpy as np

from finetune.decoding.chain import Integers
from finetune.encoding.ragged import ranges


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
