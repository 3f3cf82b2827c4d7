"""Plain text of any length, in blocks."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from finetune.redaction.records import Cell, Record, Value

BLOCK_CHARACTERS = 100_000
WIDEST_WRAP = 120
_CUTS = (
    r"\n[^\S\n]*\n",
    r"[.!?]\r?\n",
    r"\n",
    r"(?<=\w{4})[.!?]\s|[。！？]",
    r"(?<=[a-z,;])\s+(?=[a-z])",
    r"\s",
    r"\W",
)


def plain_records(pieces: Iterable[str]) -> Iterator[Record]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= BLOCK_CHARACTERS:
            text = "".join(held)
            cut = _last_break(text)
            yield _record(text[:cut])
            held, size = [text[cut:]], len(text) - cut
    yield _record("".join(held))


def _last_break(text: str) -> int:
    """Late in the text, where a name is least likely to be cut in two."""
    breaks = ([match.end() for match in re.compile(cut).finditer(text, len(text) // 2)] for cut in _CUTS)
    return next((ends[-1] for ends in breaks if ends), len(text))


def _record(block: str) -> Record:
    return Record(block, [Cell(None, [Value(block[start:end], start, end)]) for start, end in _texts(block)])


def _texts(block: str) -> Iterator[tuple[int, int]]:
    """A line is a text, as it is for `predict`, but lines that were wrapped to a width are read together."""
    for paragraph in re.finditer(r"\S[^\r\n]*(?:(?:\r\n|[\r\n])[^\S\r\n]*\S[^\r\n]*)*", block):
        lines = list(re.compile(r"[^\r\n]+").finditer(block, *paragraph.span()))
        width, start = max(len(line[0]) for line in lines), paragraph.start()
        for line, following in pairwise(lines):
            is_full = len(line[0]) + 1 + len(following[0].split(maxsplit=1)[0]) > 0.9 * width
            if not (is_full and width <= WIDEST_WRAP) or line[0].rstrip()[-1] in ".!?":
                yield start, line.end()
                start = following.start()
        yield start, paragraph.end()
