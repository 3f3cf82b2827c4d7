"""The text around a mistake, with its spans marked."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from finetune.data.types import Span
from finetune.publishing.report.error_analysis import Mistake

CONTEXT = 70  # characters on each side of a span
MAX_CHARACTERS = 400  # characters of one text, or of one span


class Piece(NamedTuple):
    text: str
    label: str | None = None
    is_focus: bool = False
    left_out: int = 0  # characters, in place of a text


class Line(NamedTuple):
    title: str
    pieces: list[Piece]


def excerpt(mistake: Mistake) -> list[Line]:
    example, prediction, _ = mistake.answer
    spans = [span for span in (mistake.gold_span, mistake.predicted_span) if span]
    if not spans:
        return [Line("", _opening(text)) for text in (example.text, example.pair) if text is not None]
    start, end = _around(example.text, min(span.start for span in spans), max(span.end for span in spans))
    if example.spans is None:  # one word's tag
        return [Line("", list(_marked(example.text, start, end, mistake.gold_span, ())))]
    found = (Span(*span[:3]) for span in prediction.spans or () if span.end > start and span.start < end)
    return [
        Line("gold", list(_marked(example.text, start, end, mistake.gold_span, example.spans))),
        Line("predicted", list(_marked(example.text, start, end, mistake.predicted_span, found))),
    ]


def _around(text: str, first: int, last: int) -> tuple[int, int]:
    """Some context on each side, in whole words where there are spaces."""
    start, end = max(0, first - CONTEXT), min(len(text), last + CONTEXT)
    if start:
        start = max(start, text.find(" ", start, first))
    if end < len(text) and " " in text[last:end]:
        end = text.rindex(" ", last, end) + 1
    return start, end


def _opening(text: str) -> list[Piece]:
    return [Piece(text[:MAX_CHARACTERS]), *_gap(len(text) - MAX_CHARACTERS)]


def _marked(text: str, start: int, end: int, focus: Span | None, others: Iterable[Span]) -> Iterator[Piece]:
    """Marks cannot overlap, so the span at fault comes first, and then the outermost."""
    near = [span for span in others if span.end > start and span.start < end]
    apart = [span for span in near if not focus or span.end <= focus.start or span.start >= focus.end]
    apart = sorted(apart, key=lambda span: (span.start, -span.end))[:CONTEXT]
    yield from _gap(start)
    position = start
    for span in sorted([*apart, focus] if focus else apart, key=lambda span: span.start):
        if max(span.start, start) >= position:
            yield from _shortened(text[position : span.start])
            position = min(span.end, end)
            yield from _shortened(text[max(span.start, start) : position], span.label, span == focus)
    yield from _shortened(text[position:end])
    yield from _gap(len(text) - end)


def _shortened(text: str, label: str | None = None, is_focus: bool = False) -> list[Piece]:
    if len(text) <= MAX_CHARACTERS:
        return [Piece(text, label, is_focus)] if text else []
    ends = [Piece(part, label, is_focus) for part in (text[:CONTEXT], text[-CONTEXT:])]
    return [ends[0], *_gap(len(text) - 2 * CONTEXT), ends[1]]


def _gap(characters: int) -> list[Piece]:
    return [Piece("", left_out=characters)] if characters > 0 else []
