"""Which columns hold the texts and the labels, and which task they pose: as set, else by name, else by content."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from finetune.data.columns import (
    CLASSES,
    LABELS,
    NO_LABELS,
    PAIRS,
    SCALES,
    TEXTS,
    WORDS,
    Column,
    Shape,
    as_list,
    as_number,
    as_strings,
    ends_in_class,
    is_blank,
    is_identifier,
    is_unnamed,
    plain_name,
    sample_columns,
)
from finetune.data.documents import document_column
from finetune.data.tag_schemes import OUTSIDE, are_capital_tags, are_entity_tags, has_typed_tag
from finetune.data.types import SOURCE, Columns, ReadContext, Row, Unlabelled, excerpt, listing
from finetune.errors import UserError
from finetune.registry import TaskName

_TAGS = (Shape.ENTITY_TAGS, Shape.WORD_TAGS)
_CLASSES = (Shape.VALUE, Shape.LIST, Shape.EMPTY_LIST)
_SHAPES: dict[TaskName | None, tuple[Shape, ...]] = {
    None: (Shape.SPANS, *_TAGS, *_CLASSES),
    "ner": (Shape.SPANS, Shape.ENTITY_TAGS, Shape.EMPTY_LIST),
    "pos": (*_TAGS, Shape.SPANS),
    "classification": _CLASSES,
    "multilabel": _CLASSES,
    "regression": (Shape.VALUE,),
}
_SEPARATORS = "|;,"
_RARE_SEPARATORS = "#+ "  # these are also common inside one label


@dataclass(frozen=True)
class Schema(Columns):
    shape: Shape


def infer_schema(rows: Sequence[Row], context: ReadContext, label_names: Mapping[str, str]) -> Schema:
    config, file = context.config, rows[0].file
    columns = sample_columns(rows)
    if context.trained_on and (same := _as_trained(context.trained_on, columns, label_names, config.task)):
        return same
    named = {column.name for column in columns if not is_unnamed(column.name)}
    trained = context.trained_on
    if trained and trained.words is None and {trained.text, trained.pair or trained.text} <= named:
        config = replace(config, text_column=trained.text, pair_column=trained.pair)  # the texts, at least
    is_bare = config.label_column == NO_LABELS and not context.needs_labels
    labels = [] if is_bare else resolve_columns(config.label_column, "label", columns, file)
    pair = next(iter(resolve_columns(config.pair_column, "pair", columns, file)), None)
    free = [c for c in without_bookkeeping(columns, config.task) if c not in labels and c is not pair]
    if config.document_column is not None:
        documents = document_column(config.document_column, [column.name for column in columns])
        free = [column for column in free if column.name != documents]
    if config.text_column is not None:
        text = words = resolve_columns(config.text_column, "text", columns, file)[0]
    else:
        text = _first_of_pair(free) or _named_text(free) or _guess_text(free, context, file)
        words = _named(WORDS, [c for c in free if c.is_listed and not c.is_nested]) or text
    if text in labels or text is pair:
        raise UserError(f"Column {text} of {file} is named twice. Give texts, pairs and labels a column each.")
    free = [c for c in free if c not in (text, words) and (c.key != context.split_by or c.key in LABELS)]
    shapes = {column: _shape(column, words, label_names, config.task) for column in (*free, *labels)}
    if not labels and not is_bare:
        labels = _converted_tags(columns, shapes, config.task) or _choose_labels(shapes, words, context, file)
    shape = shapes[labels[0]] if labels else Shape.VALUE
    if pair is None and config.task not in ("ner", "pos") and shape not in (Shape.SPANS, *_TAGS):
        pair = _find_pair(text, [column for column in free if column not in labels], context)
    return _schema(text, words, pair, labels, shape, _width(columns))


def infer_task(rows: Sequence[Row], schema: Schema, context: ReadContext) -> TaskName:
    column = schema.labels[0]
    name = plain_name(column).removeprefix("gold_")
    if len(schema.labels) > 1:
        return "multilabel"
    if schema.shape is Shape.WORD_TAGS:
        if name in CLASSES and as_list(rows[0].cells.get(schema.words or schema.text)) is None:
            context.notes.add(
                f"Column {column} has as many labels as each text has words, so they are read as a tag for each word;"
                " --task multilabel makes them labels of the whole text."
            )
        return _task_of_word_tags(rows, column, context)
    if schema.shape in (Shape.SPANS, Shape.ENTITY_TAGS) or name in ("spans", "entities"):
        return "ner"
    if schema.shape is not Shape.VALUE:
        lists = [as_list(row.cells.get(column)) or () for row in rows]
        _refuse_entity_tags({str(item) for items in lists for item in items}, rows[0].file, context)
        return "multilabel" if name == "labels" or any(len(items) > 1 for items in lists) else "classification"
    values = cell_values(rows, column)
    _refuse_entity_tags(values, rows[0].file, context)
    if not context.config.labels and (task := _task_of_numbers(values, rows[0].file, context)):
        return task
    if separator := next((s for s in _SEPARATORS + "#" if _separates(s, values)), None):
        context.notes.add(f"Labels are split at {separator!r}; --task classification keeps each cell whole.")
        return "multilabel"
    if compound := next((value for value in values if set(value) & set(_SEPARATORS)), None):
        context.notes.add(f"{excerpt(compound)} is read as one class; --task multilabel splits it.")
    return "classification"


def without_bookkeeping(columns: list[Column], task: TaskName | None) -> list[Column]:
    """What the labelling steps write beside texts and labels is neither. A score is a scale only in other files."""
    ours = [
        column
        for column in columns
        if column.key.endswith(SOURCE) or (column.key == "certainty" and None not in map(as_number, column.strings))
    ]
    scores = ("score", "input_score") if ours and task != "regression" else ()
    return [column for column in columns if column not in ours and column.key not in scores]


def resolve_columns(
    setting: int | str | None, role: str, columns: list[Column], file: str, flag: str = ""
) -> list[Column]:
    """The columns that a setting names. A negative number counts from the end."""
    if setting is None:
        return []
    if isinstance(setting, int) and 0 < abs(setting) <= len(columns):
        return [columns[setting - 1 if setting > 0 else setting]]
    exact = [column for column in columns if column.name == str(setting)]
    if column := next(iter(exact), None) or _named([plain_name(str(setting))], columns):
        return [column]
    if role == "label" and "," in str(setting):
        parts = [int(part) if part.strip().isdecimal() else part for part in str(setting).split(",")]
        return [resolve_columns(part, role, columns, file, flag)[0] for part in parts]
    raise UserError(f"{file} has no column {setting}. Give --{flag or f'{role}-column'} one of: {_names(columns)}.")


def cell_values(rows: Sequence[Row], column: str) -> Counter[str]:
    cells = (row.cells.get(column) for row in rows)
    return Counter(str(cell).strip() for cell in cells if not is_blank(cell) and not isinstance(cell, list | tuple))


def find_separator(values: Collection[str]) -> str | None:
    """For cells that are known to hold any number of labels."""
    plain = (s for s in _SEPARATORS if any(s in value for value in values))
    return next(plain, None) or next((s for s in _RARE_SEPARATORS if _separates(s, values)), None)


def _shape(column: Column, words: Column, label_names: Mapping[str, str], task: TaskName | None) -> Shape:
    """Where the task is one of classes, as many labels as the text has words are chance."""
    shape = column.shape(words, label_names)
    if shape is Shape.WORD_TAGS and task in ("classification", "multilabel") and not words.is_listed:
        return Shape.LIST if column.lists else Shape.VALUE
    return shape


def _width(columns: list[Column]) -> int:
    return sum(column.name != SOURCE for column in columns)


def _schema(text: Column, words: Column, pair: Column | None, labels: list[Column], shape: Shape, width: int) -> Schema:
    tokens = words.name if words.is_listed or shape in _TAGS else None
    return Schema(text.name, tokens, pair.name if pair else None, tuple(c.name for c in labels), width, shape)


def _as_trained(
    trained: Columns, columns: list[Column], label_names: Mapping[str, str], task: TaskName | None
) -> Schema | None:
    """The training split's columns, where this split has them. A position means the same only in a table as wide."""
    by_key = {column.key: column for column in columns} | {column.name: column for column in columns}
    found = {name: c for name in trained.names if (c := by_key.get(name) or by_key.get(plain_name(name)))}
    if len(found) < len(trained.names) or (any(map(is_unnamed, found)) and _width(columns) != trained.width):
        return None
    words, labels = found[trained.words or trained.text], [found[name] for name in trained.labels]
    pair = None if trained.pair is None else found[trained.pair]
    shape = _shape(labels[0], words, label_names, task)
    return _schema(found[trained.text], words, pair, labels, shape, _width(columns))


