"""One example on each line: plain text, fastText's lines, a label first or last, or a tag after each word."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from finetune.data.io import TextFile
from finetune.data.tag_schemes import are_capital_tags, are_entity_tags
from finetune.data.types import ReadContext, Row, excerpt, place
from finetune.errors import UserError

_FASTTEXT_LABEL = r"(?<!\S)__label__(\S+)\s?"
_TREC_LABEL = r"[A-Z]+:[a-z]+"
# Unlike the first words of prose, these can only be labels.
_LABEL = r"[-+]?\d{1,3}|[A-Z]{2,}|[A-Za-z]+(?:_[A-Za-z0-9]+)+|(?i:pos|neg|positive|negative|neutral|spam|ham)"
_SENTIMENTS = ("@positive", "@negative", "@neutral")  # which end the lines of the Financial PhraseBank
_INTENT = " <=> "  # after the tagged words, in copies of ATIS and SNIPS
_HEAD_LINES = 200


def read_plain(file: TextFile, context: ReadContext) -> Iterator[Row]:
    if len(file.head) > 1 and all("\t" in line.strip() for line in file.head):
        context.notes.add("Each line is read as one text, with its tabs; --text-column takes one column.")
    for number, line in enumerate(file.lines, 1):
        if not context.needs_labels or line.strip():
            yield Row({"text": line.rstrip("\r\n")}, file.name, number)


def is_fasttext(file: TextFile, context: ReadContext) -> bool:
    filled = [line for line in file.head if line.strip()]
    return 2 * sum(bool(re.search(_FASTTEXT_LABEL, line)) for line in filled) >= len(filled) > 0


def read_fasttext(file: TextFile, context: ReadContext) -> Iterator[Row]:
    label = re.compile(_FASTTEXT_LABEL)
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield Row({"text": label.sub("", line).strip(), "label": label.findall(line) or None}, file.name, number)


def is_label_first(file: TextFile, context: ReadContext) -> bool:
    lines = [line.split(maxsplit=1) for line in file.head if line.strip()]
    firsts = [words[0] for words in lines]
    if not lines or sum(len(words) == 2 for words in lines) < 0.9 * len(lines):
        return False
    if all(re.fullmatch(_TREC_LABEL, first) for first in firsts):
        return True
    if not context.needs_labels or not 1 < len(set(firsts)) <= max(len(firsts) / 2, 2):
        return False
    is_said = file.suffix == ".label" or context.config.label_column == 1
    is_shouted = all(line == line.upper() != line.lower() for line in file.head if line.strip())
    return is_said or (len(firsts) > 2 and not is_shouted and all(re.fullmatch(_LABEL, first) for first in firsts))


def read_label_first(file: TextFile, context: ReadContext) -> Iterator[Row]:
    context.notes.add("The first word of each line is read as its label.")
    for number, line in enumerate(file.lines, 1):
        if words := line.strip().split(maxsplit=1):
            coarse = {"coarse_label": words[0].partition(":")[0]} if re.fullmatch(_TREC_LABEL, words[0]) else {}
            yield Row({"label": words[0], "text": "".join(words[1:]), **coarse}, file.name, number)


def is_label_last(file: TextFile, context: ReadContext) -> bool:
    lines = [line.strip() for line in file.head if line.strip()]
    return sum(line.endswith(_SENTIMENTS) and "\t" not in line for line in lines) > 0.9 * len(lines)


def read_label_last(file: TextFile, context: ReadContext) -> Iterator[Row]:
    for number, line in enumerate(file.lines, 1):
        if line := line.strip():
            text, _, label = line.rpartition("@") if line.endswith(_SENTIMENTS) else (line, "", None)
            yield Row({"text": text.strip(), "label": label}, file.name, number)


def is_slash_tagged(file: TextFile, context: ReadContext) -> bool:
    return _tag_separator(_head_pieces(file)) is not None


def read_slash_tagged(file: TextFile, context: ReadContext) -> Iterator[Row]:
    head = _head_pieces(file)
    separator = _tag_separator(head) or "/"
    # WikiNER and spaCy put a part of speech between the word and its entity tag.
    inner = [[piece.rpartition(separator)[0] for piece in line] for line in head]
    columns = ("tags", "pos") if _tag_separator(inner) == separator else ("tags",)
    for number, line in enumerate(file.lines, 1):
        tagged, _, intent = line.partition(_INTENT)
        parts = [piece.rsplit(separator, len(columns)) for piece in re.findall(r"[^ \t\r\n]+", tagged)]
        if stray := next((part for part in parts if len(part) <= len(columns) or not all(part)), None):
            raise UserError(
                f"{place(file.name, number)}: {excerpt(separator.join(stray))} is not a word with its tag, as the"
                f" others are. Write it as word{f'{separator}TAG' * len(columns)}."
            )
        if parts:
            cells: dict[str, Any] = {"tokens": [part[0].replace("\\/", "/") for part in parts]}  # the Treebank's escape
            cells |= {name: [part[-back] for part in parts] for back, name in enumerate(columns, 1)}
            yield Row(cells | {"intent": intent.strip()} if intent else cells, file.name, number)


def _head_pieces(file: TextFile) -> list[list[str]]:
    return [line.partition(_INTENT)[0].split()[:_HEAD_LINES] for line in file.head[:_HEAD_LINES] if line.strip()]


def _tag_separator(lines: list[list[str]]) -> str | None:
    """What stands between each word and its tag. A list of paths or dates has one on each line, and no tags."""
    pieces = [piece for line in lines for piece in line]
    for separator in "/_|:" if len(pieces) >= 1.5 * len(lines) > 0 else "":
        parts = (piece.rpartition(separator) for piece in pieces)
        tags = Counter(tag for word, _, tag in parts if word and re.fullmatch(r"[^\d\s]\S{,39}", tag))
        are_short = separator == "/" and len(tags) <= len(pieces) / 2 and sum(map(len, tags)) <= 5 * len(tags)
        are_capitals = separator != ":" and are_capital_tags(tags)  # a log has level:INFO
        if tags.total() >= 0.9 * len(pieces) and (are_entity_tags(tags) or are_capitals or are_short):
            return separator
    return None
