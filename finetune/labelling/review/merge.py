"""What comes back from a person, put into the items that it is about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from finetune.config import nearest
from finetune.data.columns import as_number
from finetune.data.types import PERSON, SOURCE, Example, excerpt
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.labelling.items import Item, logged
from finetune.labelling.review.answers import FORMS, UNFIT, Speller, essence
from finetune.registry import TaskName

LONGEST_CELL = 30_000  # UTF-16 units. Excel's limit is 32,767, and a person needs room to add marks.
_MOST_FAULTS = 20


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


@dataclass
class Merge:
    items: Sequence[Item]
    column: str
    answers: dict[int, Example] = field(default_factory=dict)  # by the item's position
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)

    def records(self) -> Iterator[dict[str, Any]]:
        for item in self.items:
            record, review = item.record(), dict(self.notes.get(item.position, {}))
            if item.position in self.answers:
                was = _put(record, item, self.answers[item.position], self.column)
                review |= {"was": was} if was else {}
            yield logged(record, review)

    def outcomes(self) -> Counter[str]:
        return Counter(_outcome(self.items[position - 1], answer) for position, answer in self.answers.items())


def merge(items: Sequence[Item], returned: Returned, spell: Speller, takes_new_labels: bool) -> Merge:
    """Every fault is reported at once, and then nothing is merged."""
    form, find = FORMS[returned.task], Finder(items)
    merged, faults = Merge(items, form.column), []
    places: dict[int, str] = {}

    def take(reply: Reply, item: Item) -> None:
        if reply.notes:
            merged.notes.setdefault(item.position, {}).update(reply.notes)
        if reply.answer is None:
            return
        answer = form.respell(reply.answer(item.example, spell.known), spell)
        example = replace(item.example, **{form.column: answer})
        if not takes_new_labels and (new := sorted(example.label_names - spell.known.keys())):
            hint = nearest(new[0], spell.known)
            raise UserError(f"{excerpt(new[0])} is not a known label.{hint} Correct it, or give --new-labels.")
        if not _agree(merged.answers.setdefault(item.position, example), example):
            raise UserError(f"{places[item.position]} gives the same item another answer. Keep one of the two.")
        places.setdefault(item.position, reply.where)

    for reply in returned.replies:
        try:
            for item in find(reply) if reply.answer or reply.notes else ():
                take(reply, item)
        except UserError as error:
            faults.append(f"{reply.where}: {error}")
    if faults:
        more = [f"{len(faults) - _MOST_FAULTS:,} more rows have faults."] if len(faults) > _MOST_FAULTS else []
        raise UserError("\n".join(["Nothing was merged.", *faults[:_MOST_FAULTS], *more]))
    return merged


def _agree(one: Example, other: Example) -> bool:
    return (one.is_labelled, one.label_names, one.spans) == (other.is_labelled, other.label_names, other.spans)


def _outcome(item: Item, answer: Example) -> str:
    if not answer.is_labelled:
        return "left without a label"
    if not item.example.is_labelled:
        return "newly labelled"
    if _agree(item.example, answer):
        return "confirmed"
    return "changed from a person's earlier label" if item.is_settled else "corrected"


def _put(record: dict[str, Any], item: Item, answer: Example, column: str) -> dict[str, Any]:
    """Give the record a person's answer, and return what that displaced."""
    if item.is_settled and _agree(item.example, answer):
        record[SOURCE] = record.get(SOURCE) or PERSON
        return {}
    was = item.without_suggestion()[1] or {name: record[name] for name in (column, SOURCE) if name in record}
    for name in was.keys() - {column}:
        del record[name]
    if answer.is_labelled:
        record[column] = as_record(answer)[column]
    else:
        record.pop(column, None)
    record[SOURCE] = PERSON
    return was
