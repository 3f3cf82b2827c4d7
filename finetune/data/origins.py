"""Where a label came from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from finetune.data.types import Example, PredictedSpan

SOURCE = "label_source"  # the column: rules:NAME, llm:MODEL, model:NAME or person
PERSON = "person"
SUGGESTION = "as_sent"  # in a review's sheet: a copy of the answer, which tells a correction from a suggestion
_MACHINES = ("rules:", "llm:", "model:")
_ANSWERS = ("label", "labels", "spans")  # the columns that `predict` and the labelling steps write


def machine_source(example: Example) -> str | None:
    """The rules or the model that made the example's label. None for a person's."""
    if not example.extra or not (cell := example.extra.get(SOURCE)):
        return None
    source = str(cell[0] if isinstance(cell, list) else cell).strip()  # a table of words has it on each one
    return source if source.startswith(_MACHINES) else None


def with_own_source(extra: dict[str, Any], cells: Mapping[str, Any], column: str) -> dict[str, Any]:
    """A row's other columns, where `label_source` speaks of the labels in `column` and of no others."""
    if column in (*_ANSWERS, "tags"):
        if SOURCE not in extra and cells.get(SUGGESTION) == cells.get(column, ()):
            return extra | {SOURCE: "model:unmerged"}
        return extra | {SOURCE: "model:unnamed"} if SOURCE not in extra and _is_prediction(cells) else extra
    if f"gold_{SOURCE}" not in extra and extra.keys().isdisjoint(_ANSWERS):
        return extra
    # This is the gold that was kept beside an answer, and its source was moved aside with it.
    names = {SOURCE: f"answer_{SOURCE}", f"gold_{SOURCE}": SOURCE}
    return {names.get(name, name): cell for name, cell in extra.items()}


def _is_prediction(cells: Mapping[str, Any]) -> bool:
    """Whether a row that names no source has its scores just where `predict` writes them."""
    if type(score := cells.get("score")) is float:
        return 0 <= score <= 1 and [name for name in cells if name != "pair"][:3] == ["text", "label", "score"]
    spans = cells.get("spans")
    return type(spans) is list and bool(spans) and type(spans[0]) is dict and (*spans[0],) == PredictedSpan._fields


def origin_note(examples: Sequence[Example]) -> str | None:
    """How many labels were not made by people, by source."""
    made = (example for example in examples if machine_source(example) and example.is_labelled)
    counts = Counter(str(machine_source(example)) for example in made)
    if not counts:
        return None
    kinds = sorted({"rule-labelled" if source.startswith("rules:") else "model-labelled" for source in counts})
    sources = ", ".join(f"{source[:100]} {count:,}" for source, count in counts.most_common(8))
    return (
        f"{counts.total():,} of {sum(example.is_labelled for example in examples):,} examples are {' or '.join(kinds)}"
        f" ({sources}{', ...' * (len(counts) > 8)}). A score on those measures agreement with their source."
    )
