"""The figure by which weights and settings are chosen."""

from collections.abc import Sequence

from finetune.config import Recipe
from finetune.data.labels import count_classes
from finetune.data.types import Corpus, Example, Prediction
from finetune.errors import UserError
from finetune.metrics.curves import AREAS
from finetune.metrics.score import score, selection_score
from finetune.registry import TaskName

_OF_LABELS = ("precision", "recall", "f1", "macro_f1")
_METRICS: dict[TaskName, tuple[str, ...]] = {
    "classification": ("accuracy", *_OF_LABELS, *AREAS),
    "multilabel": ("accuracy", *_OF_LABELS),
    "regression": ("pearson", "spearman", "rmse"),
    "ner": _OF_LABELS,  # by the accuracy of its words, a tagger that finds nothing does well
    "pos": ("accuracy", *_OF_LABELS),
    "joint": ("exact_match", "accuracy", *_OF_LABELS),
}


def dev_score(task: TaskName, dev: Sequence[Example], predicted: Sequence[Prediction], recipe: Recipe) -> float:
    """By the recipe's `select_by`. Higher is better."""
    return selection_score(score(task, dev, predicted, positive=recipe.positive), recipe.select_by)


def require_metric(select_by: str | None, train: Corpus, dev: Sequence[Example]) -> None:
    if select_by is None:
        return
    if select_by not in _METRICS[train.task]:
        known = ", ".join(_METRICS[train.task])
        raise UserError(f"The task {train.task} cannot be selected by {select_by}. Give --select-by one of: {known}.")
    if select_by not in AREAS:
        return
    classes = count_classes(train.examples).keys()
    if len(classes) != 2:
        raise UserError(f"{select_by} is for two classes, and the data has {len(classes)}. Give --select-by macro_f1.")
    if dev and not classes <= count_classes(dev).keys():
        raise UserError(f"{select_by} needs both classes in the dev data. Give other --dev data.")
