"""Any source as examples: a path, a folder, a URL, a hub data set or Python data."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, cast

from finetune.config import DataConfig, Recipe, Sources, Split, as_sources, did_you_mean
from finetune.console import log
from finetune.data.columns import Shape, as_number, ends_in_class
from finetune.data.documents import BY_FILE, as_one_document, document_rows, with_documents
from finetune.data.examples import RowParser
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
from finetune.data.labels import count_labels, label_names, normalize_label, one_of_each, unify_labels
from finetune.data.mixed import by_layout, mixed_parts, shared_task
from finetune.data.partial import with_marked_types
from finetune.data.schema import infer_schema, infer_task
from finetune.data.tag_schemes import parse_tag
from finetune.data.types import Choice, Columns, Corpus, Example, ReadContext, Row, Unlabelled, listing
from finetune.errors import UserError
from finetune.registry import TaskName

_STREAM_SAMPLE_ROWS = 1_000

# Only a file's name may vary, and only by characters that keep its copy inside the temporary folder.
_URL_SET = r"(https?://[^?#]+/)([\w.-]*)\{([\w.,-]+)\}([\w.-]*)(\?.*)?"


class Reader:
    """Rows, each with the parser of its layout. Most sources have only one."""

    def __init__(self, rows: Sequence[Row], context: ReadContext) -> None:
        self._context, self.names = context, _label_names(context)
        is_one_file = all(row.file == rows[0].file for row in rows)
        groups, keys = [rows] if is_one_file else by_layout(rows), rows[0].cells.keys()
        if len(groups) == 1 and all(row.cells.keys() == keys for row in rows):
            self._parts = [(rows, infer_schema(rows, context, self.names))]
        else:
            self._parts = mixed_parts(groups, context, self.names)
        self.schema = self._parts[0][1]

    def task(self, context: ReadContext) -> TaskName | None:
        """None where neither the settings nor any labels tell it. What is chosen is noted in this `context`."""
        if context.config.task or not self.schema.labels:
            return context.config.task
        return infer_task(*self._parts[0], context) if len(self._parts) == 1 else shared_task(self._parts, context)

    def parsers(self, task: TaskName, known: Collection[str] = ()) -> list[RowParser]:
        return [RowParser(rows, schema, task, self._context, self.names, known) for rows, schema in self._parts]

    def examples(self, rows: Iterable[Row], parsers: list[RowParser]) -> Iterator[tuple[Example, bool]]:
        """Each row's example, and whether it has gold."""
        if len(parsers) == 1:
            return map(parsers[0].make, rows)
        own = {layout_key(row): parser for (part, _), parser in zip(self._parts, parsers, strict=True) for row in part}
        return (own[layout_key(row)].make(row) for row in rows)

    def parse(self, rows: Iterable[Row], parsers: list[RowParser]) -> Iterator[tuple[Example, bool]]:
        """The examples of all the rows, with their ill-formed tags noted."""
        yield from self.examples(rows, parsers)
        for parser in parsers:
            parser.schemes.report(self._context.notes)


