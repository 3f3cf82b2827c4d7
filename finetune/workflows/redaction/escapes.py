"""Characters that are spelled as several, and the way from a text's offsets to those of its spelling."""

import html
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from finetune.data.types import Span
from finetune.data.words import Bounds

# Text that was escaped twice has &amp;eacute;.
_REFERENCE = r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z][A-Za-z0-9]{1,31};)"


class Unescaped(NamedTuple):
    text: str
    escapes: list[Bounds]  # in the spelling; each is one character of the text


def without_html_escapes(spelled: str) -> Unescaped:
    """Zo&euml;&nbsp;Li gives Zoë Li."""
    escapes = []

    def character(match: re.Match[str]) -> str:
        if len(meant := html.unescape(f"&{match[1]}")) != 1:
            return match[0]
        escapes.append(match.span())
        return " " if meant.isspace() else meant

    return Unescaped(re.sub(_REFERENCE, character, spelled), escapes)


def in_spelling(spans: Iterable[Span], escapes: Sequence[Bounds]) -> list[Span]:
    """Spans of a text, moved to cover the same characters in its spelling."""
    extras = [0, *accumulate(end - start - 1 for start, end in escapes)]
    places = [start - extra for (start, _), extra in zip(escapes, extras, strict=False)]

    def moved(offset: int) -> int:
        return offset + extras[bisect_left(places, offset)]

    return [Span(moved(start), moved(end), label) for start, end, label in spans]
