"""The names of labels: given by number, spelled in several ways, or too many to be labels at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from finetune.data.cells import as_list, as_string
from finetune.data.io import display_name, read_text
from finetune.data.limits import MAX_LABEL_CHARACTERS, MAX_LABELS
from finetune.data.origins import origin_note
from finetune.data.rows import Notes, excerpt, listing
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.reading import Reading, TaskName


def label_names(reading: Reading) -> dict[str, str]:
    """The `labels` setting, as a map from each number to its name."""
    names = list(reading.labels)
    if len(names) == 1 and "," in names[0] and not Path(names[0][:200]).is_file():
        names = names[0].split(",")
    elif len(names) == 1:
        if not Path(names[0]).is_file():
            file = display_name(names[0])
            raise UserError(f"There is no file {file}. Give --labels a file of names, or names with commas.")
        content = read_text(names[0], reading.encoding)
        names = [as_string(name) for name in as_list(content) or content.strip().splitlines()]
    return {str(number): name.strip() for number, name in enumerate(names)}


def _occurrences(example: Example) -> Sequence[str]:
    if example.label is not None:
        return (example.label,)
    return example.labels or example.tags or [span.label for span in example.spans or ()]


def count_labels(examples: Iterable[Example]) -> Counter[str]:
    """Classes, tags, or spans by type."""
    return Counter(chain.from_iterable(map(_occurrences, examples)))


def settle_labels(examples: list[Example], task: TaskName, known: Collection[str], notes: Notes) -> list[Example]:
    """Give each label one spelling: the known one, or else the commonest. Say which were not made by people."""
    if origins := origin_note(examples):
        notes.add(origins)
    counts = count_labels(examples)
    _refuse_if_not_labels(counts, examples, task, known)
    spellings = {folded(label): label for label in sorted(known, reverse=True)}
    # In some sets of word tags, case tells tags apart.
    spell = spellings.get if task == "pos" else spellings.setdefault
    exact, changes = set(known), {}
    for label, _ in counts.most_common():
        spelling = label.strip() if label.strip() in exact else spell(folded(label), label.strip())
        if label not in exact and spelling != label:
            changes[label] = spelling
    if not changes:
        return examples
    merged = listing([f"{old!r} as {new!r}" for old, new in changes.items()], most=5)
    notes.warn(f"Labels that differ only in case, surrounding space or a final .0 are one label: read {merged}.")
    return [e if e.label_names.isdisjoint(changes) else _respelled(e, changes) for e in examples]


def folded(label: str) -> str:
    """What a label's spellings share. pandas saves 1 as 1.0 in a column with gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", label.strip().casefold()))


def _respelled(example: Example, changes: dict[str, str]) -> Example:
    labels = tuple(changes.get(label, label) for label in _occurrences(example))
    if example.spans:
        spans = {span._replace(label=label) for span, label in zip(example.spans, labels, strict=True)}
        return replace(example, spans=tuple(sorted(spans)))
    if example.labels:
        return replace(example, labels=tuple(dict.fromkeys(labels)))
    return replace(example, tags=labels) if example.tags else replace(example, label=labels[0])


def _refuse_if_not_labels(
    counts: Counter[str], examples: list[Example], task: TaskName, known: Collection[str]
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