def layout_key(row: Row) -> tuple[str, tuple[str, ...]]:
    """Rows that share it have one parser."""
    return row.file, tuple(row.cells)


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

    A list of paths is read as one, each by its own schema.
    Labels that differ from one of `known_labels` only in case or surrounding space take its spelling.
    Dev and test data are read `like` the training data: from the same columns, where they have them.
    """
    if isinstance(source, list | tuple) and source and isinstance(source[0], Example):
        config = replace(config, task=config.task or task_of(source[0]))
    if (
        split
        and split != "train"
        and isinstance(source, Sources)
        and isinstance(config, Recipe)
        and source is config.train
    ):
        source = Sources(one for one in source if has_split(one, config, split))  # the others are all training data
    context = ReadContext(config, trained_on=like)
    return corpus_of(read_rows(source, split, context), context, known_labels, keep_unlabelled)


def corpus_of(
    rows: list[Row], context: ReadContext, known_labels: Collection[str] = (), keep_unlabelled: bool = False
) -> Corpus:
    reader = Reader(rows, context)
    task = reader.task(context) or "classification"
    parsers = reader.parsers(task, known_labels)
    parsed = reader.parse(rows, parsers)
    unlabelled: list[Example] = []
    examples = (
        [example for example, _ in parsed] if keep_unlabelled else list(labelled_examples(parsed, context, unlabelled))
    )
    return replace(finished_corpus(examples, task, parsers, context, known_labels), unlabelled=unlabelled)


def finished_corpus(
    examples: Sequence[Example],
    task: TaskName,
    parsers: list[RowParser],
    context: ReadContext,
    known_labels: Collection[str],
) -> Corpus:
    """Parsed examples with their labels checked, and each label in one spelling."""
    if not examples or ("-1" not in known_labels and all(-1 in (e.value, as_number(e.label)) for e in examples)):
        raise Unlabelled(
            f"No text in {parsers[0].first_row.file} has a label in column {parsers[0].schema.labels[0]}. Give labelled"
            " data, or name another column with --label-column. Published test sets often hide their labels as -1."
        )
    schemas = [parser.learned_schema() for parser in parsers if parser.schema.labels]
    names = next((schema.label_names for schema in schemas if schema.label_names), ())
    if not names and not (context.trained_on and context.trained_on.label_names):
        require_named_labels(examples, context.config)
    is_typed = len({schema.label_type for schema in schemas}) == 1
    columns = replace(schemas[0], label_names=names, label_type=schemas[0].label_type if is_typed else None)
    columns = replace(columns, document=context.config.document_column)
    if task == "classification" and not known_labels and ends_in_class(columns.labels[0]):
        known_labels = one_of_each(examples)
    examples = unify_labels(examples, task, known_labels, context.notes)
    examples = with_marked_types(examples, task, context.notes) if context.config.partial else examples
    return Corpus(examples, task, context.notes.lines(), columns, _summaries(parsers))


def require_named_labels(examples: Sequence[Example], config: DataConfig) -> None:
    """Where `labels` has found no number to name, it must not seem to have chosen among the labels."""
    names = label_names(config).values()
    listed = {normalize_label(spelling) for name in names for spelling in (name, parse_tag(name)[1])}
    if listed and (others := [label for label in count_labels(examples) if normalize_label(label) not in listed]):
        raise UserError(
            f"--labels gives names to numbers, and picks no labels. Those of {examples[0].file} have names already, and"
            f" it lacks {listing(others)}. Leave --labels out, or add those."
        )


def read_rows(source: object, split: Split | None, context: ReadContext) -> list[Row]:
    return list(stream_rows(source, split, context))


def stream_rows(source: object, split: Split | None, context: ReadContext) -> Iterator[Row]:
    """The source's rows, before any column is chosen."""
    source = as_sources(source)
    for one in source if isinstance(source, Sources) else [source]:
        opened = open_source(one, context.config)
        is_folder = isinstance(opened, Path) and opened.is_dir()
        rows = _documented(_rows(opened, split, context, source_name(one)), context, is_folder)
        if (first := next(rows, None)) is None:
            raise UserError(f"There are no examples in {source_name(one)}. Give texts and their labels.")
        yield first
        yield from rows


def has_split(source: object, config: DataConfig, split: Split) -> bool:
    """Whether a folder, a hub data set or a DatasetDict holds that split as its own."""
    if isinstance(source, Sources):
        return any(has_split(one, config, split) for one in source)
    source = open_source(source, config)
    if isinstance(source, Path):
        return source.is_dir() and split in splits_of_folder(data_paths(source))
    return split in dataset_splits(source)


def stream_examples(
    source: object,
    config: DataConfig,
    split: Split | None = None,
    *,
    like: Columns | None = None,
    keep_rows: bool = False,
) -> Iterator[Example]:
    """An example for each input, in order, labelled or not. Of a source's splits, the default is test."""
    name, source = source_name(source), open_source(source, config)
    if isinstance(source, list) or is_collection(source):
        items = enumerate(cast(Iterable[object], source), 1)
        for are_records, group in groupby(items, key=lambda item: isinstance(item[1], Mapping)):
            if are_records:
                context = ReadContext(config, needs_labels=False, trained_on=like, keeps_rows=keep_rows)
                yield from examples_of(_documented(item_rows(group, context), context), context, _STREAM_SAMPLE_ROWS)
            else:
                yield from (item_example(item, number, config.task) for number, item in group)
    else:
        context = ReadContext(config, needs_labels=False, trained_on=like, keeps_rows=keep_rows)
        sample_size = 1 if isinstance(source, str) and source == STANDARD_INPUT else _STREAM_SAMPLE_ROWS
        is_folder = isinstance(source, Path) and source.is_dir()
        rows = (is_folder and document_rows(source, context)) or _rows(source, split, context, name)
        rows = as_one_document(rows, context) if isinstance(source, Path) else rows
        yield from examples_of(
            _documented(rows, context, is_folder), context, sample_size, is_file=isinstance(source, str | Path)
        )


def examples_of(
    rows: Iterator[Row], context: ReadContext, sample_size: int, is_file: bool = False
) -> Iterator[Example]:
    """The schema is inferred from the first rows, and again wherever a file has other columns than the one before."""
    names, shown = _label_names(context), set[str]()
    for position, (_, group) in enumerate(groupby(rows, key=_layout_of_file())):
        sample = list(islice(group, sample_size))
        schema = infer_schema(sample, context, names)
        task = context.config.task or (infer_task(sample, schema, context) if schema.labels else "classification")
        parser = RowParser(sample, schema, task, context, names)
        lines = [note for note in context.notes.lines() if not position or isinstance(note, Choice)]
        for line in (*(_summaries([parser]) if is_file and schema.width > 1 else ()), *lines):
            if line not in shown:
                shown.add(line)
                log(line)
        for row in chain(sample, group):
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


