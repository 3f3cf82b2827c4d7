"""Python data: lists of texts, pairs, words, dicts or examples; DataFrames; data sets, also from the hub."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from finetune.config import DataConfig
from finetune.data.columns import are_more_than_words
from finetune.data.formats import tables
from finetune.data.formats.exports import ordinary_rows
from finetune.data.formats.jsonl import record_cells
from finetune.data.types import Example, ReadContext, Row, excerpt, listing, place
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.registry import SEQUENCE_TASKS, TaskName

_NAME = "the data"
_GOLD_FIELDS: dict[str, TaskName] = {
    "label": "classification",
    "labels": "multilabel",
    "value": "regression",
    "spans": "ner",
    "tags": "pos",
}
_FILE_SUFFIX = r"\.(csv|tsv|txt|jsonl?|ndjson|conll(up?)?|cupt|spacy|bio|iob2?|parquet|xlsx?|gz|ya?ml)$"


def is_dataset(source: object) -> bool:
    return hasattr(source, "features") and hasattr(source, "with_format")


def is_frame(source: object) -> bool:
    return hasattr(source, "itertuples") or hasattr(source, "iter_rows")


def is_collection(source: object) -> bool:
    """Whether a source is just its items."""
    is_more = isinstance(source, str | bytes | Mapping) or is_dataset(source) or is_frame(source)
    return isinstance(source, Iterable) and not is_more


def task_of(example: Example) -> TaskName | None:
    if example.label is not None and example.spans is not None:
        return "joint"
    return next((task for name, task in _GOLD_FIELDS.items() if getattr(example, name) is not None), None)


def object_rows(source: Any, context: ReadContext) -> Iterator[Row]:
    if is_frame(source):
        return ordinary_rows(tables.as_sentences(tables.frame_rows(source), context), context)
    if isinstance(source, Mapping):
        if any(map(is_dataset, source.values())):
            splits = listing(list(map(str, source)))
            raise UserError(f"No split is named train, dev or test. Name one of {splits}, as NAME:SPLIT or by its key.")
        source = [source] if any(isinstance(v, str) for v in source.values()) else tables.records_of_columns(source)
    if not is_collection(source):
        raise UserError(f"Cannot read {excerpt(source)}. Give a path, a list of dicts, a DataFrame or a Dataset.")
    items = _texts_first(list(source), context) if context.needs_labels else source
    return item_rows(enumerate(items, 1), context)


def _texts_first(items: list[Any], context: ReadContext) -> list[Any]:
    """Tuples are (text, label), unless the first items are plainly the labels."""
    are_tuples = all(isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], str) for item in items)
    if not items or not are_tuples or context.config.names_a_column:
        return items
    firsts, seconds = ({str(item[side]) for item in items} for side in (0, 1))
    if are_more_than_words(firsts) or not are_more_than_words(seconds) or len(seconds) < len(firsts):
        return items
    if len(seconds) == len(firsts) and isinstance(items[0][0], str):
        context.notes.warn(f"The tuples are read as (text, label), so {excerpt(items[0][1])} is a label.")
        return items
    context.notes.add("The tuples are read as (label, text).")
    return [item[::-1] for item in items]


def item_rows(items: Iterable[tuple[int, object]], context: ReadContext) -> Iterator[Row]:
    return ordinary_rows(_record_rows(items, context), context)


def _record_rows(items: Iterable[tuple[int, object]], context: ReadContext) -> Iterator[Row]:
    for number, item in items:
        if isinstance(item, Example):
            yield Row(as_record(item), item.file or _NAME, item.line or number, item.document)
        else:
            yield Row(record_cells(tables.to_plain(item), place(_NAME, number), context), _NAME, number)


def item_example(item: object, number: int, task: TaskName | None) -> Example:
    """A text, a tuple of two texts, or a list of words."""
    if isinstance(item, str):
        return Example(str(item), file=_NAME, line=number)
    if isinstance(item, Example):
        return item
    value = tables.to_plain(item)
    if value is None:  # a gap in a DataFrame's column
        return Example("", file=_NAME, line=number)
    if not isinstance(value, list) or not all(isinstance(piece, str) for piece in value):
        raise UserError(f"Input {number} is {excerpt(item)}. Give a text, a tuple of two texts, or a list of words.")
    if isinstance(item, tuple) and len(value) == 2 and task in (None, *SEQUENCE_TASKS):
        return Example(value[0], value[1], file=_NAME, line=number)
    return Example(" ".join(value), tokens=tuple(value), file=_NAME, line=number)


def is_hub_id(source: str) -> bool:
    """Whether a name that is no path could be a data set's, and is not just a mistyped file's."""
    name = source.partition(":")[0]
    is_local = "/" in name and Path(name).parent.is_dir()
    is_shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(:[^/].*)?", source, re.ASCII)
    return bool(is_shaped) and not is_local and not re.search(_FILE_SUFFIX, name, re.IGNORECASE)


def load_from_hub(source: str, config: DataConfig) -> Any:
    """A Dataset where the id names a split, or else a DatasetDict."""
    from datasets import load_dataset

    name, _, split = source.partition(":")
    try:
        return load_dataset(name, config.data_config, split=split or None, revision=config.data_revision)
    except Exception as error:  # datasets has no common type for a wrong name, a refusal and a lost connection
        if "scripts are no longer supported" in str(error):
            raise UserError(
                f"The data set {name} is built by a script, which the datasets library no longer runs. Try the hub's"
                " converted copy, with --data-revision refs/convert/parquet."
            ) from None
        raise UserError(
            f"There is no file or folder {source}, and it did not load as a hub data set: {error}\n"
            "Check the name, --data-config and --data-revision; a private data set needs `hf auth login`."
        ) from None
