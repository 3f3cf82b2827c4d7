"""Which lines of a file go with which row."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

EVERY_PART = -1  # the owner of a header

_DOCUMENT = r"-DOCSTART-|#\s*(?:newdoc|begin document)\b"


def owners(starts: Sequence[int], parts: Sequence[int], length: int, shared: Collection[int] = ()) -> list[int]:
    """The part of each line, counted from 0. A row has all the lines up to the next one's, so none is lost."""
    found = [EVERY_PART] * starts[0]
    for part, (start, end) in zip(parts, pairwise([*starts, length]), strict=True):
        found += [part] * (end - start)
    for line in shared:
        found[line] = EVERY_PART
    return found


def sentence_starts(lines: Sequence[str], words: Sequence[int]) -> list[int]:
    """Where each sentence starts with the comments and document mark above it, given where its words do."""
    start = words[0]
    while start and re.match(r"\ufeff?(?:\s*$|-DOCSTART-|#(?!\s*global\.))", lines[start - 1]):
        start -= 1
    starts = [_after_gap(lines, start, words[0])]
    for start, following in pairwise(words):
        while start < following and lines[start].strip() and not lines[start].startswith("-DOCSTART-"):
            start += 1
        starts.append(_after_gap(lines, start, following))
    return starts


def _after_gap(lines: Sequence[str], start: int, end: int) -> int:
    while start < end and (not lines[start].strip() or lines[start].startswith("#end document")):
        start += 1
    return start


def sentence_marks(lines: Sequence[str], words: Sequence[int]) -> list[dict[str, str]]:
    """For each sentence, its comments such as `# date = 2024`, which hold on to the end of their document."""
    marks: list[dict[str, str]] = []
    current: dict[str, str] = {}
    for start, end in zip(sentence_starts(lines, words), words, strict=True):
        above = [line.lstrip("\ufeff") for line in lines[start:end]]
        if any(re.match(_DOCUMENT, line) for line in above):
            current = {"document": str(len(marks))}
        comments = (re.match(r"#\s*([\w.: -]+?) = (.*)", line) for line in above)
        current = current | {comment[1]: comment[2].strip() for comment in comments if comment}
        marks.append(current)
    return marks
