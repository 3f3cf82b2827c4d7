"""PubTator: an article's title and abstract, and then a line for each mention in them."""

import re
from collections.abc import Iterator
from typing import Any

from finetune.data.io import TextFile
from finetune.data.types import ReadContext, Row, excerpt, place
from finetune.errors import UserError

_PASSAGE = r"([^\s|]+)\|([ta])\|(.*)"
_MENTION = r"[^\t]+\t(\d{1,11})\t(\d{1,11})\t([^\t]*)\t([^\t]+)"


def read_pubtator(file: TextFile, context: ReadContext) -> Iterator[Row]:
    article: Row | None = None
    for number, line in enumerate(file.lines, 1):
        line, where = line.rstrip("\r\n"), place(file.name, number)
        passage = re.match(_PASSAGE, line)
        if passage and passage[2] == "t":
            if article:
                yield article
            article = Row({"id": passage[1], "text": passage[3], "spans": []}, file.name, number, where)
        elif not line.strip():
            continue
        elif not article or (passage[1] if passage else line.partition("\t")[0]) != article.cells["id"]:
            raise UserError(
                f"{where}: {excerpt(line)} is not part of the article above it. Start each of an article's lines with"
                " its id, and put its title first, as ID|t|TITLE."
            )
        elif passage:
            article.cells["text"] += f" {passage[3]}" if passage[3] else ""
        elif mention := re.match(_MENTION, line):
            article.cells["spans"].append(_span(mention, article.cells["text"]))
        elif re.match(r"[^\t]+\t[^\t\d][^\t]*\t", line):
            context.notes.count("Relations, set aside", where)
        else:
            raise UserError(
                f"{where}: {excerpt(line)} is not a mention. Give ID, START, END, TEXT and TYPE, with tabs."
            )
    if article:
        yield article


def _span(mention: re.Match[str], text: str) -> dict[str, Any]:
    """Published corpora have mentions that quote their text with other punctuation."""
    start, end, quote = int(mention[1]), int(mention[2]), mention[3]
    covered = text[start:end]
    is_same = len(covered) == len(quote) and re.sub(r"\W", " ", covered) == re.sub(r"\W", " ", quote)
    return {"start": start, "end": end, "label": mention[4].strip(), "text": covered if is_same else quote}
