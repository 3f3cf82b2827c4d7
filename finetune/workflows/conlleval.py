"""A tagger's answers in the layout that conlleval reads: word, gold tag and predicted tag."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, tee
from typing import BinaryIO

from finetune.console import log
from finetune.data.tag_schemes import IGNORED_TAG
from finetune.data.types import Example, Notes, Prediction, Span
from finetune.data.words import tags_from_spans
from finetune.data.write import column_words, marked_tags, word_tags
from finetune.errors import UserError
from finetune.metrics.report import known_spans
from finetune.metrics.spans import tagged_text
from finetune.models.base import MAX_ITEMS, Model, is_answered


def write_conlleval(model: Model, examples: Iterable[Example], output: BinaryIO) -> None:
    """Input without labels gets no column of gold."""
    examples, notes = iter(examples), Notes()
    head = list(islice(examples, MAX_ITEMS))
    has_gold = any(example.is_labelled for example in head)
    inputs, copies = tee(chain(head, examples))
    if model.task == "joint":
        notes.add("CoNLL holds the slots alone; a .jsonl file has the intents too.")
    for answer, example in zip(model.stream(inputs), copies, strict=True):
        if not is_answered(answer):
            raise UserError(f"{example.where}: the model gave no answer, which tags cannot show. Write a .jsonl file.")
        words, gold, found = (_tags if model.task == "pos" else _spans)(example, answer, notes)
        # conlleval splits a line at any white space, and takes -X- for the end of a sentence.
        spelled = ("_X_" if word == "-X-" else word for word in words)
        for row in zip(spelled, *([gold] if has_gold else []), found, strict=True):
            output.write(" ".join(re.sub(r"\s|^$", "_", cell) for cell in row).encode(errors="replace") + b"\n")
        output.write(b"\n" if words else b"")
    for note in notes.lines():
        log(note)


TaggedWords = tuple[Sequence[str], Sequence[str], Sequence[str]]  # words, gold and predictions


def _tags(example: Example, answer: Prediction, notes: Notes) -> TaggedWords:
    words = answer.tokens or ()
    return words, word_tags(example) or [IGNORED_TAG] * len(words), answer.tags or ()


def _spans(example: Example, answer: Prediction, notes: Notes) -> TaggedWords:
    unmarked = replace(example, unknown=())  # only the types that the file does not mark are left out
    gold, found = example.spans or (), [Span(*span[:3]) for span in known_spans(unmarked, answer.spans)]
    words = column_words(replace(example, spans=(*gold, *found)))
    lost = sum(tagged_text(spans, words).untaggable for spans in (gold, found))
    notes.count(
        "Nested spans and others that tags cannot hold, left out; a .jsonl file keeps them", example.where, lost
    )
    tags = (
        ["?"] * len(words) if example.spans is None else marked_tags(example, tags_from_spans(gold, words), words, "?")
    )
    return [example.text[start:end] for start, end in words], tags, tags_from_spans(found, words)
