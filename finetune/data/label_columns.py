"""Which columns hold the labels, once the texts are known: by their shape, their name and their content."""

import re
import shlex
from collections.abc import Mapping, Sequence

from finetune.data.columns import (
    CLASSES,
    LABELS,
    SCALES,
    Column,
    Shape,
    ends_in_class,
    first_named,
    is_identifier,
    is_unnamed,
    listed,
    nested_layout,
    pairs_of,
    tags_in,
)
from finetune.data.tag_schemes import (
    are_capital_tags,
    are_chunks,
    could_be_entity_tags,
    inner_layers,
)
from finetune.data.types import ReadContext, Row, Unlabelled
from finetune.errors import UserError
from finetune.registry import TaskName

TAG_SHAPES = (Shape.ENTITY_TAGS, Shape.WORD_TAGS)
_CLASSES = (Shape.VALUE, Shape.LIST, Shape.EMPTY_LIST)
_SHAPES: dict[TaskName | None, tuple[Shape, ...]] = {
    None: (Shape.SPANS, *TAG_SHAPES, *_CLASSES),
    "ner": (Shape.SPANS, Shape.ENTITY_TAGS, Shape.EMPTY_LIST),
    "pos": (*TAG_SHAPES, Shape.SPANS),
    "classification": _CLASSES,
    "multilabel": _CLASSES,
    "regression": (Shape.VALUE,),
}
PARTS_OF_SPEECH = {"pos", "upos", "xpos"}
_NO_LAYER = r"pred|gold|rater|annotat|chunk"  # in the name of a column of tags


def label_shapes(
    columns: list[Column], chosen: list[Column], words: Column, label_names: Mapping[str, str], task: TaskName | None
) -> dict[Column, Shape]:
    shapes = {column: column.shape(words, label_names) for column in columns}
    tags = [column for column, shape in shapes.items() if shape is Shape.WORD_TAGS]
    if task in ("classification", "multilabel") and not words.is_listed:  # as many labels as words are then chance
        return shapes | {column: Shape.LIST if column.lists else Shape.VALUE for column in tags}
    # Doubtful entity tags count only where they were asked for, or where the file offers nothing else.
    is_wanted = task == "ner" and not {Shape.SPANS, Shape.ENTITY_TAGS} & {*shapes.values()}
    for column in tags if task in (None, "ner") else ():
        is_asked = is_wanted or column in chosen or len(tags) == 1
        is_plain = (task or len(column.piece_counts) > 1) and PARTS_OF_SPEECH.isdisjoint(column.key.split("_"))
        if is_asked and is_plain and could_be_entity_tags(column.piece_counts):
            shapes[column] = Shape.ENTITY_TAGS
    return shapes


def is_misfit(column: Column, shapes: dict[Column, Shape], words: Column, context: ReadContext) -> bool:
    """Whether the column that held the training data's labels holds something else here."""
    fitting = [other for other, shape in shapes.items() if shape in _SHAPES[context.config.task]]
    if not context.needs_labels:
        return is_unnamed(column.name) and not (column in fitting and _looks_like(column, shapes[column], words))
    is_other = bool(column.cells and fitting) and column not in fitting and not column.is_filler
    return is_other and context.config.label_column is None


def with_layers(
    rows: Sequence[Row], shapes: dict[Column, Shape], context: ReadContext, label_names: Mapping[str, str]
) -> list[Column]:
    """Columns of entity tags that hold nested spans between them, the outermost first. Nothing for any others."""
    tagged = [c for c, shape in shapes.items() if shape is Shape.ENTITY_TAGS and not re.search(_NO_LAYER, c.key)]
    tagged = [column for column in tagged if not are_chunks(column.piece_counts)]
    if len(tagged) < 2 or Shape.SPANS in shapes.values() or context.config.task not in (None, "ner"):
        return []
    cells = ([tags_in(row.cells.get(column.name), label_names) for row in rows] for column in tagged)
    layers = [tagged[index] for index in inner_layers(cells)]
    if layers:
        context.notes.add(f"Columns {listed(layers)} are layers of nested spans; --label-column takes one alone.")
    return layers


