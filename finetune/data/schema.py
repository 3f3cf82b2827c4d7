"""Which columns hold the texts and the labels, and which task they pose: as set, else by name, else by content."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from finetune.data.classes import task_of_classes
from finetune.data.columns import (
    CLASSES,
    END_KEYS,
    LABELS,
    NO_LABELS,
    PAIRS,
    START_KEYS,
    TEXTS,
    UNKNOWN_COLUMNS,
    WORDS,
    Column,
    Shape,
    are_more_than_words,
    as_list,
    as_number,
    as_trained,
    document_column,
    ends_in_class,
    first_named,
    is_identifier,
    is_unnamed,
    listed,
    nested_layout,
    pairs_of,
    plain_name,
    sample_columns,
    table_width,
    tags_in,
)
from finetune.data.label_columns import (
    PARTS_OF_SPEECH,
    TAG_SHAPES,
    choose_labels,
    converted_tags,
    is_misfit,
    label_shapes,
    with_layers,
)
from finetune.data.spans import is_edge, text_of_spans
from finetune.data.tag_schemes import (
    IGNORED_TAG,
    are_entity_tags,
)
from finetune.data.types import SOURCE, Columns, ReadContext, Row, Unlabelled, excerpt, listing
from finetune.errors import UserError
from finetune.registry import TaskName

_FILE_NAME = r"(?i)(?!https?:)\S+\.(?:txt|pdf|docx?|html?|eml|png|jpe?g|wav|mp3)"


@dataclass(frozen=True)
class Schema(Columns):
    shape: Shape = field(kw_only=True)


def infer_schema(rows: Sequence[Row], context: ReadContext, label_names: Mapping[str, str]) -> Schema:
    config, file, trained = context.config, rows[0].file, context.trained_on
    if config.task == "joint":
        return _joint_schema(rows, context, label_names)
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
    shapes = label_shapes([*free, *labels], labels, words, label_names, config.task)
    if followed and not is_bare and is_misfit(followed[0], shapes, words, context):
        labels, free = [], [*free, *followed]
    if not labels and not is_bare:
        labels = converted_tags(columns, shapes, config.task) or with_layers(rows, shapes, context, label_names)
        labels = labels or choose_labels(shapes, words, context, file)
    shape = shapes[labels[0]] if labels else Shape.VALUE
    if shape is Shape.SPANS and not is_chosen and (own := _marked_text(rows, labels[0], texts[0], free)) != texts[0]:
        texts, words, free = [own], words if words.is_listed else own, [c for c in (*texts, *free) if c is not own]
    is_usual = texts[0] is _first_of_pair(columns) or texts[0].key in (*TEXTS, *WORDS)
    if not is_chosen and not is_usual and (table_width(columns) > 2 or texts[0] is not columns[0]):
        context.notes.add(f"The texts are in column {texts[0]}; --text-column picks another.")
    if context.needs_labels and not is_chosen:
        _refuse_other_than_texts(texts[0], file)
    if context.needs_labels and labels and shape is Shape.VALUE and config.task in (None, "ner"):
        _refuse_span_on_each_row(texts[0], columns, file)
    is_tagged = config.task in ("ner", "pos") or shape in (Shape.SPANS, *TAG_SHAPES)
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
        words=words.name if len(texts) == 1 and (words.is_listed or shape in TAG_SHAPES) else None,
        pair=pair.name if pair else None,
        labels=tuple(column.name for column in labels),
        width=table_width(columns),
        joined=tuple(column.name for column in texts[1:]),
        unread=tuple(column.name for column in unread if not is_unnamed(column.name)),
        shape=shape,
    )


def _joint_schema(rows: Sequence[Row], context: ReadContext, label_names: Mapping[str, str]) -> Schema:
    """The slots are found as for ner, and the intent among the other columns as for classification."""
    config, trained = context.config, context.trained_on
    is_bare = config.label_column == NO_LABELS
    named = [] if is_bare else resolve_columns(config.label_column, "label", sample_columns(rows), rows[0].file)
    tagged = [column.name for column in named if column.lists or are_entity_tags(column.piece_counts)]
    intent = next((column.name for column in named if column.name not in tagged), None)
    as_slots = replace(config, task="ner", label_column=NO_LABELS if is_bare else ",".join(tagged) or None)
    slots = infer_schema(rows, replace(context, config=as_slots), label_names)
    if not slots.labels:
        return slots
    if slots.labels[0].startswith("gold_") and "gold_label" in rows[0].cells:  # beside what `predict` answered
        intent = intent or "gold_label"
    taken = {*slots.labels, slots.words} - {slots.text}
    rest = [row._replace(cells={name: cell for name, cell in row.cells.items() if name not in taken}) for row in rows]
    as_classes = replace(config, task="classification", text_column=slots.text, label_column=intent)
    followed = replace(trained, labels=(trained.intent,)) if trained and trained.intent else None
    try:
        classes = infer_schema(rest, replace(context, config=as_classes, trained_on=followed), {})
    except Unlabelled:
        other_task = "" if trained else ", or give --task ner"
        raise Unlabelled(
            f"{rows[0].file} has slots, but no column of intents. Give each text one{other_task}."
        ) from None
    if not classes.labels:
        return replace(slots, labels=())
    found = classes.labels[0]
    if not (intent or is_unnamed(found) or ends_in_class(found) or (trained and found == trained.intent)):
        raise UserError(
            f"{rows[0].file} has no column named intent. If column {found} holds them, give --label-column."
        )
    return replace(slots, intent=found)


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
    if column := next(iter(exact), None) or first_named([plain_name(str(setting))], columns):
        return [column]
    if role == "label" and "," in str(setting):
        parts = [int(part) if part.strip().isdecimal() else part for part in str(setting).split(",")]
        return [resolve_columns(part, role, columns, file, flag)[0] for part in parts]
    raise UserError(f"{file} has no column {setting}. Give --{flag or f'{role}-column'} one of: {listed(columns)}.")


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
    words = first_named(WORDS, [c for c in free if c.is_listed and not c.is_nested])
    if texts and trained:
        if texts[0].is_listed and texts[0].key in WORDS and "text" not in trained.unread and setting is None:
            return [first_named(["text"], free) or texts[0]], texts[0]  # the words, and the text they were cut from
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
            f"The training data's texts were in column {wanted}, but {file} has {listed([text, *rivals])}."
            " Give it the same columns, or name the one to read with --text-column."
        )
    if text.key != plain_name(trained.text):
        context.notes.add(f"Column {text} is read in the place of the training data's {wanted}.")


def _name_unread(text: Column, unread: list[Column], columns: list[Column], context: ReadContext) -> None:
    flags = [f"--text-column {shlex.quote(str(column))}" for column in columns if column is text or column in unread]
    context.notes.warn(
        f"There is text in column {listed(unread)} too, which is not read. To join it to the text, give"
        f" {' '.join(flags[:8])}. For a pair of texts, give --pair-column."
    )


def _first_of_pair(columns: list[Column]) -> Column | None:
    keys = {column.key for column in columns}
    return first_named(["text", *(first for first, second in PAIRS if second in keys)], columns)


def _named_text(columns: list[Column]) -> Column | None:
    """Beside prose, a "review" of numbers or a "question" of yes and no is not the text."""
    if any(column.is_prose for column in columns):
        columns = [c for c in columns if c.is_listed or not c.cells or (c.letters and not c.is_one_word_class)]
    return first_named(TEXTS + WORDS, columns)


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
    return text


def _marked_text(rows: Sequence[Row], spans: Column, guess: Column, others: list[Column]) -> Column:
    """Beside its masked copy or its summary, only the spans tell which is the text."""
    rivals = {column.name: column for column in (guess, *others) if not column.is_listed and not column.is_nested}
    return guess if guess.name not in rivals else rivals[text_of_spans(rows, spans.name, list(rivals))]


def _refuse_other_than_texts(text: Column, file: str) -> None:
    flag = f"--text-column {shlex.quote(str(text))}"
    if text.strings and all(re.fullmatch(_FILE_NAME, string) for string in text.strings):
        raise UserError(
            f"Column {text} of {file} holds the names of files, such as {excerpt(text.strings[0])}. Put each file's"
            f" content in place of its name, or give {flag} to learn from the names."
        )
    if text.is_listed and text.key not in (*TEXTS, *WORDS) and are_more_than_words([*text.piece_counts.elements()]):
        raise UserError(
            f"Column {text} of {file} holds several texts in one record. Give each text a record of its own, with its"
            f" label, or give {flag} to join them."
        )


def _refuse_span_on_each_row(text: Column, columns: list[Column], file: str) -> None:
    """Its types would pass for classes of the whole text. A recording's starts and ends do not land on words."""
    start, end = (first_named(map(plain_name, keys), columns) for keys in (START_KEYS, END_KEYS))
    if start is None or end is None:
        return
    landed = 0
    for index, cell in start.cells.items():
        own, first, last = str(text.cells.get(index, "")), as_number(cell), as_number(end.cells.get(index))
        if first is not None and last is not None and first.is_integer() and last.is_integer() and 0 <= first < last:
            is_part = last - first < len(own)
            landed += is_part and is_edge(own, int(first)) and (is_edge(own, int(last)) or is_edge(own, int(last) + 1))
    if landed > 0.8 * len(start.cells):
        raise UserError(
            f"Each row of {file} marks one span, from column {start} to column {end}. Give each text one row, with a"
            " column spans such as [[START, END, LABEL], ...], or give --task classification to label whole texts."
        )


