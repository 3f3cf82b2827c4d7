"""Label a file by rules or by a prompt, and keep the labels that it has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from finetune.console import say
from finetune.data.origins import SOURCE
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, ID, Item, logged, read_items
from finetune.models.base import Model
from finetune.models.certainty import is_answered
from finetune.workflows.predict import as_row

Labeller = Callable[[Sequence[Example]], Iterable[Prediction]]


@dataclass(frozen=True)
class Pool:
    items: Sequence[Item]
    model: Model
    relabel: bool

    def wants_a_label(self, item: Item) -> bool:
        return self.relabel or not (item.example.is_labelled or item.is_settled)

    def labelled(self, labeller: Labeller) -> Iterator[dict[str, Any]]:
        """A row for each item, in order."""
        answers = iter(labeller([item.example for item in self.items if self.wants_a_label(item)]))
        for item in self.items:
            yield answer_row(item, next(answers), self.model) if self.wants_a_label(item) else item.record()
        next(answers, None)  # lets the labeller finish


def read_pool(source: str, model: Model, reading: Mapping[str, Any], relabel: bool) -> Pool:
    """All of it, so that a faulty row is met before any request is paid for."""
    pool = Pool(read_items(source, model.reading(**reading))[0], model, relabel)
    kept = sum(not pool.wants_a_label(item) for item in pool.items)
    if kept == len(pool.items):
        raise UserError(
            f"Every text in {pool.items[0].example.file} has a label already. Give unlabelled texts, or --relabel to "
            "label them anew and keep the old labels beside the new."
        )
    if kept:
        say(f"Texts that keep the label they have: {kept:,}. --relabel labels them anew.")
    return pool


def answer_row(item: Item, answer: Prediction, model: Model, certainty: float | None = None) -> dict[str, Any]:
    """The item with a machine's answer. A person's label stays as the gold, and a machine's goes to the log."""
    example, was = item.without_suggestion()
    origin = {SOURCE: model.source, CERTAINTY: certainty and round(certainty, 6)} if is_answered(answer) else None
    # Tags beside spans would go stale at the first correction.
    answer = replace(answer, tokens=answer.tokens or example.tokens, tags=answer.tags if model.task == "pos" else None)
    return logged(as_row(example, answer, origin=origin) | {ID: item.id}, {"was": was} if was else {})
