"""Any source as examples: a path, a folder, a URL, a hub data set or Python data."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, cast

from finetune.config import DataConfig, Split, did_you_mean
from finetune.console import log
from finetune.data.columns import as_number
from finetune.data.documents import with_documents
from finetune.data.examples import RowParser, label_names, unify_labels
from finetune.data.formats import tables
from finetune.data.formats.brat import brat_row
from finetune.data.formats.detect import data_paths, file_rows, path_rows, splits_of_dataset, splits_of_folder
from finetune.data.formats.frames import (
    is_collection,
    is_dataset,
    is_hub_id,
    item_example,
    item_rows,
    load_from_hub,
    object_rows,
    task_of,
)
from finetune.data.io import STANDARD_INPUT, display_name, is_url, open_bytes
from finetune.data.schema import infer_schema, infer_task
from finetune.data.types import Columns, Corpus, Example, ReadContext, Row, Unlabelled, listing
from finetune.errors import UserError

_STREAM_SAMPLE_ROWS = 1_000

# Only a file's name may vary, and only by characters that keep its copy inside the temporary folder.
_URL_SET = r"(https?://[^?#]+/)([\w.-]*)\{([\w.,-]+)\}([\w.-]*)(\?.*)?"


def read_corpus(
    source: object,
    config: DataConfig,
    split: Split | None = None,
    *,
    known_labels: Collection[str] = (),
    like: Columns | None = None,
    keep_unlabelled: bool = False,
) -> Corpus:
    """The labelled examples. `split` picks the split of a source that has splits; left out, it is the training split.

    Labels that differ from one of `known_labels` only in case or surrounding space take its spelling.
    Dev and test data are read `like` the training data: from the same columns, where they have them.
    """
    if isinstance(source, list | tuple) and source and isinstance(source[0], Example):
        config = replace(config, task=config.task or task_of(source[0]))
    context = ReadContext(config, trained_on=like)
    return corpus_of(read_rows(source, split, context), context, known_labels, keep_unlabelled)


def corpus_of(
    rows: list[Row], context: ReadContext, known_labels: Collection[str] = (), keep_unlabelled: bool = False
) -> Corpus:
    config = context.config
    names = label_names(config)
    schema = infer_schema(rows, context, names)
    task = config.task or infer_task(rows, schema, context)
    parser = RowParser(rows, schema, task, context, names, known_labels)
    examples = [parser.make(row)[0] for row in rows] if keep_unlabelled else list(_labelled(rows, parser, context))
    parser.schemes.report(context.notes)
    if not examples or ("-1" not in known_labels and all(-1 in (e.value, as_number(e.label)) for e in examples)):
        raise Unlabelled(
            f"No text in {rows[0].file} has a label in column {schema.labels[0]}. Give labelled data, or name another"
            " column with --label-column. Published test sets often hide their labels as -1."
        )
    return Corpus(unify_labels(examples, task, known_labels, context.notes), task, context.notes.lines(), schema)


def read_rows(source: object, split: Split | None, context: ReadContext) -> list[Row]:
    """The source's rows, before any column is chosen."""
    rows = list(_documented(_rows(_open_source(source, context.config), split, context, source_name(source)), context))
    if not rows:
        raise UserError(f"There are no examples in {source_name(source)}. Give texts and their labels.")
    return rows


def has_split(source: object, config: DataConfig, split: Split) -> bool:
    """Whether a folder, a hub data set or a DatasetDict holds that split as its own."""
    source = _open_source(source, config)
    if isinstance(source, Path):
        return source.is_dir() and split in splits_of_folder(data_paths(source))
    return split in _dataset_splits(source)


def stream_examples(
    source: object, config: DataConfig, split: Split | None = None, *, like: Columns | None = None
) -> Iterator[Example]:
    """An example for each input, in order, labelled or not. Of a source's splits, the default is test."""
    name, source = source_name(source), _open_source(source, config)
    if isinstance(source, list) or is_collection(source):
        items = enumerate(cast(Iterable[object], source), 1)
        for are_records, group in groupby(items, key=lambda item: isinstance(item[1], Mapping)):
            if are_records:
                context = ReadContext(config, needs_labels=False, trained_on=like)
                yield from examples_of(_documented(item_rows(group, context), context), context, _STREAM_SAMPLE_ROWS)
            else:
                yield from (item_example(item, number, config.task) for number, item in group)
    else:
        context = ReadContext(config, needs_labels=False, trained_on=like)
        sample_size = 1 if isinstance(source, str) and source == STANDARD_INPUT else _STREAM_SAMPLE_ROWS
        yield from examples_of(_documented(_rows(source, split, context, name), context), context, sample_size)


