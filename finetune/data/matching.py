"""Which of several raters' examples are the same item: by id, or else by text."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from finetune.data.cells import is_blank
from finetune.data.labels import folded
from finetune.data.rows import Notes, excerpt
from finetune.data.types import Example
from finetune.errors import UserError

Item = dict[str, Example]  # by rater


def matched_items(by_rater: Mapping[str, Sequence[Example]], notes: Notes) -> list[Item]:
    """The items that at least two raters labelled."""
    texts = [[_text(example) for example in examples] for examples in by_rater.values()]
    ids = [list(map(item_id, examples)) for examples in by_rater.values()]
    has_ids = all(map(all, ids))
    # The one case where a position is safe.
    is_parallel = all(own == texts[0] for own in texts) and (not has_ids or all(own == ids[0] for own in ids))
    if not has_ids and not is_parallel:
        notes.add("Not every row has an id, so items are matched by their text.")
    found: dict[Hashable, dict[str, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for (rater, examples), own in zip(by_rater.items(), texts, strict=True):
        for position, (example, text) in enumerate(zip(examples, own, strict=True)):
            if example.is_labelled:
                found[position if is_parallel else item_id(example) if has_ids else text][rater].append(example)
    items = []
    for versions in found.values():
        first, *others = (example for examples in versions.values() for example in examples)
        _require_same_text(first, others)
        item = {rater: examples[0] for rater, examples in versions.items() if _is_consistent(examples, notes)}
        notes.count("Items that only one rater labelled, left out", first.where, len(versions) == 1)
        items += [item] * (len(item) > 1)
    if not items:
        raise UserError(
            f"No item has labels from two raters, matched by {'id' if has_ids else 'text'}."
            " Give the raters some of the same items, under the same ids."
        )
    return items


def item_id(example: Example) -> str | None:
    cell = (example.extra or {}).get("id")
    return None if is_blank(cell) else str(cell).strip().removesuffix(".0")


def _text(example: Example) -> tuple[str, ...]:
    return tuple("".join(folded(text).split()) for text in (example.text, example.pair or ""))


def _require_same_text(first: Example, others: list[Example]) -> None:
    for other in others:
        if (other.text, other.pair) != (first.text, first.pair) and _text(other) != _text(first):
            raise UserError(
                f"The id {item_id(first)} is {excerpt(first.text)} at {first.where}, but {excerpt(other.text)} at"
                f" {other.where}. Give each text one id, or remove the ids to match by text."
            )


def _is_consistent(examples: list[Example], notes: Notes) -> bool:
    """Where a rater gave one item two answers, nothing says which to compare."""
    answers = {replace(e, text="", pair=None, extra=None, file="", line=0) for e in examples} if examples[1:] else ()
    notes.count("Items that a rater labelled twice and differently, left out", examples[-1].where, len(answers) > 1)
    return len(answers) < 2
