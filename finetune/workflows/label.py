"""The next items to label, from a pool."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from finetune.console import say
from finetune.data.dedup import whole_text
from finetune.data.load import read_rows
from finetune.data.rows import Context
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.labelling.items import ID, Item, read_items
from finetune.labelling.select.picking import Pick, pick
from finetune.models.base import Model
from finetune.reading import Reading
from finetune.workflows.machine_labels import answer_row
from finetune.workflows.outputs import write_records


def select(
    source: str, count: int, labelled: Sequence[str], model: Model | None, reading: Reading, seed: int, out: Path | None
) -> None:
    items = read_items(source, reading, model.columns if model else None)[0]
    done = [item.example for item in items if item.is_settled]
    if done:
        say(f"Items of the pool that a person has labelled, left out: {len(done):,}.")
    pool = [item for item in items if not item.is_settled and whole_text(item.example).strip()]
    if not pool:
        raise UserError(f"No text in {items[0].example.file} lacks a person's label. Give a pool of unlabelled texts.")
    done += (example for name in labelled for example in _labelled(name, reading, model))
    picks = pick([item.example for item in pool], count, model, done, seed)
    write_records((_row(pool[one.position], one, model) for one in picks), out)
    say(f"Chose {len(picks):,} of {len(pool):,} items, by {'uncertainty and diversity' if model else 'diversity'}.")
    if len(picks) < count:
        say(f"That is fewer than {count:,}: no others are left that are neither labelled nor duplicates.")


def _labelled(source: str, reading: Reading, model: Model | None) -> list[Example]:
    """A file with no labels at all is a batch that someone is still working on."""
    items = _items_beside_pool(source, reading, model)
    done = [item for item in items if item.example.is_labelled or item.is_settled]
    if not done:
        say(f"{source} has no labels, so all its texts are taken to be out for labelling.")
    elif len(done) < len(items):
        say(f"Items of {source} that have no label, and so can be chosen: {len(items) - len(done):,}.")
    return [item.example for item in done or items]


def _items_beside_pool(source: str, reading: Reading, model: Model | None) -> list[Item]:
    """It may have the pool's columns and encoding, or be what a labelling step wrote, which has its own."""
    if (
        source.lower().endswith(".jsonl")
        and {"text", ID} <= read_rows(source, None, Context(Reading()))[0].cells.keys()
    ):
        return read_items(source, Reading(task=reading.task))[0]
    return read_items(source, reading, model.columns if model else None)[0]


def _row(item: Item, chosen: Pick, model: Model | None) -> dict[str, Any]:
    if model is None or chosen.suggestion is None:
        return item.record()
    return answer_row(item, chosen.suggestion, model, chosen.certainty)
