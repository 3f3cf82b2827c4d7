"""Python data: lists of texts, pairs, words, dicts or examples; DataFrames; data sets."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from finetune.data.cells import are_more_than_words
from finetune.data.formats import tables
from finetune.data.formats.exports import record_cells
from finetune.data.formats.word_rows import as_sentences
from finetune.data.rows import Context, Row, excerpt, listing, place
from finetune.data.types import Example
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.reading import TaskName

_NAME = "the data"
_GOLD_FIELDS: dict[str, TaskName] = {
    "label": "classification",
    "labels": "multilabel",
    "value": "regression",
    "spans": "ner",
    "tags": "pos",
}


def is_dataset(source: object) -> bool:
    return hasattr(source, "features") and hasattr(source, "with_format")


def _is_frame(source: object) -> bool:
    return hasattr(source, "itertuples") or hasattr(source, "iter_rows")


def is_collection(source: object) -> bool:
    """Whether a source is just its items."""
    is_more = isinstance(source, str | bytes | Mapping) or is_dataset(source) or _is_frame(source)
    return isinstance(source, Iterable) and not is_more


def saved_dataset(folder: Path) -> Any:
    """What `save_to_disk` wrote there, if it did."""
    if not any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return None
    from datasets import load_from_disk

    return load_from_disk(str(folder))


def task_of(example: Example) -> TaskName | None:
    return next((task for name, task in _GOLD_FIELDS.items() if getattr(example, name) is not None), None)


def object_rows(source: Any, context: Context) -> Iterator[Row]:
    if _is_frame(source):
        return as_sentences(tables.frame_rows(source), context)
    if isinstance(source, Mapping):
        if any(map(is_dataset, source.values())):
            splits = listing(list(map(str, source)))
            raise UserError(f"No split is named train, dev or test. Name one of {splits}, as NAME:SPLIT or by its key.")
        source = [source] if any(isinstance(v, str) for v in source.values()) else tables.records_of_columns(source)
    if not is_collection(source):
        raise UserError(f"Cannot read {excerpt(source)}. Give a path, a list of dicts, a DataFrame or a Dataset.")
    items = _texts_first(list(source), context) if context.needs_labels else source
    return item_rows(enumerate(items, 1), context)


def _texts_first(items: list[Any], context: Context) -> list[Any]:
    """Tuples are (text, label), unless the first items are plainly the labels."""
    are_tuples = all(isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], str) for item in items)
    if not items or not are_tuples or context.reading.names_a_column:
        return items
    firsts, seconds = ({str(item[side]) for item in items} for side in (0, 1))
    if are_more_than_words(firsts) or not are_more_than_words(seconds) or len(seconds) < len(firsts):
        return items
    if len(seconds) == len(firsts) and isinstance(items[0][0], str):
        context.notes.warn(f"The tuples are read as (text, label), so {excerpt(items[0][1])} is a label.")
        return items
    context.notes.add("The tuples are read as (label, text).")
    return [item[::-1] for item in items]


def item_rows(items: Iterable[tuple[int, object]], context: Context) -> Iterator[Row]:
    for number, item in items:
        if isinstance(item, Example):
            yield Row(as_record(item), item.file or _NAME, item.line or number)
        else:
            yield Row(record_cells(tables.plain(item), place(_NAME, number), context), _NAME, number)


def item_example(item: object, number: int, task: TaskName | None) -> Example:
    """A text, a tuple of two texts, or a list of words."""
    if isinstance(item, str):
        return Example(str(item), file=_NAME, line=number)
    if isinstance(item, Example):
        return item
    value = tables.plain(item)
    if value is None:  # a gap in a DataFrame's column
        return Example("", file=_NAME, line=number)
    if not isinstance(value, list) or not all(isinstance(piece, str) for piece in value):
        raise UserError(f"Input {number} is {excerpt(item)}. Give a text, a tuple of two texts, or a list of words.")
    if isinstance(item, tuple) and len(value) == 2 and task not in ("ner", "pos"):
        return Example(value[0], value[1], file=_NAME, line=number)
    return Example(" ".join(value), tokens=tuple(value), file=_NAME, line=number)
