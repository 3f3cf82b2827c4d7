"""Records in the layout of a tool or a data set, as ordinary texts, labels and spans, whatever file holds them."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from finetune.data.columns import LABELS, TEXTS, as_list, as_strings, is_blank, is_span, plain_name
from finetune.data.formats import label_studio, prodigy
from finetune.data.formats.offsets import Convention, locate_words, move_offsets
from finetune.data.spans import parse_span, quoted_span
from finetune.data.types import ReadContext, Row, excerpt
from finetune.data.words import token_bounds
from finetune.errors import UserError

Layout = tuple[str, set[str], Callable[[Row, ReadContext], Row]]
_STREAM_BATCH_ROWS, _LARGE_BATCH_ROWS, _HEAD_ROWS = 1_000, 20_000, 100
_MASSIVE_SLOT = r"\[([^\[\]:]+) : ([^\[\]]+)\]"


def ordinary_rows(rows: Iterator[Row], context: ReadContext, is_live: bool = False) -> Iterator[Row]:
    """Labelled data is judged whole where it is held in memory anyway. A stream is judged in batches."""
    size: int | None = 1 if is_live else _STREAM_BATCH_ROWS
    if context.needs_labels:
        size = _LARGE_BATCH_ROWS if context.is_large else None
    decided: dict[str, Convention] = {}
    while batch := list(islice(rows, size)):
        names = set(chain.from_iterable(row.cells for row in batch))
        if context.needs_labels and prodigy.QUESTION in names:  # the answers on one text may lie anywhere
            batch += rows
        for title, keys, convert in _layouts(batch[:_HEAD_ROWS], names, context):
            if keys <= names:
                context.formats[batch[0].file] = title
                batch = [convert(row, context) if keys & row.cells.keys() else row for row in batch]
        if prodigy.QUESTION in names:
            batch = prodigy.with_answers(batch, context)
        label_studio.mend_flat_export(batch, names, context)
        move_offsets(batch, context, decided)
        yield from batch


def _layouts(head: list[Row], names: set[str], context: ReadContext) -> Iterator[Layout]:
    """Each with the keys that show it, and what makes its rows ordinary."""
    yield "GLiNER", {"tokenized_text", "ner"}, _from_gliner
    yield "MASSIVE", {"utt", "annot_utt"}, _from_massive
    # Beside a text or a label of the record's own, an assistant's answer is no label.
    if _turns(head[0]) and {*TEXTS, *LABELS}.isdisjoint(map(plain_name, names)) and context.config.text_column is None:
        yield "chat messages", {"messages"}, _from_chat
    if any(map(_is_cluener, head)):
        yield "CLUENER", {"label"}, _from_cluener


def _turns(row: Row) -> list[dict[str, Any]]:
    return [turn for turn in label_studio.dicts(row.cells.get("messages")) if "role" in turn]


def _from_chat(row: Row, context: ReadContext) -> Row:
    """OpenAI's fine-tuning files: the user gives the text, and the assistant its label."""
    texts, labels = ([t.get("content") for t in _turns(row) if t["role"] == role] for role in ("user", "assistant"))
    if len(texts) != 1 or len(labels) > 1 or not all(isinstance(one, str) for one in (*texts, *labels)):
        raise UserError(
            f"{row.where}: this chat is not one text and its label. Give each record one message from the user and"
            " one from the assistant, each a string."
        )
    context.notes.add("The user's message is read as the text, and the assistant's as its label.")
    others = {name: cell for name, cell in row.cells.items() if name != "messages"}
    return row._replace(cells={"text": texts[0], **({"label": labels[0]} if labels else {}), **others})


def _from_cluener(row: Row, context: ReadContext) -> Row:
    """Its spans are {TYPE: {NAME: [[FIRST, LAST], ...]}}."""
    if row.cells["label"] is None:
        return row
    try:
        spans = [
            {"start": first, "end": last + 1, "label": label, "text": name}
            for label, names in row.cells["label"].items()
            for name, places in names.items()
            for first, last in places
        ]
    except AttributeError, TypeError, ValueError:
        raise UserError(
            f"{row.where}: the label {excerpt(row.cells['label'])} is not in CLUENER's layout, as others are. Give"
            " {TYPE: {NAME: [[FIRST, LAST]]}}."
        ) from None
    context.offsets[row.file, "label"] = str(Convention(shift=(0, 1)))
    return row._replace(cells=row.cells | {"label": spans})


def _is_cluener(row: Row) -> bool:
    cell = row.cells.get("label")
    names = next(iter(cell.values()), None) if isinstance(cell, dict) else None
    places = next(iter(names.values()), None) if isinstance(names, dict) else None
    return isinstance(places, list) and any(isinstance(place, list) for place in places)


def _from_gliner(row: Row, context: ReadContext) -> Row:
    """Its spans count words, and include their last."""
    cells = dict(row.cells)
    marked = as_list(cells.pop("ner", None))
    if (marked and not is_span(marked[0])) or (marked is None and not is_blank(row.cells.get("ner"))):
        return row
    try:
        words = as_strings(cells.pop("tokenized_text", None))
        spans = [span for item in marked or () for span, _ in parse_span(item)]
        if stray := next((span for span in spans if not span.start <= span.end < len(words)), None):
            raise UserError(
                f"the span {excerpt(list(stray))} does not fit its {len(words):,} words. In GLiNER's layout, give the"
                " first and the last word of a span, counted from 0."
            )
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None
    text = cells.pop("text", None)
    if not isinstance(text, str) or (bounds := locate_words(words, text)) is None:
        text, bounds = " ".join(words), token_bounds(words)
    found = [quoted_span(text, bounds[first][0], bounds[last][1], label) for first, last, label in spans]
    column = "ner" if context.config.label_column == "ner" else "spans"
    context.offsets[row.file, column] = "offsets in words and inclusive ends"
    return row._replace(cells={"text": text, "tokens": words, **cells, column: None if marked is None else found})


def _from_massive(row: Row, context: ReadContext) -> Row:
    """A slot is marked as [name : words], with spaces around it that a Chinese or Japanese text does not have."""
    cells = dict(row.cells)
    text, marked = cells.pop("utt", None) or "", cells.pop("annot_utt", None) or ""
    if not isinstance(text, str) or not isinstance(marked, str):
        return row
    pieces = re.split(_MASSIVE_SLOT, marked)  # before a slot, its name, its words, and so on
    plain, slots = "", []
    for before, name, words in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        plain += before + words
        slots.append((len(plain) - len(words), len(plain), name.strip()))
    plain += pieces[-1]
    old, new = ([index for index, c in enumerate(one) if not c.isspace()] for one in (plain, text))
    if "".join(plain.split()) == "".join(text.split()):
        places = dict(zip(old, new, strict=True))
        kept = (([places[index] for index in range(*slot[:2]) if index in places], slot[2]) for slot in slots)
        slots = [(own[0], own[-1] + 1, name) for own, name in kept if own]
    elif slots:
        context.notes.count("Rows whose annot_utt has other words than utt, read from annot_utt", row.where)
        text = plain
    if "partition" in cells and context.needs_labels:
        context.notes.add("The column partition does not choose rows: those of train, dev and test are all read.")
    chosen = (context.config.text_column, context.trained_on and context.trained_on.text)
    context.offsets[row.file, "spans"] = "marked in annot_utt"
    spans = [quoted_span(text, *slot) for slot in slots] if marked.strip() else None
    return row._replace(cells={"utt" if "utt" in chosen else "text": text, **cells, "spans": spans})
