"""What a column of classes or numbers holds, judged from all its cells: one label, several, vectors or a scale."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from finetune.data.columns import Shape, as_list, as_number, is_blank, plain_name
from finetune.data.tag_schemes import OUTSIDE, are_entity_tags, has_typed_tag
from finetune.data.types import LabelType, ReadContext, Row, excerpt
from finetune.errors import UserError
from finetune.registry import TaskName

_SEPARATORS = "|;,"
_RARE_SEPARATORS = "#+ "  # these are also common inside one label
_FLAGS_IN_TEXT = r"[01](?:\.0*)?(?:[ ,;|]+[01](?:\.0*)?){2,}"
_BRACKETED = r"\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)"


def task_of_classes(rows: Sequence[Row], column: str, shape: Shape, context: ReadContext) -> TaskName:
    file, is_plural = rows[0].file, plain_name(column).removeprefix("gold_") == "labels"
    if vectors := label_vectors(rows, column, context):
        is_one_hot = all(sum(vector) == 1 for vector in vectors)
        return "classification" if is_one_hot and not is_plural else "multilabel"
    values = cell_values(rows, column)
    if are_bracketed(values) and any(as_list(v) is None for v in values) and any("," in v for v in values):
        return "multilabel"
    if shape is not Shape.VALUE:
        lists = [as_list(row.cells.get(column)) or () for row in rows]
        _refuse_entity_tags({str(item) for items in lists for item in items}, file, context)
        return "multilabel" if is_plural or any(len(items) > 1 for items in lists) else "classification"
    _refuse_entity_tags(values, file, context)
    if not context.config.labels and (task := _task_of_numbers(values, file, context)):
        return task
    if separator := next((s for s in _SEPARATORS + "#" if _separates(s, values)), None):
        context.notes.add(f"Labels are split at {separator!r}; --task classification keeps each cell whole.")
        return "multilabel"
    if compound := next((value for value in values if set(value) & set(_SEPARATORS)), None):
        context.notes.add(f"{excerpt(compound)} is read as one class; --task multilabel splits it.")
    return "classification"


def cell_values(rows: Sequence[Row], column: str) -> Counter[str]:
    cells = (row.cells.get(column) for row in rows)
    return Counter(str(cell).strip() for cell in cells if not is_blank(cell) and not isinstance(cell, list | tuple))


def find_separator(values: Collection[str]) -> str | None:
    """For cells that are known to hold any number of labels."""
    plain = (s for s in _SEPARATORS if any(s in value for value in values))
    return next(plain, None) or next((s for s in _RARE_SEPARATORS if _separates(s, values)), None)


def separated(cell: str, separator: str | None) -> list[str]:
    """By the column's separator, or else by the cell's own: a stream's first rows may have had none."""
    separator = separator or find_separator([cell])
    return cell.split(separator) if separator else [cell]


def are_bracketed(values: Collection[str]) -> bool:
    """Whether each is a list, a set or a tuple that was printed into its cell, with or without quotes."""
    return bool(values) and all(re.fullmatch(_BRACKETED, value) for value in values)


def unbracketed(cell: str) -> list[str]:
    items = re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,;|]+))""", cell[1:-1])
    return ["".join(item).strip() for item in items]


def as_vector(cell: object) -> list[float] | None:
    items = as_list(cell)
    if items is None and isinstance(cell, str) and re.fullmatch(_FLAGS_IN_TEXT, cell.strip()):
        items = re.split("[ ,;|]+", cell.strip())
    numbers = [float(item) if isinstance(item, bool) else as_number(item) for item in items or ()]
    return None if items is None or None in numbers else [number or 0 for number in numbers]


def label_vectors(rows: Sequence[Row], column: str, context: ReadContext) -> list[list[float]]:
    """The different cells of a column that has a place for each label, as in [0, 1, 1]. Nothing for any other."""
    found: dict[str, tuple[list[float], Row]] = {}
    for row in rows:
        if not is_blank(cell := row.cells.get(column)) and str(cell) not in found:
            if (vector := as_vector(cell)) is None:
                return []
            found[str(cell)] = vector, row
    vectors = [vector for vector, _ in found.values() if vector]
    numbers, widths = {number for vector in vectors for number in vector}, set(map(len, vectors))
    are_shares, are_whole = all(0 <= n <= 1 for n in numbers), all(n == int(n) for n in numbers)
    # A list of the labels' own numbers names each once, and such lists differ in length.
    repeat = 2 * sum(len(set(vector)) < len(vector) for vector in vectors) > len(vectors)
    if max(widths, default=0) < 2 or (are_whole and not repeat and not (are_shares and len(widths) == 1)):
        return []
    if are_shares and len(widths) == 1 and (are_whole or context.config.task):
        return vectors
    if not context.needs_labels:
        return []
    first, *others = (row for vector, row in found.values() if vector)
    shown = f"{first.where}: the label {excerpt(first.cells[column])}"
    if not are_shares:
        raise UserError(f"{shown} holds counts or scales. Give a 0 or 1 for each label, or one number in each row.")
    if len(widths) > 1:
        other = next(row for row in others if len(as_vector(row.cells[column]) or ()) != len(vectors[0]))
        raise UserError(f"{shown} has {len(vectors[0])} places, unlike that of line {other.line}. Give all the same.")
    raise UserError(
        f"{shown} could be the probabilities of one class or of several labels. Give --task classification to take"
        " the likeliest, or --task multilabel to take each from 0.5 up."
    )


def chosen_places(cell: object, places: int, is_single: bool) -> list[int]:
    """The labels that a vector gives, by position: the likeliest class, or each label from a half up."""
    vector = as_vector(cell)
    if vector is None or len(vector) not in (0, places):
        raise UserError(f"the label {excerpt(cell)} is not {places} numbers, as in other rows. Correct it.")
    floor = max(vector, default=0) if is_single else 0.5
    chosen = [place for place, number in enumerate(vector) if number >= floor and number > 0]
    if is_single and floor == 1 and len(chosen) > 1:
        raise UserError(f"there are several labels, {excerpt(cell)}. Give --task multilabel.")
    return chosen[:1] if is_single else chosen


def label_type(rows: Sequence[Row], column: str) -> LabelType | None:
    """The labels' own type, where their source has types. In a column with gaps, pandas has 1 as 1.0."""
    labels: set[tuple[type, object]] = set()
    for row in rows:
        cell = row.cells.get(column)
        for label in cell if isinstance(cell, list | tuple) else (cell,):
            if isinstance(label, int | float):
                labels.add((type(label), label))
            elif not is_blank(label):
                return None
    types = {kind for kind, _ in labels}
    if not types or bool in types:
        return "bool" if types == {bool} else None
    return "float" if any(isinstance(label, float) and not label.is_integer() for _, label in labels) else "int"


def _refuse_entity_tags(labels: Collection[str], file: str, context: ReadContext) -> None:
    goes_on = any(f"B-{label[2:]}" in labels for label in labels if label.startswith("I-"))
    are_tags = goes_on or OUTSIDE in labels or "0" in labels
    if context.needs_labels and are_tags and has_typed_tag(labels) and are_entity_tags(Counter(set(labels))):
        raise UserError(
            f"The labels of {file} are entity tags, but not one for each word of a text. Give lists of tokens and tags,"
            " or a word and its tag on each line, with O outside the spans. If they are classes after all, give --task."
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
