"""What comes back from a person, put into the items that it is about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from finetune.config import did_you_mean
from finetune.data.columns import as_number
from finetune.data.types import PERSON, SOURCE, Example, excerpt
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.labelling.items import Item, with_log_entry
from finetune.labelling.review.answers import CELL_FORMATS, ILLEGAL_CHARACTERS, LabelNormalizer, stable_text
from finetune.registry import TaskName

_MAX_CELL_LENGTH = 30_000  # UTF-16 units. Excel's limit is 32,767, and a person needs room to add marks.
_MAX_ERRORS = 20


class Reply(NamedTuple):
    """One row of a sheet, or one task."""

    where: str
    id: str
    text: str
    pair: str
    answer: Callable[[Example, Collection[str]], Any] | None  # given the item and the labels; None if not reviewed
    notes: Mapping[str, Any]


class ReviewResult(NamedTuple):
    task: TaskName
    replies: list[Reply]
    labels: list[str]  # those that the person was offered


def cell_text(text: str) -> str:
    """As much of a text as a cell can hold."""
    units = re.sub(ILLEGAL_CHARACTERS, " ", text.replace("\r\n", "\n")).encode("utf-16-le")
    kept = units[: 2 * _MAX_CELL_LENGTH].decode("utf-16-le", "ignore")
    return f"{kept} …" if len(units) > 2 * _MAX_CELL_LENGTH else kept


class _ItemIndex:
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
    return stable_text(cell_text(text)), stable_text(cell_text(pair))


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
                was = _apply_answer(record, item, self.answers[item.position], self.column)
                review |= {"was": was} if was else {}
            yield with_log_entry(record, review)

    def outcomes(self) -> Counter[str]:
        return Counter(_outcome(self.items[position - 1], answer) for position, answer in self.answers.items())


def merge(items: Sequence[Item], result: ReviewResult, normalizer: LabelNormalizer, takes_new_labels: bool) -> Merge:
    """Every error is reported at once, and then nothing is merged."""
    form, find = CELL_FORMATS[result.task], _ItemIndex(items)
    merged, errors = Merge(items, form.column), []
    places: dict[int, str] = {}

    def take(reply: Reply, item: Item) -> None:
        if reply.notes:
            merged.notes.setdefault(item.position, {}).update(reply.notes)
        if reply.answer is None:
            return
        answer = form.normalize(reply.answer(item.example, normalizer.known), normalizer)
        example = replace(item.example, **{form.column: answer})
        if not takes_new_labels and (new := sorted(example.label_names - normalizer.known.keys())):
            hint = did_you_mean(new[0], normalizer.known)
            raise UserError(f"{excerpt(new[0])} is not a known label.{hint} Correct it, or give --new-labels.")
        if not _agree(merged.answers.setdefault(item.position, example), example):
            raise UserError(f"{places[item.position]} gives the same item another answer. Keep one of the two.")
        places.setdefault(item.position, reply.where)

    for reply in result.replies:
        try:
            for item in find(reply) if reply.answer or reply.notes else ():
                take(reply, item)
        except UserError as error:
            errors.append(f"{reply.where}: {error}")
    if errors:
        more = [f"{len(errors) - _MAX_ERRORS:,} more rows have faults."] if len(errors) > _MAX_ERRORS else []
        raise UserError("\n".join(["Nothing was merged.", *errors[:_MAX_ERRORS], *more]))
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
    return "changed from a person's earlier label" if item.is_verified else "corrected"


def _apply_answer(record: dict[str, Any], item: Item, answer: Example, column: str) -> dict[str, Any]:
    """Give the record a person's answer, and return what that displaced."""
    if item.is_verified and _agree(item.example, answer):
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
