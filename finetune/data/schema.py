"""Which columns hold the texts and the labels, and which task they pose: as set, else by name, else by content."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from finetune.data.classes import task_of_classes
from finetune.data.columns import (
    CLASSES,
    LABELS,
    NO_LABELS,
    PAIRS,
    SCALES,
    TEXTS,
    UNKNOWN_COLUMNS,
    WORDS,
    Column,
    Shape,
    as_list,
    as_number,
    as_trained,
    document_column,
    ends_in_class,
    is_identifier,
    is_unnamed,
    plain_name,
    sample_columns,
    table_width,
    tags_in,
)
from finetune.data.tag_schemes import (
    IGNORED_TAG,
    are_capital_tags,
    are_chunks,
    are_entity_tags,
    could_be_entity_tags,
    inner_layers,
)
from finetune.data.types import SOURCE, Columns, ReadContext, Row, Unlabelled, listing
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
_PARTS_OF_SPEECH = {"pos", "upos", "xpos"}
_NO_LAYER = r"pred|gold|rater|annotat|chunk"  # in the name of a column of tags


@dataclass(frozen=True)
class Schema(Columns):
    shape: Shape = field(kw_only=True)


def infer_schema(rows: Sequence[Row], context: ReadContext, label_names: Mapping[str, str]) -> Schema:
    config, file, trained = context.config, rows[0].file, context.trained_on
    columns = sample_columns(rows)
    same = as_trained(trained, columns) if trained else {}
    texts = [same[name] for name in trained.texts if name in same] if trained else []
    labels = [same[name] for name in trained.labels if name in same] if trained else []
    followed, pair = labels, same.get(trained.pair or "") if trained else None
    is_bare = config.label_column == NO_LABELS and not context.needs_labels
    labels = [] if is_bare else labels or resolve_columns(config.label_column, "label", columns, file)
    pair = pair or next(iter(resolve_columns(config.pair_column, "pair", columns, file)), None)
    free = [c for c in without_bookkeeping(columns, config.task) if c not in labels and c is not pair]
    if config.document_column is not None:
        documents = document_column(config.document_column, [column.name for column in columns])
        free = [column for column in free if column.name != documents]
    is_chosen = bool(texts) or config.text_column is not None
    texts, words = _choose_texts(texts, same, free, columns, context, file)
    if clash := next((text for text in texts if text in labels or text is pair), None):
        raise UserError(f"Column {clash} of {file} is named twice. Give texts, pairs and labels a column each.")
    free = [c for c in free if c not in (*texts, words) and (c.key != context.split_by or c.key in LABELS)]
    shapes = _shapes([*free, *labels], labels, words, label_names, config.task)
    if followed and not is_bare and _is_misfit(followed[0], shapes, words, context):
        labels, free = [], [*free, *followed]
    if not labels and not is_bare:
        labels = _converted_tags(columns, shapes, config.task) or _with_layers(rows, shapes, context, label_names)
        labels = labels or _choose_labels(shapes, words, context, file)
    shape = shapes[labels[0]] if labels else Shape.VALUE
    is_tagged = config.task in ("ner", "pos") or shape in (Shape.SPANS, *_TAGS)
    if is_tagged and labels and len(texts) > 1:
        raise UserError(f"The tags or spans of {file} belong to one text. Give one --text-column.")
    free = [column for column in free if column not in labels]
    if pair is None and not is_tagged:
        pair = _find_pair(texts[0], free, is_chosen, context)
    unread = [column for column in free if column is not pair and column.could_be_text]
    if unread and not is_chosen and not is_tagged and context.needs_labels:
        _name_unread(texts[0], unread, columns, context)
    return Schema(
        text=texts[0].name,
        words=words.name if len(texts) == 1 and (words.is_listed or shape in _TAGS) else None,
        pair=pair.name if pair else None,
        labels=tuple(column.name for column in labels),
        width=table_width(columns),
        joined=tuple(column.name for column in texts[1:]),
        unread=tuple(column.name for column in unread if not is_unnamed(column.name)),
        shape=shape,
    )


def infer_task(rows: Sequence[Row], schema: Schema, context: ReadContext) -> TaskName:
    column = schema.labels[0]
    name = plain_name(column).removeprefix("gold_")
    if len(schema.labels) > 1 and schema.shape is not Shape.ENTITY_TAGS:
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
    return task_of_classes(rows, column, schema.shape, context)


def without_bookkeeping(columns: list[Column], task: TaskName | None) -> list[Column]:
    """What the labelling steps write beside texts and labels is neither. A score is a scale only in other files."""
    ours = [
        column
        for column in columns
        if column.key.endswith(SOURCE) or (column.key == "certainty" and None not in map(as_number, column.strings))
    ]
    scores = ("score", "input_score") if ours and task != "regression" else ()
    return [column for column in columns if column not in ours and column.key not in (*scores, *UNKNOWN_COLUMNS)]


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


def _shapes(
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
        is_plain = (task or len(column.piece_counts) > 1) and _PARTS_OF_SPEECH.isdisjoint(column.key.split("_"))
        if is_asked and is_plain and could_be_entity_tags(column.piece_counts):
            shapes[column] = Shape.ENTITY_TAGS
    return shapes


def _is_misfit(column: Column, shapes: dict[Column, Shape], words: Column, context: ReadContext) -> bool:
    """Whether the column that held the training data's labels holds something else here."""
    fitting = [other for other, shape in shapes.items() if shape in _SHAPES[context.config.task]]
    if not context.needs_labels:
        return is_unnamed(column.name) and not (column in fitting and _looks_like(column, shapes[column], words))
    is_other = bool(column.cells and fitting) and column not in fitting and not column.is_filler
    return is_other and context.config.label_column is None


