"""The dev split that a run takes from its training data."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from finetune.console import log
from finetune.data.attributes import label_set
from finetune.data.split import (
    ExactDuplicates,
    Splitter,
    document_notes,
    document_sizes,
    is_enough,
    is_one_document,
    label_origins,
    numbered,
)
from finetune.data.store import Indices, subset, values_of
from finetune.data.types import Example


def split_off_dev(
    examples: Sequence[Example], seed: int, duplicates: type[ExactDuplicates] = ExactDuplicates
) -> tuple[Sequence[Example], list[Example]]:
    """Training and dev examples, with every label left to train on. It says what it did.

    Labels from rules or models are taken only where those from people are too few. The dev split is empty where it
    would be too small to choose anything by.
    """
    wanted = min(len(examples) // 10, max(500, len(examples) // 50), 5000)
    documents = len(document_sizes(examples))
    is_one, dev, chosen = is_one_document(examples), [], set[int]()
    is_plenty = wanted > 0 and is_enough(examples[:: len(examples) // wanted][:wanted])
    if wanted:
        splitter = Splitter(examples, [1 - wanted / len(examples), wanted / len(examples), 0], seed, duplicates)
        chosen = _draw(
            examples, splitter, splitter.by_default(examples), wanted, may_exceed=is_plenty and documents > 0
        )
        dev = _taken(examples, chosen)
    if dev:
        how = "in passages" if is_one else "documents whole" if documents else "duplicates together"
        log(f"No dev data was given, so {len(dev):,} examples are split off the training data, {how}.")
        if is_one:
            log("The data is one document, so the dev score holds for more of it, and flatters for other documents.")
        for note in document_notes(examples):
            log(note)
    elif documents > 1 and is_plenty:
        log(
            f"None of the {documents:,} documents can be spared for a dev split, and a part of one would flatter its "
            "score: training on everything, with a fixed schedule. For dev data, give --dev FILE."
        )
    else:
        log("A dev split would be too small to choose anything by: training on everything, with a fixed schedule.")
    return subset(examples, np.delete(np.arange(len(examples)), list(chosen))), dev


def _draw(examples: Sequence[Example], splitter: Splitter, groups: Indices, wanted: int, may_exceed: bool) -> set[int]:
    """From the groups that people labelled wholly, then partly, then not at all, until there are enough; or none."""
    sources = label_origins(examples, groups)
    label_sets, places = numbered(values_of(examples, label_set))
    remaining = Counter(chain.from_iterable(filter(None, values_of(examples, label_set))))
    chosen: set[int] = set()

    def take(group: list[int]) -> bool:
        held = Counter(name for index in group for name in label_sets[places[index]] or ())
        if can_be_spared := all(remaining[name] >= 3 * count for name, count in held.items()):
            chosen.update(group)
            remaining.subtract(held)
        return can_be_spared

    for source in np.unique(sources):
        too_long = []
        for group in splitter.queue(groups, np.flatnonzero(sources == source), wanted - len(chosen)):
            if len(chosen) + len(group) > wanted:
                too_long.append(group)
            elif take(group) and len(chosen) == wanted:
                break
        is_short = 2 * len(chosen) < wanted or not is_enough(_taken(examples, chosen))
        if may_exceed and is_short and len(chosen) < wanted:  # by one document, up to a quarter of the data
            for group in sorted(too_long, key=len):
                if 4 * (len(chosen) + len(group)) > len(examples) or take(group):
                    break
        if is_enough(_taken(examples, chosen)):
            return chosen
        if len(chosen) >= wanted:
            break
    return set()


def _taken(examples: Sequence[Example], indices: set[int]) -> list[Example]:
    return list(subset(examples, np.array(sorted(indices), np.intp)))
