"""Label a file by rules or by a prompt, and keep the labels that it has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from finetune.data.origins import SOURCE, machine_source
from finetune.data.records import Example, Prediction
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, ID, Item, read_items
from finetune.messages import say
from finetune.models.certainty import is_answered
from finetune.models.model import Model
from finetune.workflows.predict import as_row

Labeller = Callable[[Sequence[Example]], Iterable[Prediction]]


@dataclass(frozen=True)
class Pool:
    items: Sequence[Item]
    relabel: bool

    def wants_a_label(self, item: Item) -> bool:
        return self.relabel or not (item.example.is_labelled or item.is_settled)

    def labelled(self, labeller: Labeller, source: str | None) -> Iterator[dict[str, Any]]:
        """A row for each item, in order."""
        answers = iter(labeller([item.example for item in self.items if self.wants_a_label(item)]))
        for item in self.items:
            yield _row(item, next(answers), source) if self.wants_a_label(item) else item.record()
        next(answers, None)  # lets the labeller finish


def read_pool(source: str, model: Model, reading: Mapping[str, Any], relabel: bool) -> Pool:
    """All of it, so that a faulty row is met before any request is paid for."""
    pool = Pool(read_items(source, model.reading(**reading))[0], relabel)
    kept = sum(not pool.wants_a_label(item) for item in pool.items)
    if kept == len(pool.items):
        raise UserError(
            f"Every text in {pool.items[0].example.file} has a label already. Give unlabelled texts, or --relabel to "
            "label them anew and keep the old labels beside the new."
        )
    if kept:
        say(f"Texts that keep the label they have: {kept:,}. --relabel labels them anew.")
    return pool


def _row(item: Item, answer: Prediction, source: str | None) -> dict[str, Any]:
    # A review would take the figures of an earlier step for this label's.
    stale = (CERTAINTY, "score", "top_k") if machine_source(item.example) else (CERTAINTY,)
    extra = {f"input_{name}" if name in stale else name: cell for name, cell in (item.example.extra or {}).items()}
    origin = {SOURCE: source} if is_answered(answer) else None
    row = as_row(replace(item.example, extra=extra), replace(answer, tokens=item.example.tokens), origin=origin)
    return row | {ID: item.id}