def _choose_texts(
    texts: list[Column],
    same: dict[str, Column],
    free: list[Column],
    columns: list[Column],
    context: ReadContext,
    file: str,
) -> tuple[list[Column], Column]:
    """The columns of texts and that of words: the training data's `texts`, or as set, or by name, or by content."""
    setting, trained = context.config.text_column, context.trained_on
    if setting is not None and not texts:
        settings = setting if isinstance(setting, tuple) else [setting]
        texts = [resolve_columns(one, "text", columns, file)[0] for one in settings]
        return texts, texts[0]
    words = _named(WORDS, [c for c in free if c.is_listed and not c.is_nested])
    if texts and trained:
        if texts[0].is_listed and texts[0].key in WORDS and "text" not in trained.unread and setting is None:
            return [_named(["text"], free) or texts[0]], texts[0]  # the words, and the text that they were cut from
        return texts, same.get(trained.words or "") or (setting is None and words) or texts[0]
    named = _first_of_pair(free) or _named_text(free)
    text = named or _guess_text(free, context, file)
    if trained and trained.texts and text.key not in ("text", *WORDS) and not is_unnamed(text.name):
        rivals = [] if named or trained.pair else [c for c in free if c is not text and c.is_prose]
        _require_stand_in(text, rivals, trained, context, file)
    return [text], words or text


def _require_stand_in(text: Column, rivals: list[Column], trained: Columns, context: ReadContext, file: str) -> None:
    """The training data's columns are not all here. Another may take their place where it is the only one."""
    wanted = listing([name.removeprefix("column_") for name in (*trained.texts, trained.pair) if name])
    if rivals or text.key in map(plain_name, (*trained.unread, *(trained.texts if trained.joined else ()))):
        raise UserError(
            f"The training data's texts were in column {wanted}, but {file} has {_names([text, *rivals])}."
            " Give it the same columns, or name the one to read with --text-column."
        )
    if text.key != plain_name(trained.text):
        context.notes.add(f"Column {text} is read in the place of the training data's {wanted}.")


def _name_unread(text: Column, unread: list[Column], columns: list[Column], context: ReadContext) -> None:
    flags = [f"--text-column {shlex.quote(str(column))}" for column in columns if column is text or column in unread]
    context.notes.warn(
        f"There is text in column {_names(unread)} too, which is not read. To join it to the text, give"
        f" {' '.join(flags[:8])}. For a pair of texts, give --pair-column."
    )


def _with_layers(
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
        context.notes.add(f"Columns {_names(layers)} are layers of nested spans; --label-column takes one alone.")
    return layers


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
    flat = [c for c in columns if not c.is_nested and c.key not in LABELS and not is_identifier(c.key)]
    if not flat or (context.needs_labels and not any(column.letters for column in flat)):
        raise _no_text_column(columns, file)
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
        if context.needs_labels and {string.lower() for string in text.strings} <= {"true", "false"}:
            raise _no_text_column(columns, file)
    if table_width(columns) > 2 or text is not columns[0]:
        context.notes.add(f"The texts are in column {text}; --text-column picks another.")
    return text


def _no_text_column(columns: list[Column], file: str) -> UserError:
    return UserError(f"Found no texts in {file}. Name their column with --text-column: {_names(columns)}.")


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


def _find_pair(text: Column, columns: list[Column], is_chosen: bool, context: ReadContext) -> Column | None:
    pair = next(iter(_pairs_of(text, columns)), None)
    prose = [column for column in columns if column.is_prose and not column.name.startswith("gold_")]
    if is_chosen:
        if pair:
            context.notes.add(f"Column {pair} is not used; --pair-column makes it each text's pair.")
        return None
    if pair is None and len(prose) == 1 and is_unnamed(text.name):
        pair = prose[0]
    if pair and pair.key != "pair":
        context.notes.add(f"Columns {text} and {pair} are read as a pair; --text-column takes one alone.")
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
        rest = f", such as {_names(others)}" if (others := [c for c in likely if c not in flags]) else ""
        context.notes.add(f"Each of these 0/1 columns is a label: {_names(flags)}. --label-column picks others{rest}.")
        return flags
    others = likely
    if is_guess:
        likely = [column for column in likely if ends_in_class(column.name)] or likely
    if not likely or (is_guess and len(likely) > 1):
        if context.needs_labels:
            raise _no_label_column(likely, list(shapes), task, file)
        return []
    if others := [column for column in others if column is not likely[0]]:
        context.notes.add(f"The labels are in column {likely[0]}; --label-column picks another: {_names(others)}.")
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
        rest = [c for c in columns if c.cells and not is_identifier(c.key) and c not in _pairs_of(words, [c])]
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
    tags = (tag for row in rows for tag in tags_in(row.cells.get(column), {}))
    are_numbers = all(tag.isdecimal() or tag in (IGNORED_TAG, "") for tag in tags)
    if are_numbers and context.needs_labels and not context.config.labels and not _PARTS_OF_SPEECH & {*words}:
        raise UserError(
            f"The tags of {rows[0].file} are numbers, which could mark spans. Give their names, in order from 0, with"
            " --labels, or keep the numbers with --task pos."
        )
    return "pos"
