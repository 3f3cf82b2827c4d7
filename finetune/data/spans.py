"""Character spans as annotation tools export them, checked against their text and repaired in the open."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from finetune.data.columns import END_KEYS, LABEL_KEYS, START_KEYS, as_list, as_string, is_blank, is_span
from finetune.data.types import Notes, Row, Span, excerpt
from finetune.data.words import span_layers, split_words
from finetune.errors import UserError

Quoted = tuple[Span, str | None]  # a span, and the text that its file says it covers
_LABEL_KEYS = (*LABEL_KEYS, "category", "displayName")
_SAMPLE_ROWS = 200
_DIRECTION_MARKS = r"[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069]"  # and others that are no words


def read_spans(cell: object, text: str, row: Row, notes: Notes) -> tuple[Span, ...]:
    items = as_list(cell)
    if items is None:
        raise UserError(f"expected a list of spans, not {excerpt(cell)}. Check --label-column and --task.")
    if not items:
        return ()
    quoted = [span for item in items for span in parse_span(item, text)]
    if not text.isascii() and (moved := _from_utf16(quoted, text)):
        notes.count("Spans with UTF-16 offsets, moved to count characters", row.where, len(set(moved) - set(quoted)))
        quoted = moved
    for span, quote in quoted:
        if not fits(span, quote, text):
            said = "" if quote is None else f", not {excerpt(quote)}"
            raise UserError(
                f"the {excerpt(span.label)} span from {span.start} to {span.end} does not fit its text of {len(text):,}"
                f" characters: it covers {excerpt(text[max(span.start, 0) : span.end])}{said}. Offsets count"
                " characters from 0, and the end is exclusive."
            )
    return _clean_spans([span for span, _ in quoted], text, row, notes)


def quoted_span(text: str, start: int, end: int, label: str) -> dict[str, Any]:
    """A span whose offsets are beyond doubt."""
    return {"start": start, "end": end, "label": label, "text": text[start:end]}


def parse_span(item: Any, text: str = "") -> list[Quoted]:
    start = end = label = quote = None
    if isinstance(item, dict):
        start, end, label = (
            next((item[key] for key in keys if key in item), None) for keys in (START_KEYS, END_KEYS, _LABEL_KEYS)
        )
        quote = item.get("text") if isinstance(item.get("text"), str) else None
    elif is_span(item):
        start, end, label = item[:3]
    if text and type(start) is type(end) is int and label == text[start:end].strip():
        label = _type_after_name(item) or label
    labels = label if isinstance(label, list) else [label]
    offsets = [as_string(offset) for offset in (start, end)]
    if not labels or any(map(is_blank, labels)) or not all(n.isdecimal() and len(n) < 12 for n in offsets):
        raise UserError(f"{excerpt(item)} is not a span. Give a start and an end, counted from 0, and a label.")
    return [(Span(int(offsets[0]), int(offsets[1]), as_string(label)), quote) for label in labels]


def _type_after_name(item: Any) -> Any:
    """Where "entity", or a list's third place, holds the name itself, its type comes later."""
    if not isinstance(item, dict):
        return next((one for one in item[3:4] if isinstance(one, str)), None)
    keys = [key for key in _LABEL_KEYS if key in item]
    return item[keys[1]] if keys[0] == "entity" and len(keys) > 1 else None


def text_of_spans(rows: Sequence[Row], column: str, names: Sequence[str]) -> str:
    """The first of these columns, unless the spans land plainly better on the words of another."""
    names = list(dict.fromkeys(names))
    spans: list[tuple[Row, Span]] = []
    for row in rows[:: len(rows) // _SAMPLE_ROWS + 1] if len(names) > 1 else ():
        with suppress(UserError):  # reported where the row is parsed
            spans += [(row, span) for item in as_list(row.cells.get(column)) or () for span, _ in parse_span(item)]

    def misses(name: str) -> int:
        texts = ((str(row.cells.get(name) or ""), span) for row, span in spans)
        edges = [(not is_edge(t, s.start), not is_edge(t, s.end), not is_edge(t, s.end + 1)) for t, s in texts]
        starts, *ends = map(sum, zip((0, 0, 0), *edges, strict=True))
        return int(starts + min(ends))  # the ends may be inclusive

    usual = misses(names[0])
    best = min(names[1:], key=misses) if usual >= max(4, len(spans) / 3) else names[0]
    return best if 4 * misses(best) < usual else names[0]


def is_edge(text: str, offset: int) -> bool:
    return offset <= len(text) and text[max(offset - 1, 0) : offset].isalnum() != text[offset : offset + 1].isalnum()


def fits(span: Span, quote: str | None, text: str) -> bool:
    if not 0 <= span.start <= span.end <= len(text):
        return False
    covered = text[span.start : span.end]
    # Tools trim the quote, and Label Studio spells out its line breaks.
    return quote is None or covered.split() in (quote.split(), quote.replace("\\n", "\n").split())


def _from_utf16(quoted: list[Quoted], text: str) -> list[Quoted] | None:
    """The spans as a browser counts them, where their quotes prove it. Without quotes, only a whole file can."""
    if all(quote is None or fits(span, quote, text) for span, quote in quoted):
        return None
    units = accumulate((2 if character > "\uffff" else 1 for character in text), initial=0)
    index = {unit: position for position, unit in enumerate(units)}
    moved = [(Span(index.get(start, -1), index.get(end, -1), label), quote) for (start, end, label), quote in quoted]
    return moved if all(fits(span, quote, text) for span, quote in moved) else None


def _clean_spans(spans: list[Span], text: str, row: Row, notes: Notes) -> tuple[Span, ...]:
    trimmed = [_trimmed(span, text) for span in spans]
    filled = [span for span in trimmed if span.start < span.end]
    kept = sorted(set(filled))
    layers = span_layers(kept) if any(a.end > b.start for a, b in pairwise(kept)) else [kept]
    counts = {
        "Spans with a space at the edge, trimmed": sum(
            new != old and new.start < new.end for new, old in zip(trimmed, spans, strict=True)
        ),
        "Spans that cover no text, set aside": len(trimmed) - len(filled),
        "Spans given twice, kept once": len(filled) - len(kept),
        "Spans that start or end inside a word, scored by their characters": _count_inside_words(kept, text),
        "Spans nested in another": sum(map(len, layers[1:])),
        "Spans that cross another, scored but not trained on": len(kept) - sum(map(len, layers)),
    }
    for what, count in counts.items():
        notes.count(what, row.where, count)
    return tuple(kept)


def _trimmed(span: Span, text: str) -> Span:
    covered = re.sub(_DIRECTION_MARKS, " ", text[span.start : span.end])
    start = span.end - len(covered.lstrip())
    return Span(start, start + len(covered.strip()), span.label)


def _count_inside_words(spans: list[Span], text: str) -> int:
    def is_crowded(edge: int) -> bool:
        return 0 < edge < len(text) and text[edge - 1 : edge + 1].isalnum()

    suspects = [span for span in spans if is_crowded(span.start) or is_crowded(span.end)]
    words = split_words(text) if suspects else []  # letters may also meet between words, as in Chinese

    def is_inside(edge: int) -> bool:
        return is_crowded(edge) and words[bisect_left(words, (edge,)) - 1][1] > edge

    return sum(is_inside(span.start) or is_inside(span.end) for span in suspects)