def _no_text_column(columns: list[Column], file: str) -> UserError:
    if nested := [column for column in columns if column.is_nested]:
        return UserError(nested_layout(nested, file, "texts"))
    return UserError(f"Found no texts in {file}. Name their column with --text-column: {listed(columns)}.")


def _require_filled_text(guess: Column, columns: list[Column], file: str) -> None:
    """With no prose in sight, an empty column is likelier to be the texts' than one of classes is."""
    doubted = columns if guess.is_one_word_class else list(dropwhile(lambda column: not column.cells, columns[::-1]))
    if not guess.is_prose and (empty := [column for column in doubted if not column.cells]):
        raise UserError(
            f"Found no texts in {file}: column {empty[0]} is empty. Fill it, or name another with --text-column."
        )


def _wordiness(column: Column) -> tuple[bool, bool, float]:
    return not are_entity_tags(column.piece_counts), column.is_prose, column.letters * len(column.piece_counts)


def _find_pair(text: Column, columns: list[Column], is_chosen: bool, context: ReadContext) -> Column | None:
    pair = next(iter(pairs_of(text, columns)), None)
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


def _task_of_word_tags(rows: Sequence[Row], column: str, context: ReadContext) -> TaskName:
    words = plain_name(column).split("_")
    if "ner" in words:
        return "ner"
    tags = (tag for row in rows for tag in tags_in(row.cells.get(column), {}))
    are_numbers = all(tag.isdecimal() or tag in (IGNORED_TAG, "") for tag in tags)
    if are_numbers and context.needs_labels and not context.config.labels and not PARTS_OF_SPEECH & {*words}:
        raise UserError(
            f"The tags of {rows[0].file} are numbers, which could mark spans. Give their names, in order from 0, with"
            " --labels, or keep the numbers with --task pos."
        )
    return "pos"