def _label_names(context: ReadContext) -> dict[str, str]:
    """Numbers keep the names that they had in training."""
    trained = context.trained_on.label_names if context.trained_on else ()
    return label_names(context.config) or {str(number): name for number, name in enumerate(trained)}


def _layout_of_file() -> Callable[[Row], Hashable]:
    """A key that changes where a file starts with other columns, or with columns that have only numbers."""
    file, layout = None, cast(Hashable, None)

    def key(row: Row) -> Hashable:
        nonlocal file, layout
        if row.file != file:
            file, layout = row.file, row.file if "column_1" in row.cells else frozenset(row.cells)
        return layout

    return key


def _summaries(parsers: list[RowParser]) -> tuple[str, ...]:
    titles = [f"Schema from {parser.first_row.where}" for parser in parsers] if len(parsers) > 1 else ["Schema"]
    return tuple(f"{title}: {_summary(parser)}." for title, parser in zip(titles, parsers, strict=True))


def _summary(parser: RowParser) -> str:
    schema = parser.learned_schema()
    gold = {Shape.SPANS: "spans", Shape.ENTITY_TAGS: "tags", Shape.WORD_TAGS: "tags"}.get(schema.shape, "labels")
    inputs = {"words": [schema.words]} if schema.words and gold != "spans" else {"text": list(schema.texts)}
    roles = {**inputs, "pair": [schema.pair] if schema.pair else [], gold: list(schema.labels)}
    roles["intent"] = [schema.intent] if schema.intent else []
    shown = {role: listing([name.removeprefix("column_") for name in names]) for role, names in roles.items() if names}
    remarks = [*parser.remarks(), *filter(None, [schema.label_type, "numbered" if schema.label_names else None])]
    parts = "; ".join(f"{role} in column {names}" for role, names in shown.items())
    line = f"{parts} ({', '.join(remarks)})" if remarks else parts
    return f"{line}. Format: {listing(parser.formats)}" if parser.formats else line


def labelled_examples(
    parsed: Iterable[tuple[Example, bool]], context: ReadContext, unlabelled: list[Example]
) -> Iterator[Example]:
    for example, is_labelled in parsed:
        if not is_labelled:
            unlabelled.append(example)
            context.notes.count("Rows without a label, set aside", example.where)
        elif not example.text.strip() and not example.pair:
            context.notes.count("Rows without a text, set aside", example.where)
        else:
            yield example


def _documented(rows: Iterator[Row], context: ReadContext, is_folder: bool = False) -> Iterator[Row]:
    """Dev and test data need not have the training data's column of documents."""
    trained = context.trained_on.document if context.trained_on else None
    # One file may well hold unrelated rows, though the training data had a file for each document.
    setting = context.config.document_column or (trained if is_folder or trained != BY_FILE else None)
    return rows if setting is None else with_documents(rows, setting, is_required=context.trained_on is None)


def open_source(source: object, config: DataConfig) -> Any:
    """A Path for what is on disk, a data set for a hub id, and anything else as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    name = os.fspath(source)
    if name == STANDARD_INPUT or is_url(name):
        return name
    if name and Path(expanded := os.path.expanduser(name)).exists():  # noqa: PTH111  (it never raises)
        return _saved_dataset(Path(expanded)) or Path(expanded)
    if isinstance(source, str) and is_hub_id(name):
        return load_from_hub(name, config)
    beside = [path.name for path in Path(name).parent.iterdir()] if Path(name).parent.is_dir() else []
    raise UserError(
        f"There is no file or folder {display_name(name)[:300]}.{did_you_mean(Path(name).name[:300], beside)}"
    )


def dataset_splits(source: object) -> dict[Split, str]:
    return splits_of_dataset(map(str, source)) if isinstance(source, Mapping) and "text" not in source else {}


def _rows(source: Any, split: Split | None, context: ReadContext, name: str) -> Iterator[Row]:
    if isinstance(joined := context.config.text_column, tuple):  # a format looks for one column of texts
        context = replace(context, config=replace(context.config, text_column=joined[0]))
    if isinstance(source, Path):
        return _path_rows(source, split, context)
    if isinstance(source, str):
        return _url_set_rows(source, context) if url_set(source) else file_rows(source, context)
    if is_dataset(source):
        return tables.dataset_rows(source, name, context)
    if splits := dataset_splits(source):
        chosen = splits[_choose_split(splits, split, context, name, "as NAME:SPLIT, or by its key")]
        return _rows(open_source(source[chosen], context.config), split, context, f"{name} ({chosen})")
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
                context.formats[file := row.file.replace(folder, address)] = context.formats[row.file]
                yield row._replace(file=file)
        except UserError as error:
            raise type(error)(str(error).replace(folder, address)) from None


def _saved_dataset(folder: Path) -> Any:
    """What `save_to_disk` wrote there, if it did."""
    if not any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return None
    from datasets import load_from_disk

    return load_from_disk(str(folder))
