"""Spans written into their text, as `[Oslo](LOC)`, so that a person can correct them in a cell."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from finetune.data.rows import excerpt
from finetune.data.types import Span
from finetune.errors import UserError

# What a cell cannot hold, and what a spreadsheet or an editor may change unasked. Excel reads _x000D_ as a character.
UNFIT = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
_UNSTABLE = rf"\s|{UNFIT}|_x[0-9A-Fa-f]{{4}}_"
_PIECE = r"(?s)\\(?P<escaped>[\\\[\]])|(?P<opens>\[)|\]\s*\((?P<label>(?:\\.|[^\\)])*)\)|(?P<stray>\])|."


def essence(text: str) -> str:
    """What is left of a text whatever program has saved it."""
    return re.sub(_UNSTABLE, "", text)


def mark(text: str, spans: Sequence[Span]) -> str:
    """Spans may nest. Those that cross each other do not read back the same."""
    marks: defaultdict[int, str] = defaultdict(str)
    for start, end, label in sorted(spans, key=lambda span: (span.start, -span.end)):
        marks[start] += "["
        marks[end] = "](" + re.sub(r"[\\)]", r"\\\g<0>", label) + ")" + marks[end]
    escaped = ("\\" + character if character in "\\[]" else character for character in text)
    return "".join(marks.get(at, "") + piece for at, piece in enumerate(escaped)) + marks.get(len(text), "")


def unmark(cell: str, text: str) -> tuple[Span, ...]:
    """The spans of a marked-up copy of the text, whose spacing may have changed."""
    copy, spans = _parse(cell)
    if essence(copy) != essence(text):
        raise UserError("the words in the spans cell are not the item's. Change only the marks, as in [Oslo](LOC).")
    places = dict(zip(_stable(copy), _stable(text), strict=True))
    found = set()
    for start, end, label in spans:
        covered = [places[at] for at in range(start, end) if at in places]
        if not covered or not label:
            raise UserError(f"the span {excerpt(f'[{copy[start:end]}]({label})')} lacks its words or its label.")
        found.add(Span(covered[0], covered[-1] + 1, label))
    return tuple(sorted(found))


def _stable(text: str) -> Iterator[int]:
    return (match.start() for match in re.finditer(f"{_UNSTABLE}|(.)", text) if match[1])


def _parse(cell: str) -> tuple[str, list[Span]]:
    characters: list[str] = []
    spans, starts = [], []
    for piece in re.finditer(_PIECE, cell):
        if piece["opens"]:
            starts.append(len(characters))
        elif piece["label"] is not None and starts:
            spans.append(Span(starts.pop(), len(characters), re.sub(r"\\(.)", r"\1", piece["label"]).strip()))
        elif piece["label"] is not None or piece["stray"]:
            raise _unpaired(cell[max(piece.start() - 25, 0) : piece.end()])
        else:
            characters.append(piece["escaped"] or piece[0])
    if starts:
        raise _unpaired("[" + "".join(characters[starts[-1] :]))
    return "".join(characters), spans


def _unpaired(place: str) -> UserError:
    return UserError(
        f"a bracket in {excerpt(place)} marks no span. Write a span as [Oslo](LOC), and the text's own as \\[ and \\]."
    )