def _names(columns: Iterable[Column]) -> str:
    return listing([str(column) for column in columns], max_items=20)


def _named(keys: Iterable[str], columns: list[Column]) -> Column | None:
    return next((column for key in keys for column in columns if column.key == key), None)


def _first_of_pair(columns: list[Column]) -> Column | None:
    keys = {column.key for column in columns}
    return _named(["text", *(first for first, second in PAIRS if second in keys)], columns)


def _named_text(columns: list[Column]) -> Column | None:
    """Beside prose, a "review" of numbers or a "question" of yes and no is not the text."""
    if any(column.is_prose for column in columns):
        columns = [c for c in columns if c.is_listed or not c.cells or (c.letters and not c.is_one_word_class)]
    return _named(TEXTS + WORDS, columns)


def _guess_text(columns: list[Column], context: ReadContext, file: str) -> Column:
    flat = [c for c in columns if not c.is_nested and c.key not in LABELS and not is_identifier(c.name)]
    if not flat or (context.needs_labels and not any(column.letters for column in flat)):
        raise UserError(f"Found no texts in {file}. Name their column with --text-column: {_names(columns)}.")
    if all(column.is_listed for column in flat):
        wordy = [c for c in flat if not c.is_filler and not are_entity_tags(c.piece_counts)] or flat
        max_distinct = max(len(column.piece_counts) for column in wordy)
        slack = 8 if len(flat) == 2 else 0  # a few words are no reason to doubt the default order
        text = next(column for column in wordy if len(column.piece_counts) + slack >= 0.8 * max_distinct)
    else:
        prose = [column for column in flat if column.is_prose and is_unnamed(column.name)]
        is_pair = len(prose) == 2 and (len(flat) > 2 or not context.needs_labels)
        text = prose[0] if is_pair else max(flat, key=_wordiness)
        _require_filled_text(text, columns, file)
    if _width(columns) > 2 or text is not columns[0]:
        context.notes.add(f"The texts are in column {text}; --text-column picks another.")
    return text


