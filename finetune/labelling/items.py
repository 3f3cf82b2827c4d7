"""The items of a file, labelled or not, each with an id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from finetune.data import sources
from finetune.data.cells import as_string, is_blank
from finetune.data.examples import ExampleMaker
from finetune.data.inference import infer_task
from finetune.data.labels import label_names
from finetune.data.layout import find_layout
from finetune.data.origins import PERSON, SOURCE, machine_source
from finetune.data.records import Columns, Example, Prediction, Span
from finetune.data.rows import Context
from finetune.data.writers import as_record
from finetune.messages import say
from finetune.reading import Reading, TaskName

ID, CERTAINTY = "id", "certainty"


class Item(NamedTuple):
    example: Example
    cells: Mapping[str, Any]  # as the file has them
    position: int  # from 1

    @property
    def id(self) -> Any:
        """Its own, or else its position."""
        return self.position if is_blank(own := self.cells.get(ID)) else own

    @property
    def key(self) -> str:
        """The id as a table shows it."""
        return (str(self.id) if isinstance(self.id, list | dict) else as_string(self.id)).strip()

    @property
    def is_settled(self) -> bool:
        """Whether a person gave its label, or looked at it and gave none."""
        if self.example.is_labelled:
            return machine_source(self.example) is None
        return self.cells.get(SOURCE) == PERSON

    def record(self) -> dict[str, Any]:
        record = as_record(self.example) | {ID: self.id}
        if "spans" in record and isinstance(self.cells.get("spans"), list) and not self.is_settled:
            record["spans"] = self.cells["spans"]  # with their scores
        return record


def read_items(source: object, reading: Reading, like: Columns | None = None) -> tuple[list[Item], TaskName | None]:
    """Every row, and the task where the settings or the labels tell it."""
    context = Context(reading, needs_labels=False, trained_on=None if reading.names_a_column else like)
    rows, names = sources.read_rows(source, None, context), label_names(reading)
    layout = find_layout(rows, context, names)
    task = reading.task or (infer_task(rows, layout, context) if layout.labels else None)
    maker = ExampleMaker(rows, layout, task or "classification", context, names)
    items = [Item(maker.make(row)[0], row.cells, position) for position, row in enumerate(rows, 1)]
    for note in context.notes.lines():
        say(note)
    return items, reading.task or (task if any(item.example.is_labelled for item in items) else None)


def answered(example: Example, prediction: Prediction) -> Example:
    """The example with a model's classes or spans in the place of its own."""
    spans = None if prediction.spans is None else tuple(sorted(Span(*span[:3]) for span in prediction.spans))
    return replace(example, label=prediction.label, labels=prediction.labels, spans=spans)
