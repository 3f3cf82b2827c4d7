"""The next items to label: a shortlist of the doubtful, without duplicates, and of those the most varied."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from finetune.data.dedup import distinct
from finetune.decoding.chain import Floats
from finetune.labelling.active_learning import representatives, word_vectors

SHORTLIST = 2  # candidates for each item wanted
MOST_COMPARED = 4_000  # texts that are compared with each other at a time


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
