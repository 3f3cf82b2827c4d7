"""The folds of cross-validation, made by the splitter that makes a dev split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from finetune.data.dedup import duplicates_for
from finetune.data.split import ExactDuplicates, Splitter, is_enough, label_origins
from finetune.data.store import Indices
from finetune.data.types import Example

NO_FOLD = -1  # an example that every fold trains on, and none holds out
MIN_PER_CLASS, MIN_EXAMPLES = 3, 20


def assign_folds(
    examples: Sequence[Example], count: int, seed: int, duplicates: type[ExactDuplicates] = ExactDuplicates
) -> Indices:
    """Each example's fold, from 0. A fold trains on all the examples that it does not hold.

    Documents and duplicates stay whole, so there are fewer than `count` folds where there are fewer groups. No fold is
    empty, and each trains on every label that has two examples. A group has NO_FOLD where training cannot spare it,
    and where rules or models labelled it and the labels from people are enough. So there may be no fold at all.
    """
    folds = np.full(len(examples), NO_FOLD)
    if not examples:
        return folds
    splitter = Splitter(examples, [1 - 1 / count, 1 / count, 0], seed, duplicates)
    groups = splitter.by_default(examples)
    holders = _holders(examples, groups)
    only_holders = [own[0] for own in holders.values() if len(own) == 1]
    # Without a group that is most of the data, a model would say little about the one trained on everything.
    can_be_spared = ~np.isin(groups, only_holders) & (3 * np.bincount(groups)[groups] <= 2 * len(examples))
    origins = label_origins(examples, groups)
    for origin in np.unique(origins):
        among = np.flatnonzero(can_be_spared & (origins <= origin))
        if is_enough([examples[index] for index in among.tolist()]):
            break
    if len(among):
        folds[among] = splitter.folds(groups, among, count)
        folds = _with_labels_spread(folds, groups, holders)
        is_held = folds != NO_FOLD
        folds[is_held] = np.unique(folds[is_held], return_inverse=True)[1]
    return folds


def can_hold_out(examples: Sequence[Example]) -> bool:
    """Whether a fold would still train on enough to say something of a model that was trained on all."""
    if examples and examples[0].label is not None:
        return median(Counter(example.label for example in examples).values()) >= MIN_PER_CLASS
    return len(examples) >= MIN_EXAMPLES


def trained_share(examples: Sequence[Example], count: int) -> float:
    """Of a held-out example's class, the share that its model is trained on. It lacks at least that example."""
    sizes = Counter(example.label for example in examples).values()
    return 1 - 1 / max(2, min(count, median(sizes)))


def scored_folds(examples: Sequence[Example], count: int, seed: int) -> Indices:
    """`assign_folds`, less the only example of a label. So the model of every fold has all the labels."""
    folds = assign_folds(examples, count, seed, duplicates_for(examples))
    counts = Counter(label for example in examples for label in example.label_names)
    folds[[any(counts[label] == 1 for label in example.label_names) for example in examples]] = NO_FOLD
    folds[folds != NO_FOLD] = np.unique(folds[folds != NO_FOLD], return_inverse=True)[1]
    return folds


def _holders(examples: Sequence[Example], groups: Indices) -> dict[str, list[int]]:
    """The groups that have each label of two examples or more."""
    found = defaultdict(list)
    for example, group in zip(examples, groups.tolist(), strict=True):
        for label in example.label_names:
            found[label].append(group)
    return {label: sorted(set(found[label])) for label in sorted(found) if len(found[label]) > 1}


def _with_labels_spread(folds: Indices, groups: Indices, holders: dict[str, list[int]]) -> Indices:
    """Strata know only an example's rarest label, so another may lie all in one fold. One of its groups then moves."""
    fold_of, sizes = folds.tolist(), np.bincount(groups).tolist()
    rows = Counter(fold for fold in fold_of if fold != NO_FOLD)
    spread = {label: Counter(fold_of[group] for group in own) for label, own in holders.items()}
    labels_of = defaultdict(list)
    for label, own in holders.items():
        for group in own:
            labels_of[group].append(label)

    for label, own in holders.items():
        if len(spread[label]) > 1 or (old := fold_of[own[0]]) == NO_FOLD:
            continue
        group = min(own, key=sizes.__getitem__)
        others = (spread[name] - Counter([old]) for name in labels_of[group])
        barred = {fold for rest in others if len(rest) == 1 for fold in rest}  # it would gather a label there
        fold_of[group] = new = min((fold for fold in rows if fold not in barred), key=rows.__getitem__, default=NO_FOLD)
        for name in labels_of[group]:
            spread[name] = spread[name] - Counter([old]) + Counter([new])
        rows[old] -= sizes[group]
        if new != NO_FOLD:
            rows[new] += sizes[group]
    return np.array(fold_of)[groups]