def examples_of(rows: Iterator[Row], context: ReadContext, sample_size: int) -> Iterator[Example]:
    sample = list(islice(rows, sample_size))
    if not sample:
        return
    names = label_names(context.config)
    schema = infer_schema(sample, context, names)
    task = context.config.task or (infer_task(sample, schema, context) if schema.labels else "classification")
    parser = RowParser(sample, schema, task, context, names)
    for note in context.notes.lines():
        log(note)
    for row in chain(sample, rows):
        yield parser.make(row)[0]


def source_name(source: object) -> str:
    return display_name(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the data"


def url_set(source: str) -> dict[str, str]:
    """The URL of each file, by its name. Nothing, for a source with no such braces."""
    match = re.fullmatch(_URL_SET, source, re.IGNORECASE)
    if not match:
        return {}
    folder, before, choices, after, query = match.groups("")
    names = (before + choice + after for choice in choices.split(","))
    return {name: folder + name + query for name in names}


def _labelled(rows: list[Row], parser: RowParser, context: ReadContext) -> Iterator[Example]:
    for row in rows:
        example, is_labelled = parser.make(row)
        if not is_labelled:
            context.notes.count("Rows without a label, set aside", row.where)
        elif not example.text.strip() and not example.pair:
            context.notes.count("Rows without a text, set aside", row.where)
        else:
            yield example


def _documented(rows: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    """Dev and test data need not have the training data's column of documents."""
    setting = context.config.document_column
    return rows if setting is None else with_documents(rows, setting, is_required=context.trained_on is None)


def _open_source(source: object, config: DataConfig) -> Any:
    """A Path for what is on disk, a data set for a hub id, and anything else as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    name = os.fspath(source)
    if name == STANDARD_INPUT or is_url(name):
        return name
    if name and os.path.exists(expanded := os.path.expanduser(name)):  # noqa: PTH110, PTH111  (these never raise)
        return _saved_dataset(Path(expanded)) or Path(expanded)
    if isinstance(source, str) and is_hub_id(name):
        return load_from_hub(name, config)
    beside = os.listdir(Path(name).parent) if os.path.isdir(Path(name).parent) else []  # noqa: PTH112, PTH208
    raise UserError(
        f"There is no file or folder {display_name(name)[:300]}.{did_you_mean(Path(name).name[:300], beside)}"
    )


def _dataset_splits(source: object) -> dict[Split, str]:
    return splits_of_dataset(map(str, source)) if isinstance(source, Mapping) and "text" not in source else {}


def _rows(source: Any, split: Split | None, context: ReadContext, name: str) -> Iterator[Row]:
    if isinstance(source, Path):
        return _path_rows(source, split, context)
    if isinstance(source, str):
        return _url_set_rows(source, context) if url_set(source) else file_rows(source, context)
    if is_dataset(source):
        return tables.dataset_rows(source, name)
    if splits := _dataset_splits(source):
        chosen = splits[_choose_split(splits, split, context, name, "as NAME:SPLIT, or by its key")]
        return _rows(_open_source(source[chosen], context.config), split, context, f"{name} ({chosen})")
    return object_rows(source, context)


def _path_rows(path: Path, split: Split | None, context: ReadContext) -> Iterator[Row]:
    if not path.is_dir():
        if path.suffix == ".ann" or (path.suffix == ".txt" and path.with_suffix(".ann").is_file()):
            return iter([brat_row(path.with_suffix(".txt"), context)])
        return file_rows(str(path), context)
    paths = data_paths(path)
    if splits := splits_of_folder(paths):
        if others := [other.name for other in paths if not any(other in found for found in splits.values())]:
            context.notes.add(f"Not named train, dev or test, and so not read: {listing(others)}.")
        paths = splits[_choose_split(splits, split, context, str(path), "by its path")]
    return path_rows(paths, context)


def _choose_split(splits: Collection[Split], split: Split | None, context: ReadContext, name: str, how: str) -> Split:
    if split is None:
        split = next(iter(splits)) if len(splits) == 1 else "train" if context.needs_labels else "test"
        context.notes.add(f"Reading the {split} split of {name}.")
    if split not in splits:
        raise UserError(f"There is no {split} split in {name}, only {' and '.join(splits)}. Name one to use, {how}.")
    return split


def _url_set_rows(source: str, context: ReadContext) -> Iterator[Row]:
    """The files are read as one folder, under their addresses."""
    with tempfile.TemporaryDirectory() as folder:
        urls = {Path(folder, name): url for name, url in url_set(source).items()}
        for path, url in urls.items():
            with open_bytes(url) as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        address = display_name(source).rpartition("/")[0]
        try:
            for row in path_rows(list(urls), context):
                yield row._replace(file=row.file.replace(folder, address))
        except UserError as error:
            raise type(error)(str(error).replace(folder, address)) from None


def _saved_dataset(folder: Path) -> Any:
    """What `save_to_disk` wrote there, if it did."""
    if not any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return None
    from datasets import load_from_disk

    return load_from_disk(str(folder))
