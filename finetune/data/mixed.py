"""Rows that come in several layouts, as the files of one folder may: each is read by its own schema."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from finetune.data.classes import cell_values
from finetune.data.columns import LABELS, NO_LABELS, Shape, as_number, is_blank, is_unnamed, plain_name, tags_in
from finetune.data.schema import Schema, infer_schema, infer_task
from finetune.data.tag_schemes import are_entity_tags
from finetune.data.types import ReadContext, Row, Unlabelled
from finetune.errors import UserError
from finetune.registry import TaskName

Part = tuple[Sequence[Row], Schema]
_HEAD_ROWS = 50


def by_layout(rows: Sequence[Row]) -> list[Sequence[Row]]:
    """Files with the same columns stay together: they must be read alike, and one alone may be too small to judge."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for _, group in groupby(rows, key=lambda row: row.file):
        own = list(group)
        groups[_layout(own)] += own
    return list(groups.values())


def mixed_parts(groups: list[Sequence[Row]], context: ReadContext, names: Mapping[str, str]) -> list[Part]:
    """Each follows the training data's columns, or else the first labelled file's, where it has them."""
    parts: list[Part] = []
    refusals, following = [], context
    for rows in groups:
        try:
            schema = infer_schema(rows, following, names)
        except Unlabelled as error:
            if len(groups) == 1 or _label_columns(rows):
                raise
            refusals.append(error)
            config = replace(context.config, label_column=NO_LABELS)
            schema = infer_schema(rows, ReadContext(config, needs_labels=False), names)
        parts += _by_label_column(rows, schema, context, names)
        if schema.labels and following.trained_on is None:
            following = replace(context, trained_on=schema)
    if len(refusals) == len(groups):
        raise refusals[0]
    if context.needs_labels and not names:
        _require_one_set_of_classes(
            [part for part in parts if len(part[1].labels) == 1 and part[1].shape is Shape.VALUE]
        )
    return sorted(parts, key=lambda part: not part[1].labels)


def shared_task(parts: Sequence[Part], context: ReadContext) -> TaskName:
    """A file with only whole numbers, or with one label in each row, has the task of the others."""
    tasks: dict[TaskName, str] = {}
    for rows, schema in parts:
        if schema.labels:
            tasks.setdefault(infer_task(rows, schema, context), rows[0].file)
    wider = [task for task in tasks if task != "classification" or len(tasks) == 1]
    if len(wider) > 1 or (len(tasks) > 1 and wider[0] in ("ner", "pos")):
        found = ", ".join(f"{file} ({task})" for task, file in tasks.items())
        raise UserError(f"The files' tasks differ: {found}. Give only the files of one, or name it with --task.")
    return wider[0]


def _require_one_set_of_classes(parts: list[Part]) -> None:
    """Columns of other names that share no class hold something else, as a table of the texts' authors does."""
    seen: dict[str, set[str]] = defaultdict(set)
    for rows, schema in parts if len(parts) > 1 else ():
        cells = cell_values(rows, schema.labels[0])
        found = {part.strip().casefold() for cell in cells for part in re.split("[|;,]", cell)}
        known, name = set[str]().union(*seen.values()), plain_name(schema.labels[0])
        is_scale = all(as_number(value) is not None for value in found | known)
        if name not in seen and len(found) > 1 and len(known) > 1 and found.isdisjoint(known) and not is_scale:
            raise UserError(
                f"Column {schema.labels[0]} of {rows[0].file} shares no label with column {parts[0][1].labels[0]} of"
                f" {parts[0][0][0].file}. Give only the files of one data set, or give the two columns one name."
            )
        seen[name] |= found


def _layout(rows: list[Row]) -> Hashable:
    names = frozenset(name for row in rows[:_HEAD_ROWS] for name in row.cells)
    unnamed = {name: [row.cells.get(name) for row in rows[:_HEAD_ROWS]] for name in names if is_unnamed(name)}
    if not unnamed:
        return names
    # Numbers say nothing of a column, so its content must: where are the tags, or else the longest texts?
    if all(isinstance(cells[0], list | tuple) for cells in unnamed.values()):
        tags = {name: Counter(tag for cell in cells for tag in tags_in(cell, {})) for name, cells in unnamed.items()}
        return names, frozenset(name for name, counts in tags.items() if are_entity_tags(counts))
    return names, max(sorted(unnamed), key=lambda name: len(str(unnamed[name])))


def _label_columns(rows: Sequence[Row]) -> set[str]:
    names = {name for row in rows for name in row.cells}
    named = (name for name in names if plain_name(name) in LABELS)
    return {name for name in named if any(not is_blank(row.cells.get(name)) for row in rows)}


def _by_label_column(
    rows: Sequence[Row], schema: Schema, context: ReadContext, names: Mapping[str, str]
) -> Iterator[Part]:
    """In files that were joined into one, some records have their labels under another key."""
    own = set(schema.labels)
    others = [row for row in rows if own.isdisjoint(row.cells)] if own and context.config.label_column is None else []
    keyed = [row for row in rows if not own.isdisjoint(row.cells)] if others else []
    if not keyed or _label_columns(others) <= {name for row in keyed for name in row.cells}:
        yield rows, schema
        return
    for part in (keyed, others):
        try:
            yield part, infer_schema(part, context, names)
        except Unlabelled:  # their labels are for another task
            yield part, schema
