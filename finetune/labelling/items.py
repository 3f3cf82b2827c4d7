"""The items of a file, labelled or not, each with an id."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.columns import LABELS, NO_LABELS, as_list, as_string, is_blank, plain_name
from finetune.data.load import Reader, read_rows
from finetune.data.types import PERSON, SOURCE, Columns, Example, Prediction, ReadContext, Row, Span, machine_source
from finetune.data.words import tags_from_spans, token_bounds
from finetune.data.write import as_record
from finetune.registry import TaskName

ID, CERTAINTY = "id", "certainty"
LOG = "review_log"  # the column that keeps a person's notes, and the answers that were replaced
_SCORE_COLUMNS = (CERTAINTY, "score", "top_k")  # how sure a machine was of its label
_LABEL_COLUMNS = ("label", "labels", "spans", "tags")


class Item(NamedTuple):
    example: Example
    cells: Mapping[str, Any]  # as the file has them
    position: int  # from 1
    id: Any

    @property
    def key(self) -> str:
        """The id as a table shows it."""
        return _key(self.id)

    @property
    def is_verified(self) -> bool:
        """Whether a person gave its label, or looked at it and gave none."""
        if self.example.is_labelled:
            return machine_source(self.example) is None
        return self.cells.get(SOURCE) == PERSON

    def record(self) -> dict[str, Any]:
        record = as_record(self.example) | {ID: self.id}
        if "spans" in record and isinstance(self.cells.get("spans"), list) and not self.is_verified:
            record["spans"] = self.cells["spans"]  # with their scores
        return record

    def without_suggestion(self) -> tuple[Example, dict[str, Any]]:
        """The example less a machine's label, which must not pass for gold, and the cells of that label."""
        if self.is_verified or not self.example.is_labelled:
            return self.example, {}
        names = [*(name for name in _LABEL_COLUMNS if getattr(self.example, name) is not None), SOURCE, *_SCORE_COLUMNS]
        was = {name: cell for name, cell in self.record().items() if name in names}
        extra = {name: cell for name, cell in (self.example.extra or {}).items() if name not in was}
        return replace(self.example, label=None, labels=None, spans=None, tags=None, unknown=(), extra=extra), was


def with_log_entry(record: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    entries = as_list(record.get(LOG)) or []
    return record | {LOG: [*entries, entry]} if entry and entry not in entries else record


def read_items(source: object, config: DataConfig, like: Columns | None = None) -> tuple[list[Item], TaskName | None]:
    """Every row, and the task where the settings or the labels tell it."""
    context = ReadContext(config, needs_labels=False, trained_on=like and like.unless_named(config))
    rows = read_rows(source, None, context)
    reader = Reader(rows, context)
    schema, task = reader.schema, reader.task(context)
    parsed = reader.parse(rows, reader.parsers(task or "classification"))
    taken = LABELS if config.label_column == NO_LABELS else ()
    items = [
        Item(_without_clashes(example, taken), row.cells, position, id)
        for position, ((example, _), row, id) in enumerate(zip(parsed, rows, _ids(rows), strict=True), 1)
    ]
    if config.label_column is None and any(plain_name(name) not in _LABEL_COLUMNS for name in schema.labels):
        log(f"Column {', '.join(schema.labels)} is taken for labels. If it is not, give --label-column {NO_LABELS}.")
    for note in context.notes.lines():
        log(note)
    return items, config.task or (task if any(item.example.is_labelled for item in items) else None)


def with_prediction(example: Example, prediction: Prediction) -> Example:
    """The example with a model's classes or spans in the place of its own."""
    spans = None if prediction.spans is None else tuple(sorted(Span(*span[:3]) for span in prediction.spans))
    return replace(example, label=prediction.label, labels=prediction.labels, spans=spans, unknown=())


def _ids(rows: Sequence[Row]) -> Iterator[Any]:
    """Each row's own, or else its position, marked if another row has that for its id."""
    column = ID if ID in rows[0].cells else next((name for name in rows[0].cells if plain_name(name) == ID), ID)
    own = [row.cells.get(column) for row in rows]
    taken = {_key(id) for id in own if not is_blank(id)}
    for position, id in enumerate(own, 1):
        if is_blank(id):
            id = f"row {position}" if str(position) in taken else position
        yield id


def _key(id: Any) -> str:
    return (str(id) if isinstance(id, list | dict) else as_string(id)).strip()


def _without_clashes(example: Example, taken: Collection[str]) -> Example:
    """Without other columns that a later step would misread: they get a prefix, or go if they only repeat the spans."""
    if not example.extra:
        return example
    score_columns = () if example.is_labelled and machine_source(example) else _SCORE_COLUMNS
    extra: dict[str, Any] = {}
    for name, cell in example.extra.items():
        if name in score_columns or (taken and plain_name(name) in taken):
            while name in example.extra:
                name = f"input_{name}"
        if name != "tags" or not _repeats_spans(as_list(cell), example):
            extra[name] = cell
    return replace(example, extra=extra)


def _repeats_spans(tags: list[Any] | None, example: Example) -> bool:
    if not tags or example.spans is None or len(tags) != len(example.tokens or ()):
        return False
    return tags == tags_from_spans(example.spans, token_bounds(example.tokens or ()))
