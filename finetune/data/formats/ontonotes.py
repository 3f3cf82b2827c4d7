"""OntoNotes, as CoNLL-2012 lays it out: entities in brackets, and a further column for each predicate."""

import re
from collections.abc import Iterator
from itertools import groupby

from finetune.data.formats.text import TextFile
from finetune.data.rows import Context, Row, place
from finetune.data.tag_schemes import OUTSIDE
from finetune.errors import UserError

# A document, a part and a position; the word and its part of speech; five more; the entity, as (GPE*, * or *).
_WORD = r"\S+\s+\d+\s+\d+\s+(\S+)\s+(\S+)(?:\s+\S+){5}\s+(?=[(*])(?:\((\w+))?\*?(\))?(?:\s|$)"


def _is_word(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def matches(file: TextFile, context: Context) -> bool:
    return bool(re.match(_WORD, next(filter(_is_word, file.head), "")))


def read(file: TextFile, context: Context) -> Iterator[Row]:
    for are_words, group in groupby(enumerate(file.lines, 1), key=lambda numbered: _is_word(numbered[1])):
        if are_words:
            lines = list(group)
            columns = zip(*_words(lines, file.name), strict=True)
            yield Row(dict(zip(("tokens", "pos_tags", "ner_tags"), columns, strict=True)), file.name, lines[0][0])


def _words(lines: list[tuple[int, str]], file: str) -> Iterator[tuple[str, str, str]]:
    inside = None
    for number, line in lines:
        if not (match := re.match(_WORD, line)):
            raise UserError(f"{place(file, number)} lacks the columns of OntoNotes that other lines have. Correct it.")
        word, part_of_speech, opens, closes = match.groups()
        yield word, part_of_speech, f"B-{opens}" if opens else f"I-{inside}" if inside else OUTSIDE
        inside = None if closes else opens or inside