def choose_labels(shapes: dict[Column, Shape], words: Column, context: ReadContext, file: str) -> list[Column]:
    task = context.config.task
    if predicted := _predicted(shapes, task):
        return [predicted]
    fitting = [column for column, shape in shapes.items() if shape in _SHAPES[task]][::-1]  # the last of equals wins
    likely = sorted(_likely(fitting, shapes, words, context), key=lambda column: _rank(column, shapes[column], task))
    is_guess = not likely or (likely[0].key not in LABELS and shapes[likely[0]] in _CLASSES)
    unread = [column for column, shape in shapes.items() if shape is Shape.NESTED and _names_labels(column)]
    if unread and likely and context.needs_labels:
        if is_guess:  # a column of languages or sources must not stand in for them
            flag = f"--label-column {shlex.quote(str(likely[0]))}"
            raise UserError(f"{nested_layout(unread, file, 'labels')} To learn column {likely[0]}, give {flag}.")
        context.notes.warn(f"Column {listed(unread)} may hold labels too, in a nested layout that is not read.")
    flags = [column for column in fitting[::-1] if column.is_flag and not is_identifier(column.name)]
    wants_flags = task == "multilabel" or (is_guess and context.needs_labels)
    if len(flags) > 1 and wants_flags and not first_named(["label", "labels"], likely):
        rest = f", such as {listed(others)}" if (others := [c for c in likely if c not in flags]) else ""
        context.notes.add(f"Each of these 0/1 columns is a label: {listed(flags)}. --label-column picks others{rest}.")
        return flags
    others = likely
    if is_guess:
        likely = [column for column in likely if ends_in_class(column.name)] or likely
    if not likely or (is_guess and len(likely) > 1):
        if context.needs_labels:
            raise _no_label_column(likely, list(shapes), task, file)
        return []
    if others := [column for column in others if column is not likely[0]]:
        context.notes.add(f"The labels are in column {likely[0]}; --label-column picks another: {listed(others)}.")
        is_tagged = task is None and shapes[likely[0]] in (Shape.SPANS, Shape.ENTITY_TAGS)
        if is_tagged and (intent := first_named(CLASSES, [c for c in others if shapes[c] is Shape.VALUE])):
            context.notes.add(f"With --task joint, one model learns column {intent} too.")
    elif likely[0].key not in LABELS and (len(shapes) > 1 or not is_unnamed(likely[0].name)):
        context.notes.add(f"The labels are in column {likely[0]}; --label-column picks another.")
    return likely[:1]


def _names_labels(column: Column) -> bool:
    return column.key in LABELS or bool(re.search(r"[a-z](?:Annotations?|Label)$|^annotations$", column.name))


def _likely(columns: list[Column], shapes: dict[Column, Shape], words: Column, context: ReadContext) -> list[Column]:
    likely = [column for column in columns if column.key in LABELS or _looks_like(column, shapes[column], words)]
    if first_named(["label", "labels", "spans", "tags"], likely):  # predictions outrank the gold beside them
        likely = [column for column in likely if not column.key.startswith("gold_")]
    if context.config.task != "ner":  # an empty column of spans is all that a tool exports for classes
        likely = [c for c in likely if c.key == "labels" or shapes[c] is not Shape.EMPTY_LIST] or likely
    if context.needs_labels:  # a few rows may be too few to tell by
        rest = [c for c in columns if c.cells and not is_identifier(c.key) and c not in pairs_of(words, [c])]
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


def converted_tags(columns: list[Column], shapes: dict[Column, Shape], task: TaskName | None) -> list[Column]:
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
            f"The labels of {file} could be in column {listed(likely[::-1])}. Name one with --label-column."
        )
    if not others:
        return Unlabelled(
            f"{file} has texts but no labels. Give a table with a column of labels, a word and its tag on each line,"
            " or the folder that holds both the texts and their labels. If its lines do hold labels, their layout is"
            " not one that is read."
        )
    if nested := [column for column in others if column.is_unread_layout]:
        flat = [column for column in others if column.cells and not column.is_nested and not is_identifier(column.key)]
        rest = f" Or check --task, or name a column with --label-column: {listed(flat)}." if flat else ""
        return Unlabelled(nested_layout(nested, file, "labels") + rest)
    return Unlabelled(
        f"Found no labels{f' for the task {task}' if task else ''} in {file}. Check --task, or name their column"
        f" with --label-column: {listed(others)}. Tags that are numbers need --labels."
    )
