"""Which task a column of labels poses, and what separates several labels in one cell."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from finetune.data.cells import as_list, as_number, as_strings, is_blank
from finetune.data.columns import Shape
from finetune.data.names import CLASSES, plain_name
from finetune.data.rows import Context, Row, excerpt
from finetune.data.schema import Layout
from finetune.data.tag_schemes import OUTSIDE
from finetune.data.tags import are_entity_tags, has_typed_tag
from finetune.errors import UserError
from finetune.reading import TaskName

_SEPARATORS = "|;,"
_RARE_SEPARATORS = "#+ "  # these are also common inside one label


def infer_task(rows: Sequence[Row], layout: Layout, context: Context) -> TaskName:
    column = layout.labels[0]
    name = plain_name(column).removeprefix("gold_")
    if len(layout.labels) > 1:
        return "multilabel"
    if layout.shape is Shape.WORD_TAGS:
        if name in CLASSES and as_list(rows[0].cells.get(layout.words or layout.text)) is None:
            context.notes.add(
                f"Column {column} has as many labels as each text has words, so they are read as a tag for each word;"
                " --task multilabel makes them labels of the whole text."
            )
        return _task_of_word_tags(rows, column, context)
    if layout.shape in (Shape.SPANS, Shape.ENTITY_TAGS) or name in ("spans", "entities"):
        return "ner"
    if layout.shape is not Shape.VALUE:
        lists = [as_list(row.cells.get(column)) or () for row in rows]
        _refuse_entity_tags({str(item) for items in lists for item in items}, rows[0].file, context)
        return "multilabel" if name == "labels" or any(len(items) > 1 for items in lists) else "classification"
    values = cell_values(rows, column)
    _refuse_entity_tags(values, rows[0].file, context)
    if not context.reading.labels and (task := _task_of_numbers(values, rows[0].file, context)):
        return task
    if separator := next((s for s in _SEPARATORS + "#" if _separates(s, values)), None):
        context.notes.add(f"Labels are split at {separator!r}; --task classification keeps each cell whole.")
        return "multilabel"
    if compound := next((value for value in values if set(value) & set(_SEPARATORS)), None):
        context.notes.add(f"{excerpt(compound)} is read as one class; --task multilabel splits it.")
    return "classification"


def _task_of_word_tags(rows: Sequence[Row], column: str, context: Context) -> TaskName:
    words = plain_name(column).split("_")
    if "ner" in words:
        return "ner"
    are_numbers = all(tag.isdecimal() for row in rows for tag in as_strings(row.cells.get(column)))
    if are_numbers and context.needs_labels and not context.reading.labels and not {"pos", "upos", "xpos"} & {*words}:
        raise UserError(
            f"The tags of {rows[0].file} are numbers, which could mark spans. Give their names, in order from 0, with"
            " --labels, or keep the numbers with --task pos."
        )
    return "pos"


def _refuse_entity_tags(labels: Collection[str], file: str, context: Context) -> None:
    if context.needs_labels and OUTSIDE in labels and has_typed_tag(labels) and are_entity_tags(Counter(set(labels))):
        raise UserError(
            f"The labels of {file} are entity tags, but not one for each word of a text. Give lists of tokens and tags,"
            " or a word and its tag on each line. If they are classes after all, give --task."
        )


def cell_values(rows: Sequence[Row], column: str) -> Counter[str]:
    cells = (row.cells.get(column) for row in rows)
    return Counter(str(cell).strip() for cell in cells if not is_blank(cell) and not isinstance(cell, list | tuple))


def find_separator(values: Collection[str]) -> str | None:
    """For cells that are known to hold any number of labels."""
    plain = (s for s in _SEPARATORS if any(s in value for value in values))
    return next(plain, None) or next((s for s in _RARE_SEPARATORS if _separates(s, values)), None)


def _separates(separator: str, values: Collection[str]) -> bool:
    """Whether the parts of compound cells are labels in their own right, unlike those of "Food, drink"."""
    cells = {frozenset(part.strip().casefold() for part in value.split(separator)) - {""} for value in values}
    alone = {part for cell in cells if len(cell) == 1 for part in cell}
    joined = {part for cell in cells if len(cell) > 1 for part in cell}
    return bool(joined) and (len(alone | joined) < len(cells) or 2 * len(alone & joined) >= len(joined))


def _task_of_numbers(values: Counter[str], file: str, context: Context) -> TaskName | None:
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
