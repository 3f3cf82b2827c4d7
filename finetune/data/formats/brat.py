"""brat's standoff format: a text in NAME.txt, and its spans in NAME.ann."""

import re
from bisect import bisect_left
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from finetune.data.formats.offsets import Convention, Item
from finetune.data.io import read_text
from finetune.data.spans import Quoted, fits
from finetune.data.types import ReadContext, Row, Span, excerpt, place
from finetune.data.words import split_words
from finetune.errors import UserError

_ENCODINGS = ("utf-32-le", "utf-16-le")


class Mention(NamedTuple):
    fragments: list[Span]
    quote: str


def brat_row(path: Path, context: ReadContext) -> Row:
    annotations = path.with_suffix(".ann")
    if not path.is_file():
        raise UserError(f"{annotations} has no text beside it. Put {path.name} in the same folder.")
    text = read_text(str(path), context.config.encoding)
    context.formats[str(path)] = "brat"
    if not annotations.is_file():
        return Row({"text": text, "spans": None}, str(path), 1, str(path))
    lines = re.split("\r\n|\r|\n", read_text(str(annotations), context.config.encoding))
    mentions = {
        number: _mention(line, place(str(annotations), number), context)
        for number, line in enumerate(lines, 1)
        if line.strip()
    }
    # The text may have gained or lost Windows line ends since it was annotated, or been annotated in a browser.
    unix = text.replace("\r\n", "\n")
    misfits: list[int] = []
    for version, encoding in product(dict.fromkeys([text, unix, unix.replace("\n", "\r\n")]), _ENCODINGS):
        placed = _placed(mentions, version, Convention(encoding))
        wrong = [number for number, spans in placed.items() if not _fit(spans, mentions[number].quote, version)]
        if not wrong:
            spans = [list(span) for spans in placed.values() for span in spans]
            context.offsets[str(path), "spans"] = str(Convention(encoding))
            moved = sum(placed[number] != mention.fragments for number, mention in mentions.items())
            context.notes.count("Spans with UTF-16 offsets, moved to count characters", place(str(path), 1), moved)
            return Row({"text": version, "spans": spans}, str(path), 1, str(path), _word_lines(version))
        misfits = min(misfits or wrong, wrong, key=len)
    raise UserError(
        f"{place(str(annotations), misfits[0])}: the offsets of {excerpt(lines[misfits[0] - 1])} do not fit the"
        f" text of {path.name}. Restore the text as it was annotated."
    )


def _mention(line: str, where: str, context: ReadContext) -> Mention:
    if re.match(r"[REAMN*#]\S*\s", line):
        context.notes.count("Relations, events, attributes and comments, set aside", where)
        return Mention([], "")
    match = re.match(r"T\S*\s+(\S+) (\d{1,11} \d{1,11}(?:;\d{1,11} \d{1,11})*)(?:\s(.*))?$", line)
    if not match:
        raise UserError(
            f"{where}: {excerpt(line)} is not an annotation. Write it as: T1, tab, TYPE START END, tab, text."
        )
    offsets = [fragment.split() for fragment in match[2].split(";")]
    context.notes.count("Discontinuous spans, read as a span for each fragment", where, len(offsets) > 1)
    return Mention([Span(int(start), int(end), match[1]) for start, end in offsets], match[3] or "")


def _placed(mentions: dict[int, Mention], text: str, convention: Convention) -> dict[int, list[Span]]:
    given: list[Quoted] = [(span, None) for mention in mentions.values() for span in mention.fragments]
    moved = (span for span, _ in convention.read(Item(Row({}, "", 0), text, given)))
    return {number: list(islice(moved, len(mention.fragments))) for number, mention in mentions.items()}


def _fit(fragments: list[Span], quote: str, text: str) -> bool:
    """The quote is that of all the fragments, which brat joins with spaces and some tools with nothing."""
    covered = "".join(text[start:end] for start, end, _ in fragments)
    is_quoted = not quote.strip() or "".join(covered.split()) == "".join(quote.split())
    return is_quoted and all(fits(span, None, text) for span in fragments)


def _word_lines(text: str) -> list[int]:
    ends = [match.start() for match in re.finditer("\n", text)]
    return [1 + bisect_left(ends, start) for start, _ in split_words(text)]
