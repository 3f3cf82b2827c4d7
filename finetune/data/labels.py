"""The labels of a data set: their names, their counts, and one spelling for each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from finetune.config import DataConfig
from finetune.data.attributes import class_of, label_occurrences, label_set
from finetune.data.columns import (
    as_list,
    as_string,
)
from finetune.data.io import MAX_LABEL_CHARACTERS, MAX_LABELS, display_name, read_text
from finetune.data.store import map_examples, values_of
from finetune.data.types import (
    Example,
    Notes,
    excerpt,
    listing,
    machine_source,
)
from finetune.errors import UserError
from finetune.registry import TaskName

MAX_ONE_SHOT_CLASSES = 200


def label_names(config: DataConfig) -> dict[str, str]:
    """The `labels` setting, as a map from each number to its name."""
    return {str(number): name for number, (name, _) in enumerate(described_labels(config))}


def described_labels(config: DataConfig) -> list[tuple[str, str]]:
    """Each name, with any description that a file gives it: after a tab, or after a colon on every line."""
    names = list(config.labels)
    if len(names) == 1 and "," in names[0] and not Path(names[0][:200]).is_file():
        names = names[0].split(",")
    elif len(names) == 1:
        if not Path(names[0]).is_file():
            file = display_name(names[0])
            raise UserError(f"There is no file {file}. Give --labels a file of names, or names with commas.")
        content = read_text(names[0], config.encoding)
        names = [as_string(name) for name in as_list(content) or content.strip().splitlines()]
        parts = [name.partition("\t" if "\t" in content else ": ") for name in names]
        is_described = "\t" in content or all(description for _, _, description in parts)
        if is_described and len({name for name, _, _ in parts}) == len(parts):
            return [(name.strip(), description.strip()) for name, _, description in parts]
    return [(name.strip(), "") for name in names]


def count_labels(examples: Iterable[Example]) -> Counter[str]:
    """Classes, tags, or spans by type."""
    return Counter(chain.from_iterable(values_of(examples, label_occurrences)))


def count_classes(examples: Iterable[Example]) -> Counter[str]:
    return Counter(label for label in values_of(examples, class_of) if label is not None)


def count_types(examples: Sequence[Example]) -> Counter[str]:
    """Spans by type, without the classes beside them."""
    return count_labels(examples) - count_classes(examples)


def origin_note(examples: Sequence[Example]) -> str | None:
    """How many labels were not made by people, by source."""
    return describe_origins(count_origins(examples))


def count_origins(examples: Sequence[Example]) -> Counter[str | None]:
    """The labelled examples, by the rules or the model that labelled them. None counts people's."""
    pairs = zip(values_of(examples, machine_source), values_of(examples, label_set), strict=True)
    return Counter(source for source, labels in pairs if labels is not None)


def describe_origins(origins: Counter[str | None]) -> str | None:
    counts = Counter({source: count for source, count in origins.items() if source})
    if not counts:
        return None
    kinds = sorted({"rule-labelled" if source.startswith("rules:") else "model-labelled" for source in counts})
    sources = ", ".join(f"{source[:100]} {count:,}" for source, count in counts.most_common(8))
    more = ", ..." if len(counts) > 8 else ""
    return (
        f"{counts.total():,} of {origins.total():,} examples are {' or '.join(kinds)}"
        f" ({sources}{more}). A score on those measures agreement with their source."
    )


def unify_labels(
    examples: Sequence[Example], task: TaskName, known: Collection[str], notes: Notes
) -> Sequence[Example]:
    """Give each label one spelling: the known one, or else the commonest. Note which were not made by people."""
    if origins := origin_note(examples):
        notes.add(origins)
    counts = count_labels(examples)
    if task == "joint":  # an intent and a slot may have one name, each in a spelling of its own
        intents = count_classes(examples)
        changes = _respellings(counts - intents, examples, "ner", known, notes)
        class_changes = _respellings(intents, examples, "classification", known, notes)
    else:
        changes = class_changes = _respellings(counts, examples, task, known, notes)
    return map_examples(partial(_respelled, class_changes, changes), examples) if changes or class_changes else examples


def _respellings(
    counts: Counter[str], examples: Sequence[Example], task: TaskName, known: Collection[str], notes: Notes
) -> dict[str, str]:
    _refuse_if_not_labels(counts, examples, task, known)
    spellings = {normalize_label(label): label for label in sorted(known, reverse=True)}
    # In some sets of word tags, case tells tags apart.
    spell = spellings.get if task == "pos" else spellings.setdefault
    exact, changes = set(known), {}
    for label, _ in counts.most_common():
        spelling = label.strip() if label.strip() in exact else spell(normalize_label(label), label.strip())
        if label not in exact and spelling != label:
            changes[label] = spelling
    if changes:
        merged = listing([f"{old!r} as {new!r}" for old, new in changes.items()], max_items=5)
        notes.warn(f"Labels that differ only in case, surrounding space or a final .0 are one label: read {merged}.")
    return changes


def one_of_each(examples: Sequence[Example]) -> set[str]:
    """The classes of a small set with about one example of each, where they are names and not ids or texts."""
    labels = [(example.label or "").strip() for example in examples] if len(examples) <= MAX_ONE_SHOT_CLASSES else []
    are_names = all(re.fullmatch(r"[^\d\s]+( [^\d\s]+){0,4}", label) for label in labels)
    spellings = {normalize_label(label): label for label in labels}
    return set(spellings.values()) if are_names and len(spellings) > 0.9 * len(labels) else set()


def normalize_label(label: str) -> str:
    """What a label's spellings share. pandas saves 1 as 1.0 in a column with gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", label.strip().casefold()))


def _respelled(class_changes: dict[str, str], changes: dict[str, str], example: Example) -> Example:
    if example.label in class_changes:
        example = replace(example, label=class_changes[example.label])
    if example.label_names.isdisjoint(changes):
        return example
    spans = example.spans and {span._replace(label=changes.get(span.label, span.label)) for span in example.spans}
    return replace(
        example,
        spans=tuple(sorted(spans)) if spans else example.spans,
        labels=example.labels and tuple(dict.fromkeys(changes.get(label, label) for label in example.labels)),
        tags=example.tags and tuple(changes.get(tag, tag) for tag in example.tags),
    )


def _refuse_if_not_labels(
    counts: Counter[str], examples: Sequence[Example], task: TaskName, known: Collection[str]
) -> None:
    file, new = examples[0].file, counts.keys() - set(known)
    remedy = "Name the right column with --label-column"
    if task in ("classification", "multilabel") and counts.total() >= 20 and len(new) > 0.9 * counts.total():
        raise UserError(
            f"The label column of {file} has a new value on nearly every row ({len(counts):,} in {len(examples):,}"
            f" rows, such as {excerpt(min(new))}). {remedy}, or give --task regression for numbers on a scale."
        )
    if len(counts) > MAX_LABELS:
        raise UserError(f"{file} has {len(counts):,} labels, and the limit is {MAX_LABELS:,}. {remedy}.")
    if len(longest := max(counts, key=len, default="")) > MAX_LABEL_CHARACTERS:
        where = next(example.where for example in examples if longest in example.label_names)
        raise UserError(f"{where}: a label is longer than {MAX_LABEL_CHARACTERS:,} characters. {remedy}.")
