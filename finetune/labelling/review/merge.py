"""A person's answers, put into the items that they are about."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from finetune.data.origins import PERSON, SOURCE
from finetune.data.rows import excerpt
from finetune.data.types import Example
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.labelling.items import Item, logged
from finetune.labelling.review.answers import FORMS, Speller
from finetune.labelling.review.returns import Finder, Reply, Returned
from finetune.settings import nearest

_MOST_FAULTS = 20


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