def _require_filled_text(guess: Column, columns: list[Column], file: str) -> None:
    """With no prose in sight, an empty column is likelier to be the texts' than one of classes is."""
    doubted = columns if guess.is_one_word_class else list(dropwhile(lambda column: not column.cells, columns[::-1]))
    if not guess.is_prose and (empty := [column for column in doubted if not column.cells]):
        raise UserError(
            f"Found no texts in {file}: column {empty[0]} is empty. Fill it, or name another with --text-column."
        )


def _wordiness(column: Column) -> tuple[bool, bool, float]:
    return not are_entity_tags(column.piece_counts), column.is_prose, column.letters * len(column.piece_counts)


def _pairs_of(text: Column, columns: list[Column]) -> list[Column]:
    return [column for column in columns if (text.key, column.key) in PAIRS]


def _find_pair(text: Column, columns: list[Column], context: ReadContext) -> Column | None:
    pair = next(iter(_pairs_of(text, columns)), None)
    prose = [column for column in columns if column.is_prose and not column.name.startswith("gold_")]
    if context.config.text_column is not None:
        if pair:
            context.notes.add(f"Column {pair} is not used; --pair-column makes it each text's pair.")
        return None
    if pair is None and len(prose) == 1 and is_unnamed(text.name):
        pair = prose[0]
    if pair and pair.key != "pair":
        context.notes.add(f"Columns {text} and {pair} are read as a pair; --text-column takes one alone.")
    elif pair is None and prose and context.needs_labels:
        context.notes.add(f"Only column {text} is read as text; --text-column or --pair-column takes {_names(prose)}.")
    return pair


