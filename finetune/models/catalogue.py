"""The table of the kinds of model. A kind's module is imported only when it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from finetune.errors import UserError
from finetune.reading import TaskName

TEXTS: tuple[TaskName, ...] = ("classification", "multilabel", "regression")
TAGS: tuple[TaskName, ...] = ("ner", "pos")
ENCODER, EXPORTED = "encoder", "onnx"


class Kind(NamedTuple):
    load: str  # a function (folder, Facts, Running) -> Model, under finetune.models
    fit: str | None = None  # a function (Job) -> Outcome, which saves the model
    tasks: tuple[TaskName, ...] = (*TEXTS, *TAGS)
    encoder: str | None = None  # the pretrained model that it builds on


# By the name that `--model` takes, from the cheapest up.
SIMPLER = {
    "majority": Kind("classical.trivial:load", "classical.trivial:fit"),
    "random": Kind("classical.trivial:load", "classical.trivial:fit"),
    "naive-bayes": Kind("classical.linear:load", "classical.bayes:fit", ("classification", "multilabel")),
    "logistic": Kind("classical.linear:load", "classical.logistic:fit", TEXTS),
    "hmm": Kind("classical.hmm:load", "classical.hmm:fit", TAGS),
    "feature-crf": Kind("classical.feature_crf:load", "classical.feature_crf:fit", TAGS),
    "fasttext": Kind("neural.storage:load", "neural.training.fit:fit", TEXTS),
    "cnn": Kind("neural.storage:load", "neural.training.fit:fit", TEXTS),
    "bilstm": Kind("neural.storage:load", "neural.training.fit:fit"),
    "embeddings": Kind("embeddings:load", "embeddings:fit", TEXTS, "sentence-transformers/all-MiniLM-L6-v2"),
}
KINDS = SIMPLER | {ENCODER: Kind("neural.storage:load", "neural.training.fit:fit"), EXPORTED: Kind("exported:load")}


def kind_of(model: str) -> str:
    """The kind that the setting `model` asks for."""
    return model if model in SIMPLER else ENCODER


def fitting(task: TaskName) -> list[str]:
    return [name for name, kind in SIMPLER.items() if task in kind.tasks]


def require_fitting(model: str, task: TaskName) -> None:
    if task not in KINDS[kind_of(model)].tasks:
        raise UserError(f"{model} cannot do {task}. Give --model an encoder, or one of: {', '.join(fitting(task))}.")


def function(name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = resolve_name(f"finetune.models.{name}")
    return found
