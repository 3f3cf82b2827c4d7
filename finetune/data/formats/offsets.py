"""How a file's offsets count: decided once, by where they land, and then moved to count characters."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, product
from typing import Any, NamedTuple

import regex

from finetune.data.columns import END_KEYS, START_KEYS, TEXTS, WORDS, as_list, is_span, plain_name
from finetune.data.spans import Quoted, fits, parse_span, text_of_spans
from finetune.data.types import ReadContext, Row, Span, excerpt
from finetune.data.words import Bounds
from finetune.errors import UserError

_SAMPLE_ROWS, _STREAM_SAMPLE_ROWS = 500, 30
_UNITS = {"utf-32-le": (4, ""), "utf-16-le": (2, "UTF-16 offsets"), "utf-8": (1, "offsets in UTF-8 bytes")}
_SHIFTS = {(0, 0): "", (0, 1): "inclusive ends", (-1, 0): "offsets from 1", (-1, -1): "offsets from 1, end excluded"}
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_MID_WORD = rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}\p{{Variation_Selector}}]]{{2}}"
_STOPS = ",.;:!?，。、；：！？"


class Item(NamedTuple):
    """A row's spans, as the file gives them."""

    row: Row
    text: str
    spans: list[Quoted]


class Convention(NamedTuple):
    """The default is ours: code points from 0, with the end excluded."""

    encoding: str = "utf-32-le"
    joins_crlf: bool = False  # a browser shows a Windows line end as one character
    shift: tuple[int, int] = (0, 0)
    words: str | None = None  # the column of words, where the offsets count those

    def __str__(self) -> str:
        unit = "offsets in words" if self.words else _UNITS[self.encoding][1]
        parts = (unit, "a Windows line end counted as one" * self.joins_crlf, _SHIFTS[self.shift])
        return " and ".join(filter(None, parts)) or "offsets in characters"

    def read(self, item: Item) -> list[Quoted]:
        """An offset with no place in the text becomes -1."""
        text, (to_start, to_end) = item.text, self.shift
        offsets = [(span.start + to_start, span.end + to_end) for span, _ in item.spans]
        if self.words:
            words = locate_words(as_list(item.row.cells.get(self.words)) or (), text) or []
            offsets = [(words[s][0], words[e - 1][1]) if s < e <= len(words) else (-1, -1) for s, e in offsets]
        elif (self.joins_crlf and "\r\n" in text) or (self.encoding != "utf-32-le" and not text.isascii()):
            starts = list(accumulate(self._widths(text), initial=0))
            offsets = [(_position(starts, start), _position(starts, end)) for start, end in offsets]
        return [(Span(*new, old.label), quote) for new, (old, quote) in zip(offsets, item.spans, strict=True)]

    def _widths(self, text: str) -> Iterator[int]:
        size = _UNITS[self.encoding][0]
        widths = {character: len(character.encode(self.encoding, "replace")) // size for character in set(text)}
        return map((widths | {None: 0}).__getitem__, _without_lf(text) if self.joins_crlf else text)


class Reading(NamedTuple):
    """A sample's spans under one convention, and how badly they land."""

    convention: Convention
    spans: list[tuple[Item, Span]]
    misquoted: int
    broken: list[bool]  # for each span: whether it cuts a word, is empty, or leaves its text
    ragged: list[int]  # for each span: its edges on a space or a stop

    @property
    def cost(self) -> tuple[int, int]:
        return self.misquoted, 2 * sum(self.broken) + sum(self.ragged)


def locate_words(words: Sequence[Any], text: str) -> list[Bounds] | None:
    """Where each word lies in the text; None if one is not there."""
    bounds, end = [], 0
    for word in map(str, words):
        if (start := text.find(word, end)) < 0:
            return None
        bounds.append((start, end := start + len(word)))
    return bounds


def move_offsets(rows: list[Row], context: ReadContext, decided: dict[str, Convention]) -> None:
    """Mend the rows' cells. A stream comes in batches, for which `decided` keeps each column's convention."""
    sample = spread(rows, context)
    lists = [
        (name, items) for row in sample for name, cell in row.cells.items() if (items := as_list(cell)) is not None
    ]
    others = {name for name, items in lists if items and not is_span(items[0])}
    for column in dict.fromkeys(name for name, _ in lists if name not in others):
        if (texts := _text_column(sample, column, context)) is None:
            continue
        convention = decided.get(column) or _decide(_evidence(rows, texts, column, context), column, context)
        context.offsets.setdefault((rows[0].file, column), str(convention))
        if convention != Convention():
            decided[column] = convention
            for item in _items(rows, texts, column):
                _move(item, column, convention, context)


def spread(rows: list[Row], context: ReadContext) -> list[Row]:
    """The first rows and some from all over, as files are often sorted."""
    size = _SAMPLE_ROWS if context.needs_labels else _STREAM_SAMPLE_ROWS
    return rows[:size] + rows[size :: len(rows) // size + 1]


def _without_lf(text: str) -> Iterator[str | None]:
    return (None if pair == ("\r", "\n") else pair[1] for pair in zip(" " + text, text, strict=False))


def _position(starts: Sequence[int], offset: int) -> int:
    """Of the places that have this offset, the last: the one after a whole line end."""
    position = bisect_left(starts, offset + 1) - 1
    return position if starts[position] == offset else -1


def _text_column(sample: list[Row], spans: str, context: ReadContext) -> str | None:
    cells = next(row.cells for row in sample if as_list(row.cells.get(spans)) is not None)
    chosen = context.config.text_column or (context.trained_on.text if context.trained_on else "")
    if not isinstance(chosen, int | str):  # of texts that are joined, offsets start in the first
        chosen = chosen[0]
    if isinstance(chosen, int):
        chosen = dict(enumerate(cells, 1)).get(chosen, "")
    names = [name for name, cell in cells.items() if isinstance(cell, str) and as_list(cell) is None]
    named = (name for key in (plain_name(chosen), *TEXTS) for name in names if plain_name(str(name)) == key)
    text = next(named, None) or max(names, key=lambda name: len(cells[name]), default=None)
    return text if chosen or text is None else text_of_spans(sample, spans, [text, *names])


def _items(rows: list[Row], texts: str, column: str) -> Iterator[Item]:
    for row in rows:
        if isinstance(text := row.cells.get(texts), str) and (cell := as_list(row.cells.get(column))):
            with suppress(UserError):  # reported if the column is read as labels
                yield Item(row, text, [span for one in cell for span in parse_span(one)])


def _evidence(rows: list[Row], texts: str, column: str, context: ReadContext) -> list[Item]:
    """Ordinary rows, and those on which the conventions differ, however few they are."""
    rows = [
        row
        for row in rows
        if row.cells.get(column) not in (None, "", "[]", []) and isinstance(row.cells.get(texts), str)
    ]
    astral = regex.compile("[\U00010000-\U0010ffff]")
    windows = [row for row in rows if "\r\n" in row.cells[texts]]
    emoji = [row for row in rows if not row.cells[texts].isascii() and astral.search(row.cells[texts])]
    chosen = {id(row): row for some in (rows, windows, emoji) for row in spread(some, context)}
    return list(_items(list(chosen.values()), texts, column))


def _decide(items: list[Item], column: str, context: ReadContext) -> Convention:
    ours = _reading(Convention(), items)
    others = (_reading(convention, items) for convention in _candidates(items, any(ours.broken)))
    readings = [ours, *(other for other in others if _is_credible(other, ours))]
    best = [reading for reading in readings if reading.cost == min(reading.cost for reading in readings)]
    # Where words have no edges to see, as in Chinese, the right reading gives names that are marked elsewhere too.
    surfaces = [[item.text[span.start : span.end] for item, span in reading.spans] for reading in best]
    agreed = {versions[0] for versions in zip(*surfaces, strict=True) if len(set(versions)) == 1}
    attested = [sum(surface in agreed for surface in own) for own in surfaces]
    first, *rivals = (reading for reading, count in zip(best, attested, strict=True) if count == max(attested))
    if context.needs_labels and (first is not ours or _may_be_from_a_browser(items, column)):
        for rival in rivals:
            _require_same(first, rival)
    return first.convention


def _candidates(items: list[Item], is_broken: bool) -> list[Convention]:
    """Simplest first. Only a browser's ways of counting can be wrong without breaking a word."""
    widest = max((max(item.text, default="") for item in items), default="")
    encodings = ["utf-32-le"] + ["utf-16-le"] * (widest > "\uffff") + ["utf-8"] * (is_broken and widest > "\x7f")
    line_ends = {False, any("\r\n" in item.text for item in items)}
    ways = product(_SHIFTS if is_broken else [(0, 0)], sorted(line_ends), encodings)
    found = [Convention(encoding, joins_crlf, shift) for shift, joins_crlf, encoding in ways]
    words = [name for name in WORDS if is_broken and as_list(items[0].row.cells.get(name))]
    return found[1:] + [Convention(shift=shift, words=name) for name in words for shift in ((0, 0), (0, 1))]


def _reading(convention: Convention, items: list[Item]) -> Reading:
    mid_word, hangul = regex.compile(_MID_WORD), regex.compile(r"\p{Hangul}")
    spans, broken, ragged, misquoted = [], [], [], 0
    for item in items:
        for span, quote in convention.read(item):
            text, (start, end, _) = item.text, span
            is_inside = fits(span, quote, text) and start < end
            # A Korean name ends before its particle, in the middle of a word.
            cuts = (start > 0 and mid_word.match(text, start - 1)) or (
                end > 0 and mid_word.match(text, end - 1) and not hangul.match(text, end)
            )
            spans.append((item, span))
            broken.append(not is_inside or (quote is None and bool(cuts)))
            misquoted += quote is not None and not fits(span, quote, text)
            ragged.append(sum(c.isspace() or c in _STOPS for c in (text[start], text[end - 1])) if is_inside else 0)
    return Reading(convention, spans, misquoted, broken, ragged)


def _is_credible(other: Reading, ours: Reading) -> bool:
    """Whether the spans that it would move then land well, and there is cause to move them."""
    moved = [index for index, (new, old) in enumerate(zip(other.spans, ours.spans, strict=True)) if new[1] != old[1]]
    before, after = (sum(reading.broken[index] for index in moved) for reading in (ours, other))
    if not moved or after > len(moved) / 5:
        return False
    if other.convention.shift == (0, 0) and not other.convention.words and other.convention.encoding != "utf-8":
        return True
    if other.convention.words:  # any numbers that are small enough land on words
        return 2 * before > len(moved)
    # Names that are marked without a one-letter ending look like inclusive ends, but the other names then do not.
    spoiled = sum(other.ragged[index] > 0 and not ours.broken[index] and not ours.ragged[index] for index in moved)
    return other.misquoted < ours.misquoted or (before > 1 and after + spoiled <= before / 3)


def _may_be_from_a_browser(items: list[Item], column: str) -> bool:
    """These are doccano's two layouts. spaCy's, Prodigy's and ours count code points."""
    return column in ("label", "labels") or any("start_offset" in str(item.row.cells[column]) for item in items[:1])


def _require_same(one: Reading, other: Reading) -> None:
    for (item, span), (_, rival) in zip(one.spans, other.spans, strict=True):
        first, second = (item.text[start:end] for start, end, _ in (span, rival))
        if first.strip() != second.strip():
            raise UserError(
                f"{item.row.where}: a span covers {excerpt(first)} if the file has {one.convention}, and"
                f" {excerpt(second)} if it has {other.convention}. Nothing in the file says which. Write that one span"
                ' with the text that it covers: {"start": ..., "end": ..., "label": ..., "text": ...}.'
            )


def _move(item: Item, column: str, convention: Convention, context: ReadContext) -> None:
    moved = convention.read(item)
    if moved == item.spans or all(quote is not None and fits(span, quote, item.text) for span, quote in item.spans):
        return
    if context.needs_labels and not all(fits(span, None, item.text) for span, _ in moved):
        raise UserError(
            f"{item.row.where}: a span does not fit its text, when read like the rest of the file, which has"
            f" {convention}. Correct its offsets."
        )
    count = sum(new != old for new, old in zip(moved, item.spans, strict=True))
    context.notes.count(f"Spans with {convention}, moved to count characters", item.row.where, count)
    places = {old[:2]: new[:2] for (old, _), (new, _) in zip(item.spans, moved, strict=True)}
    cell = as_list(item.row.cells[column]) or ()
    item.row.cells[column] = [_placed(one, *places[parse_span(one)[0][0][:2]]) for one in cell]


def _placed(span: Any, start: int, end: int) -> Any:
    if not isinstance(span, dict):
        return [start, end, *span[2:]]
    return {key: start if key in START_KEYS else end if key in END_KEYS else value for key, value in span.items()}
