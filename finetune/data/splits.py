"""Setting a part of the training data aside as dev data."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from finetune.data.records import Example

SMALLEST_DEV = 100  # answers; with fewer, chance decides which weights look best


def split_off_dev(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and dev examples: stratified, with duplicates together and every label left to train on.

    The dev part is empty where it would be too small to choose anything by.
    """
    groups: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        groups[tuple("".join(text.casefold().split()) for text in (example.text, example.pair or ""))].append(index)
    shuffled = random.Random(seed).sample(list(groups.values()), len(groups))
    shuffled.sort(key=lambda group: sorted(examples[group[0]].label_names))

    wanted = min(len(examples) // 10, max(500, len(examples) // 50), 5000)
    remaining = Counter(name for example in examples for name in example.label_names)
    chosen: set[int] = set()
    seen = 0
    for group in shuffled:
        seen += len(group)
        held = Counter(name for index in group for name in examples[index].label_names)
        is_due = len(chosen) + len(group) <= wanted * seen / len(examples)
        if is_due and all(remaining[name] >= 3 * count for name, count in held.items()):
            chosen.update(group)
            remaining.subtract(held)

    dev = [examples[index] for index in sorted(chosen)]
    spans, words = sum(len(example.spans or ()) for example in dev), sum(len(example.tags or ()) for example in dev)
    if max(len(dev), spans, words // 10) < SMALLEST_DEV:
        return list(examples), []
    return [example for index, example in enumerate(examples) if index not in chosen], dev
