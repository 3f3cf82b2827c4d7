"""An item's answer as one cell of a sheet, for each task that can be reviewed."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from finetune.data.cells import as_list, as_number, as_string
from finetune.data.labels import folded
from finetune.data.types import Example
from finetune.labelling.review.markup import mark, unmark
from finetune.reading import TaskName


class Speller:
    """Gives a label that a person typed its known spelling, and remembers those that it does not know."""

    def __init__(self, known: Iterable[str], offered: Iterable[str]) -> None:
        self.known = dict.fromkeys(known)
        self.new: dict[str, str] = {}  # by what its spellings share
        self._spellings = {form: label for label in reversed(self.known) for form in self._forms(label)}
        for label in offered:  # these came back with the answers, so a spreadsheet may have changed them too
            if self._spellings.keys().isdisjoint(self._forms(label)):
                self.known[label] = None
                self._spellings |= dict.fromkeys(self._forms(label), label)

    @staticmethod
    def _forms(label: str) -> list[str | float]:
        """A spreadsheet turns 007 into 7, and 0.5 into 0,5."""
        return [folded(label)] if (number := as_number(label)) is None else [folded(label), number]

    def __call__(self, label: str) -> str:
        if label in self.known:
            return label
        known = next((self._spellings[form] for form in self._forms(label) if form in self._spellings), None)
        return known or self.new.setdefault(folded(label), label.strip())


class Form(NamedTuple):
    column: str  # also the field of an Example
    write: Callable[[Example], str]
    read: Callable[[str, Example, Collection[str]], Any]  # a cell, its item and the known labels
    respell: Callable[[Any, Speller], Any]
    advice: str


def _write_labels(example: Example) -> str:
    labels = example.labels or ()
    return json.dumps(labels, ensure_ascii=False) if any(";" in label for label in labels) else "; ".join(labels)


def _read_labels(cell: str, example: Example, known: Collection[str]) -> tuple[str, ...]:
    if (listed := as_list(cell)) is not None:
        return tuple(map(as_string, listed))
    whole, parts = set(map(folded, known)), [cell]
    for separator in (";", r"[,|\n]"):
        parts = [piece for part in parts for piece in ([part] if folded(part) in whole else re.split(separator, part))]
    return tuple(part.strip() for part in parts if part.strip())


FORMS: dict[TaskName, Form] = {
    "classification": Form(
        "label",
        lambda example: example.label or "",
        lambda cell, example, known: cell.strip() or None,
        lambda label, spell: label and spell(label),
        "Correct the label, or leave it if it is right.",
    ),
    "multilabel": Form(
        "labels",
        _write_labels,
        _read_labels,
        lambda labels, spell: tuple(dict.fromkeys(map(spell, labels))),
        "List every label that applies, with semicolons between them.",
    ),
    "ner": Form(
        "spans",
        lambda example: mark(example.text, example.spans or ()),
        lambda cell, example, known: unmark(cell, example.text) if cell.strip() else (),
        lambda spans, spell: tuple(sorted({span._replace(label=spell(span.label)) for span in spans})),
        "Mark each span as [its words](LABEL), and leave the words as they are.",
    ),
}
