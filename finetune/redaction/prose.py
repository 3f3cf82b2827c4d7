"""How plain text is cut: into blocks to hold, and a block into the texts that the model reads."""

import re
from collections.abc import Iterator
from itertools import pairwise

from finetune.data.words import Bounds
from finetune.redaction.records import Unescaped

_MAX_WRAP_WIDTH = 120
_SEAM_CHARACTERS = 40  # on each side of a line end
_BREAKS = (  # where to cut a block, the best first
    r"\n[^\S\n]*\n",
    r"[.!?]\r?\n",
    r"\b[a-z]++\r?\n",
    r"(?<=\w{4})[.!?]\s|[。！？]",
    r"\n(?=[a-z])",
    r"\n",
    r"(?<=[a-z,;])\s+(?=[a-z])",
    r"\s",
    r"\W",
)


def last_break(text: str) -> int:
    """Late in the text, where a name is least likely to be cut in two."""
    breaks = ([match.end() for match in re.compile(cut).finditer(text, len(text) // 2)] for cut in _BREAKS)
    return next((ends[-1] for ends in breaks if ends), len(text))


def text_bounds(block: str) -> Iterator[Bounds]:
    """A line is a text, as it is for `predict`, but lines that were wrapped to a width are read together."""
    for paragraph in re.finditer(r"\S[^\r\n]*(?:(?:\r\n|[\r\n])[^\S\r\n]*\S[^\r\n]*)*", block):
        lines = list(re.compile(r"[^\r\n]+").finditer(block, *paragraph.span()))
        width, start = max(len(line[0]) for line in lines), paragraph.start()
        for line, following in pairwise(lines):
            is_full = len(line[0]) + 1 + len(following[0].split(maxsplit=1)[0]) > 0.9 * width
            is_wrapped = is_full and width <= _MAX_WRAP_WIDTH and not following[0].startswith(">")
            if not is_wrapped or line[0].rstrip()[-1] in ".!?":
                yield start, line.end()
                start = following.start()
        yield start, paragraph.end()


def seam(block: str, end: int, start: int) -> tuple[int, Unescaped] | None:
    """Where the words on both sides of a line end begin, and those words as one line. None after a sentence."""
    first = max(0, end - _SEAM_CHARACTERS)
    if re.search(r"(?:[!?。！？]|(?:\w{4}|\b[a-z]+|\W)\.)\W*$", block[first:end]):
        return None
    before, after = block[first:end], block[start : start + _SEAM_CHARACTERS]
    if first and (cut := re.match(r"\S*\s+(?=\S)", before)):
        first += cut.end()
    whole = re.match(r"(?s).*\S(?=\s)", after) if len(after) == _SEAM_CHARACTERS else None
    spelled, gap = block[first : start + (whole.end() if whole else len(after))], r"[^\S\r\n]*+[\r\n][\s>]*+|\s++"
    return first, Unescaped(re.sub(gap, " ", spelled), [match.span() for match in re.finditer(gap, spelled)])
