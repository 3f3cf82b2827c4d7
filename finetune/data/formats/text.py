"""One example on each line: plain text, and fastText's labelled lines."""

import re
from collections.abc import Iterator

from finetune.data.io import TextFile
from finetune.data.types import ReadContext, Row

_FASTTEXT_LABEL = r"(?<!\S)__label__(\S+)\s?"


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
