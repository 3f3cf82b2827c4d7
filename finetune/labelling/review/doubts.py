"""Which items a person should look at, and in what order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from finetune.data.cells import as_list, as_number
from finetune.data.origins import machine_source
from finetune.data.types import Example, Prediction
from finetune.labelling.items import CERTAINTY, Item, answered
from finetune.models.base import Model


class Doubt(NamedTuple):
    item: Item
    suggestion: Example  # the item, with the label to show
    certainty: float | None


def doubts(items: Sequence[Item], model: Model | None) -> list[Doubt]:
    """Least sure first. Items of unknown certainty go last, and equals keep their order."""
    found = _judged(items, model) if model else (Doubt(item, item.example, _recorded(item)) for item in items)
    return sorted(found, key=lambda doubt: (doubt.certainty is None, doubt.certainty))


def _recorded(item: Item) -> float | None:
    if not item.example.is_labelled:
        return 0.0
    if item.is_settled:
        return None
    spans = [span for span in as_list(item.cells.get("spans")) or () if isinstance(span, dict)]
    # Beside a trained model's spans or labels, a `score` is the input's own column.
    is_ours = item.example.label is not None or not (machine_source(item.example) or "").startswith("model:")
    for cells in (
        [item.cells.get(CERTAINTY)],
        [item.cells.get("score")] * is_ours,
        [span.get("score") for span in spans],
    ):
        if scores := [score for score in map(as_number, cells) if score is not None and 0 <= score <= 1]:
            return min(scores)
    return None


def _judged(items: Sequence[Item], model: Model) -> Iterator[Doubt]:
    """The model suggests a label where there is none, and says how far it believes one that is there."""
    answers = model.with_certainty(item.example for item in items)
    for item, (prediction, certainty) in zip(items, answers, strict=True):
        if item.example.is_labelled:
            yield Doubt(item, item.example, _belief(item.example, prediction, certainty))
        else:
            yield Doubt(item, answered(item.example, prediction), certainty)


def _belief(example: Example, prediction: Prediction, certainty: float) -> float:
    if example.label is not None and prediction.probabilities:
        return prediction.probabilities.get(example.label, 0.0)
    own = answered(example, prediction)
    agrees = own.label_names == example.label_names and own.spans == example.spans
    return certainty if agrees else min(certainty, 1 - certainty)