def _choose_labels(shapes: dict[Column, Shape], words: Column, context: ReadContext, file: str) -> list[Column]:
    task = context.config.task
    if predicted := _predicted(shapes, task):
        return [predicted]
    fitting = [column for column, shape in shapes.items() if shape in _SHAPES[task]][::-1]  # the last of equals wins
    likely = sorted(_likely(fitting, shapes, words, context), key=lambda column: _rank(column, shapes[column], task))
    is_guess = not likely or (likely[0].key not in LABELS and shapes[likely[0]] in _CLASSES)
    flags = [column for column in fitting[::-1] if column.is_flag and not is_identifier(column.name)]
    wants_flags = task == "multilabel" or (is_guess and context.needs_labels)
    if len(flags) > 1 and wants_flags and not _named(["label", "labels"], likely):
        context.notes.add(f"Each of these 0/1 columns is a label: {_names(flags)}. --label-column picks others.")
        return flags
    if is_guess:
        likely = [column for column in likely if ends_in_class(column.name)] or likely
    if not likely or (is_guess and len(likely) > 1):
        if context.needs_labels:
            raise _no_label_column(likely, list(shapes), task, file)
        return []
    if len(likely) > 1:
        context.notes.add(f"The labels are in column {likely[0]}; --label-column picks another: {_names(likely[1:])}.")
    elif likely[0].key not in LABELS and (len(shapes) > 1 or not is_unnamed(likely[0].name)):
        context.notes.add(f"The labels are in column {likely[0]}; --label-column picks another.")
    return likely[:1]


def _likely(columns: list[Column], shapes: dict[Column, Shape], words: Column, context: ReadContext) -> list[Column]:
    likely = [column for column in columns if column.key in LABELS or _looks_like(column, shapes[column], words)]
    if _named(["label", "labels", "spans", "tags"], likely):  # predictions outrank the gold that was kept beside them
        likely = [column for column in likely if not column.key.startswith("gold_")]
    if context.config.task != "ner":  # an empty column of spans is all that a tool exports for classes
        likely = [c for c in likely if c.key == "labels" or shapes[c] is not Shape.EMPTY_LIST] or likely
    if context.needs_labels:  # a few rows may be too few to tell by
        rest = [c for c in columns if c.cells and not is_identifier(c.name) and c not in _pairs_of(words, [c])]
        return likely or [column for column in rest if not column.is_prose] or rest
    # Among texts to label, a column of countries or of votes is not gold.
    known = set(LABELS) - set(() if context.config.task == "regression" else SCALES)
    return [c for c in likely if c.key in known or is_unnamed(c.name) or shapes[c] not in _CLASSES]


def _predicted(shapes: dict[Column, Shape], task: TaskName | None) -> Column | None:
    """The answers in what `predict` wrote, where the input's own columns could outrank them."""
    found = {(column.name, shape): column for column, shape in shapes.items()}
    if task in (None, "pos") and ("spans", Shape.SPANS) in found and ("tags", Shape.WORD_TAGS) in found:
        return found["tags", Shape.WORD_TAGS]
    if task is None and ("score", Shape.VALUE) in found and not any(name == "spans" for name, _ in found):
        return found.get(("label", Shape.VALUE))
    return None


def _converted_tags(columns: list[Column], shapes: dict[Column, Shape], task: TaskName | None) -> list[Column]:
    """The word tags in what `data convert` wrote, where entity tags that it kept beside them would outrank them."""
    is_converted = task is None and [column.name for column in columns[:3]] == ["text", "tokens", "tags"]
    return columns[2:3] if is_converted and shapes.get(columns[2]) is Shape.WORD_TAGS else []


def _looks_like(column: Column, shape: Shape, words: Column) -> bool:
    if shape is Shape.WORD_TAGS:  # not lemmas, which vary nearly as much as the words
        tags = column.piece_counts
        return not column.is_filler and (len(tags) <= 0.6 * len(words.piece_counts) or are_capital_tags(tags))
    return shape in (Shape.SPANS, Shape.ENTITY_TAGS) or (shape is not Shape.EMPTY_LIST and column.could_be_labels)


