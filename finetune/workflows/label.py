"""Choose what to label next, or label a file by rules or by a prompt."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.dedup import whole_text
from finetune.data.load import read_rows, source_name
from finetune.data.types import SOURCE, Example, Prediction, ReadContext
from finetune.errors import UserError
from finetune.labelling.active_learning import Selection, select_examples
from finetune.labelling.items import CERTAINTY, ID, Item, read_items, with_log_entry
from finetune.models.base import Model, is_answered
from finetune.workflows.predict import as_row

Labeller = Callable[[Sequence[Example]], Iterable[Prediction]]


@dataclass(frozen=True)
class Pool:
    items: Sequence[Item]
    model: Model
    relabel: bool

    def needs_label(self, item: Item) -> bool:
        return self.relabel or not (item.example.is_labelled or item.is_verified)

    def labelled(self, labeller: Labeller) -> Iterator[dict[str, Any]]:
        """A row for each item, in order."""
        answers = iter(labeller([item.example for item in self.items if self.needs_label(item)]))
        for item in self.items:
            yield _answer_row(item, next(answers), self.model) if self.needs_label(item) else item.record()
        next(answers, None)  # lets the labeller finish


def read_pool(source: object, model: Model, config: Mapping[str, Any], relabel: bool) -> Pool:
    """All of it, so that a faulty row is met before any request is paid for."""
    pool = Pool(read_items(source, model.data_config(**config))[0], model, relabel)
    kept = sum(not pool.needs_label(item) for item in pool.items)
    if kept == len(pool.items):
        raise UserError(
            f"Every text in {pool.items[0].example.file} has a label already. Give unlabelled texts, or --relabel to "
            "label them anew and keep the old labels beside the new."
        )
    if kept:
        log(f"Texts that keep the label they have: {kept:,}. --relabel labels them anew.")
    return pool


def _answer_row(item: Item, answer: Prediction, model: Model, certainty: float | None = None) -> dict[str, Any]:
    """The item with a machine's answer. A person's label stays as the gold, and a machine's goes to the log."""
    example, was = item.without_suggestion()
    origin = {SOURCE: model.source, CERTAINTY: certainty and round(certainty, 6)} if is_answered(answer) else None
    # Tags beside spans would go stale at the first correction.
    answer = replace(answer, tokens=answer.tokens or example.tokens, tags=answer.tags if model.task == "pos" else None)
    return with_log_entry(as_row(example, answer, origin=origin) | {ID: item.id}, {"was": was} if was else {})


def select(
    source: object,
    count: int,
    labelled: Sequence[object],
    model: Model | None,
    config: DataConfig,
    seed: int,
) -> list[dict[str, Any]]:
    items = read_items(source, config, model.columns if model else None)[0]
    done = [item.example for item in items if item.is_verified]
    if done:
        log(f"Items of the pool that a person has labelled, left out: {len(done):,}.")
    pool = [item for item in items if not item.is_verified and whole_text(item.example).strip()]
    if not pool:
        raise UserError(f"No text in {items[0].example.file} lacks a person's label. Give a pool of unlabelled texts.")
    done += (example for name in labelled for example in _already_labelled(name, config, model))
    selected = select_examples([item.example for item in pool], count, model, done, seed)
    log(f"Chose {len(selected):,} of {len(pool):,} items, by {'uncertainty and diversity' if model else 'diversity'}.")
    if len(selected) < count:
        log(f"That is fewer than {count:,}: no others are left that are neither labelled nor duplicates.")
    return [_selected_row(pool[one.position], one, model) for one in selected]


def _already_labelled(source: object, config: DataConfig, model: Model | None) -> list[Example]:
    """A file with no labels at all is a batch that someone is still working on."""
    items = _items_beside_pool(source, config, model)
    done = [item for item in items if item.example.is_labelled or item.is_verified]
    if not done:
        log(f"{source_name(source)} has no labels, so all its texts are taken to be out for labelling.")
    elif len(done) < len(items):
        log(f"Items of {source_name(source)} that have no label, and so can be chosen: {len(items) - len(done):,}.")
    return [item.example for item in done or items]


def _items_beside_pool(source: object, config: DataConfig, model: Model | None) -> list[Item]:
    """It may have the pool's columns and encoding, or be what a labelling step wrote, which has its own."""
    if source_name(source).lower().endswith(".jsonl"):
        columns = read_rows(source, None, ReadContext(DataConfig()))[0].cells
        if "text" in columns and ID in columns:
            return read_items(source, DataConfig(task=config.task))[0]
    return read_items(source, config, model.columns if model else None)[0]


def _selected_row(item: Item, chosen: Selection, model: Model | None) -> dict[str, Any]:
    if model is None or chosen.suggestion is None:
        return item.record()
    return _answer_row(item, chosen.suggestion, model, chosen.certainty)
