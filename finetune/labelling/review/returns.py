"""What comes back from a person, and the items that it is about."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from finetune.data.cells import as_number
from finetune.data.rows import excerpt
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.labelling.items import Item
from finetune.labelling.review.markup import UNFIT, essence
from finetune.reading import TaskName

LONGEST_CELL = 30_000  # UTF-16 units. Excel's limit is 32,767, and a person needs room to add marks.


class Reply(NamedTuple):
    """One row of a sheet, or one task."""

    where: str
    id: str
    text: str
    pair: str
    answer: Callable[[Example, Collection[str]], Any] | None  # given the item and the labels; None if not reviewed
    notes: Mapping[str, Any]


class Returned(NamedTuple):
    task: TaskName
    replies: list[Reply]
    labels: list[str]  # those that the person was offered


def shown(text: str) -> str:
    """As much of a text as a cell can hold."""
    units = re.sub(UNFIT, " ", text.replace("\r\n", "\n")).encode("utf-16-le")
    return units[: 2 * LONGEST_CELL].decode("utf-16-le", "ignore") + " …" * (len(units) > 2 * LONGEST_CELL)


class Finder:
    """Texts must agree too, as an id can be missing, repeated, changed by a spreadsheet, or from another file."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._file = items[0].example.file
        self._by_id: defaultdict[str, list[Item]] = defaultdict(list)
        self._by_text: defaultdict[tuple[str, str], list[Item]] = defaultdict(list)
        for item in items:
            self._by_id[item.key].append(item)
            self._by_text[_texts(item.example.text, item.example.pair or "")].append(item)

    def __call__(self, reply: Reply) -> list[Item]:
        named = self._by_id.get(reply.id, [])
        if not reply.text.strip() and len(named) == 1:
            return named
        alike = self._by_text.get(_texts(reply.text, reply.pair), [])
        number = as_number(reply.id)
        found = [item for item in alike if item.key == reply.id]
        found = found or [item for item in alike if number is not None and as_number(item.key) == number]
        if found or (alike and not named):
            return found or alike
        if not named:
            raise UserError(f"no item of {self._file} has this id or this text. Name the file that it was made from.")
        raise UserError(
            f"in {self._file}, id {excerpt(reply.id)} has another text: {excerpt(named[0].example.text)}. Name the file"
            " that it was made from. If the text was edited, put it back, or empty its cell to go by the id alone."
        )


def _texts(text: str, pair: str) -> tuple[str, str]:
    return essence(shown(text)), essence(shown(pair))