def _rank(column: Column, shape: Shape, task: TaskName | None) -> tuple[bool, bool, bool, int]:
    """Best first: spans, then known names, then a tag for each word."""
    preferred = ("labels", *LABELS) if task == "multilabel" else LABELS
    is_named = column.key in preferred
    marks_spans = shape in (Shape.SPANS, Shape.ENTITY_TAGS) or column.key == "spans"
    return (
        marks_spans if task == "pos" else not marks_spans,
        not is_named,
        shape is not Shape.WORD_TAGS,
        preferred.index(column.key) if is_named else 0,
    )


def _no_label_column(likely: list[Column], others: list[Column], task: TaskName | None, file: str) -> UserError:
    if likely:
        return UserError(
            f"The labels of {file} could be in column {_names(likely[::-1])}. Name one with --label-column."
        )
    if not others:
        return Unlabelled(
            f"{file} has texts but no labels. Give a table with a column of labels, a word and its tag on each line,"
            " or the folder that holds both the texts and their labels."
        )
    return Unlabelled(
        f"Found no labels{f' for the task {task}' if task else ''} in {file}. Check --task, or name their column"
        f" with --label-column: {_names(others)}. Tags that are numbers need --labels."
    )


def _task_of_word_tags(rows: Sequence[Row], column: str, context: ReadContext) -> TaskName:
    words = plain_name(column).split("_")
    if "ner" in words:
        return "ner"
    are_numbers = all(tag.isdecimal() for row in rows for tag in as_strings(row.cells.get(column)))
    if are_numbers and context.needs_labels and not context.config.labels and not {"pos", "upos", "xpos"} & {*words}:
        raise UserError(
            f"The tags of {rows[0].file} are numbers, which could mark spans. Give their names, in order from 0, with"
            " --labels, or keep the numbers with --task pos."
        )
    return "pos"


def _refuse_entity_tags(labels: Collection[str], file: str, context: ReadContext) -> None:
    if context.needs_labels and OUTSIDE in labels and has_typed_tag(labels) and are_entity_tags(Counter(set(labels))):
        raise UserError(
            f"The labels of {file} are entity tags, but not one for each word of a text. Give lists of tokens and tags,"
            " or a word and its tag on each line. If they are classes after all, give --task."
        )


def _separates(separator: str, values: Collection[str]) -> bool:
    """Whether the parts of compound cells are labels in their own right, unlike those of "Food, drink"."""
    cells = {frozenset(part.strip().casefold() for part in value.split(separator)) - {""} for value in values}
    alone = {part for cell in cells if len(cell) == 1 for part in cell}
    joined = {part for cell in cells if len(cell) > 1 for part in cell}
    return bool(joined) and (len(alone | joined) < len(cells) or 2 * len(alone & joined) >= len(joined))


def _task_of_numbers(values: Counter[str], file: str, context: ReadContext) -> TaskName | None:
    numbers = {value: number for value in values if (number := as_number(value)) is not None}
    fractions = [value for value, number in numbers.items() if not number.is_integer()]
    if len(numbers) < len(values):  # a scale with a few stray words must not become hundreds of classes
        is_scale = sum("." in value for value in fractions) > 2 and len(numbers) > 0.7 * len(values)
        return "regression" if is_scale else None
    if not fractions:
        if len(set(numbers.values())) > 2:
            low, high = min(numbers.values()), max(numbers.values())
            context.notes.add(
                f"The numbers {low:g} to {high:g} are read as classes; --task regression makes them a scale."
            )
        return "classification"
    if all("," in value for value in fractions) and not _are_decimals(values):
        raise UserError(
            f"A label such as {excerpt(fractions[0])} in {file} could be one number or two labels."
            " Give --task regression or --task multilabel."
        )
    context.notes.add("The labels are read as numbers on a scale; --task classification makes them classes.")
    return "regression"


def _are_decimals(values: Counter[str]) -> bool:
    """Whether cells such as 3,5 cannot be lists of label numbers."""
    if any(re.search(r"^[-−,]|,0\d|,\d{4}|^(\d+),\1$", value) for value in values):
        return True
    return all("," in value for value in values) and any(value.endswith(",0") for value in values)
