"""Setting a part of the training data aside as dev data."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from finetune.data.origins import machine_source
from finetune.data.types import Example

SMALLEST_DEV = 100  # answers; with fewer, chance decides which weights look best


def split_off_dev(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and dev examples: stratified, with duplicates together and every label left to train on.

    Labels from rules or models are taken only where those from people are too few. The dev part is empty where it
    would be too small to choose anything by.
    """
    wanted = min(len(examples) // 10, max(500, len(examples) // 50), 5000)
    remaining = Counter(name for example in examples for name in example.label_names)
    chosen: set[int] = set()
    for groups in _by_trust(_shuffled_groups(examples, seed), examples):
        chosen |= _drawn(groups, examples, wanted - len(chosen), remaining)
        if _is_enough(dev := [examples[index] for index in sorted(chosen)]):
            return [example for index, example in enumerate(examples) if index not in chosen], dev
    return list(examples), []


def _shuffled_groups(examples: Sequence[Example], seed: int) -> list[list[int]]:
    """Duplicates, in order of their labels and otherwise at random."""
    groups: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        groups[tuple("".join(text.casefold().split()) for text in (example.text, example.pair or ""))].append(index)
    shuffled = random.Random(seed).sample(list(groups.values()), len(groups))
    return sorted(shuffled, key=lambda group: sorted(examples[group[0]].label_names))


def _by_trust(groups: list[list[int]], examples: Sequence[Example]) -> list[list[list[int]]]:
    """The groups that people labelled wholly, in part, and not at all."""
    tiers: list[list[list[int]]] = [[], [], []]
    for group in groups:
        made = [machine_source(examples[index]) for index in group]
        tiers[any(made) + all(made)].append(group)
    return tiers


def _drawn(groups: list[list[int]], examples: Sequence[Example], wanted: int, remaining: Counter[str]) -> set[int]:
    """Groups at even steps. Their labels are taken off those `remaining` to train on."""
    chosen: set[int] = set()
    seen, total = 0, sum(map(len, groups))
    for group in groups:
        seen += len(group)
        held = Counter(name for index in group for name in examples[index].label_names)
        is_due = len(chosen) + len(group) <= wanted * seen / total
        if is_due and all(remaining[name] >= 3 * count for name, count in held.items()):
            chosen.update(group)
            remaining.subtract(held)
    return chosen


def _is_enough(dev: list[Example]) -> bool:
    spans, words = sum(len(example.spans or ()) for example in dev), sum(len(example.tags or ()) for example in dev)
    return max(len(dev), spans, words // 10) >= SMALLEST_DEV
