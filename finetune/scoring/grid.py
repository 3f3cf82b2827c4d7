"""Rows of text in columns, for a terminal."""

import unicodedata
from collections.abc import Sequence

from finetune.console import printable


def grid(header: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """The first `names` columns are set to the left, and the numbers after them to the right."""
    if not rows:
        return []
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        cells = [one_line(cell) for cell in column]
        width = max(map(_width, cells))
        pad = str.ljust if index < names else str.rjust
        columns.append([pad(cell, width + len(cell) - _width(cell)) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
