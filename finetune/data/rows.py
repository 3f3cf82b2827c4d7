"""What every format yields: rows of named cells, and notes on what reading them took."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from finetune.data.types import Columns
from finetune.errors import UserError
from finetune.reading import Reading


class Unlabelled(UserError):
    """The data holds no labels at all."""


class Choice(str):
    """A note on how the data was read, as against one on what is wrong with it."""


class Row(NamedTuple):
    cells: dict[str, Any]
    file: str
    line: int

    @property
    def where(self) -> str:
        return place(self.file, self.line)


def place(file: str, line: int) -> str:
    return f"{file}, line {line}"


def unnamed(width: int) -> list[str]:
    """Names for the columns of a file with no header."""
    return [f"column_{number}" for number in range(1, width + 1)]


def excerpt(value: object) -> str:
    """A value, short enough to quote in a message."""
    shown = repr(value)
    return shown if len(shown) <= 60 else shown[:57] + "..."


def listing(names: list[str], most: int = 8) -> str:
    shown = ", ".join(name if len(name) <= 60 else name[:57] + "..." for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Notes:
    """Choices, each said once, and repairs, each counted with the place of the first."""

    def __init__(self) -> None:
        self._said: dict[str, None] = {}
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}

    def add(self, choice: str) -> None:
        self._said[Choice(choice)] = None

    def warn(self, fault: str) -> None:
        self._said[fault] = None

    def count(self, what: str, where: str, times: int = 1) -> None:
        if times:
            self._counts[what] += times
            self._firsts.setdefault(what, where)

    def lines(self) -> tuple[str, ...]:
        counted = (f"{what}: {count:,} (first: {self._firsts[what]})." for what, count in self._counts.items())
        return (*self._said, *counted)


@dataclass(frozen=True)
class Context:
    """One reading of one source."""

    reading: Reading
    needs_labels: bool = True
    notes: Notes = field(default_factory=Notes)
    trained_on: Columns | None = None  # the training part's columns, which the other parts follow
    split_by: str | None = None  # the plain name of a column of groups or times, which is not guessed to be the labels
    repeated_headers: list[tuple[str, int]] = field(default_factory=list)  # the file and line of each one met
    by_rater: bool = False  # whether each of an item's annotations is a row

    @property
    def may_be_tagged(self) -> bool:
        return self.reading.task in (None, "ner", "pos")
