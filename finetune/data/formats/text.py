"""One example on each line: plain text, and fastText's labelled lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from finetune.data.rows import Context, Row

_MOST_LINES_ABOVE_A_FENCE = 10
_FASTTEXT_LABEL = r"(?<!\S)__label__(\S+)\s?"


class TextFile(NamedTuple):
    name: str
    suffix: str
    head: list[str]  # the first lines, to look at
    lines: Iterator[str]  # every line, from the first

    def unfenced(self) -> "TextFile":
        if not is_fenced(self.head):
            return self
        return self._replace(head=list(without_fence(self.head)), lines=without_fence(self.lines))


def is_fenced(head: Sequence[str]) -> bool:
    """Whether the data was copied from a Markdown page or a chat, with the fence around it."""
    return any(line.startswith("```") for line in head[:_MOST_LINES_ABOVE_A_FENCE])


def without_fence(lines: Iterable[str]) -> Iterator[str]:
    """Only the first and the last filled line count, so that a quoted cell keeps its own. Lines keep their numbers."""
    held: list[str] = []
    is_first = True
    for line in lines:
        if line.strip():
            yield from held
            held = []
        if is_first and re.fullmatch(r"```[\w-]*\s*", line):
            yield line[len(line.rstrip("\r\n")) :]
        elif held or line.strip() == "```":
            held.append(line)
        else:
            yield line
        is_first = is_first and not line.strip()


def read_plain(file: TextFile, context: Context) -> Iterator[Row]:
    if len(file.head) > 1 and all("\t" in line.strip() for line in file.head):
        context.notes.add("Each line is read as one text, with its tabs; --text-column takes one column.")
    for number, line in enumerate(file.lines, 1):
        if not context.needs_labels or line.strip():
            yield Row({"text": line.rstrip("\r\n")}, file.name, number)


def is_fasttext(file: TextFile, context: Context) -> bool:
    filled = [line for line in file.head if line.strip()]
    return 2 * sum(bool(re.search(_FASTTEXT_LABEL, line)) for line in filled) >= len(filled) > 0


def read_fasttext(file: TextFile, context: Context) -> Iterator[Row]:
    label = re.compile(_FASTTEXT_LABEL)
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield Row({"text": label.sub("", line).strip(), "label": label.findall(line) or None}, file.name, number)
