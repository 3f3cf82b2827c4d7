"""brat's standoff format: a text in NAME.txt, and its spans in NAME.ann."""

import re
from pathlib import Path
from typing import Any

from finetune.data.io import read_text
from finetune.data.types import ReadContext, Row, excerpt, place
from finetune.errors import UserError


def brat_row(path: Path, context: ReadContext) -> Row:
    annotations = path.with_suffix(".ann")
    if not path.is_file():
        raise UserError(f"{annotations} has no text beside it. Put {path.name} in the same folder.")
    text = read_text(str(path), context.config.encoding)
    if not annotations.is_file():
        return Row({"text": text, "spans": None}, str(path), 1, str(path))
    lines = re.split("\r\n|\r|\n", read_text(str(annotations), context.config.encoding))
    spans = {
        number: _fragments(line, place(str(annotations), number), context)
        for number, line in enumerate(lines, 1)
        if line.strip()
    }
    # The text may have gained Windows line ends since it was annotated, or been annotated in a browser.
    versions = dict.fromkeys([text, text.replace("\r\n", "\n")])
    text = min(versions, key=lambda version: len(_misfits(spans, version)))
    if max(text, default="") <= "\uffff" and (misfits := _misfits(spans, text)):
        raise UserError(
            f"{place(str(annotations), misfits[0])}: the offsets of {excerpt(lines[misfits[0] - 1])} do not fit the"
            f" text of {path.name}. Restore the text as it was annotated."
        )
    return Row({"text": text, "spans": [span for line in spans.values() for span in line]}, str(path), 1, str(path))


def _fragments(line: str, where: str, context: ReadContext) -> list[dict[str, Any]]:
    if re.match(r"[REAMN*#]\S*\s", line):
        context.notes.count("Relations, events, attributes and comments, set aside", where)
        return []
    match = re.match(r"T\S*\s+(\S+) (\d{1,11} \d{1,11}(?:;\d{1,11} \d{1,11})*)(?:\s(.*))?$", line)
    if not match:
        raise UserError(
            f"{where}: {excerpt(line)} is not an annotation. Write it as: T1, tab, TYPE START END, tab, text."
        )
    offsets = [fragment.split() for fragment in match[2].split(";")]
    context.notes.count("Discontinuous spans, read as a span for each fragment", where, len(offsets) > 1)
    quote = match[3] if len(offsets) == 1 else None
    return [{"start": int(start), "end": int(end), "label": match[1], "text": quote} for start, end in offsets]


def _misfits(spans: dict[int, list[dict[str, Any]]], text: str) -> list[int]:
    """The lines whose span covers other text than it quotes."""
    return [
        number
        for number, fragments in spans.items()
        for span in fragments
        if span["end"] > len(text)
        or (span["text"] and span["text"].split() != text[span["start"] : span["end"]].split())
    ]
