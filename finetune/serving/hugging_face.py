"""Answers in the shapes of the Hugging Face inference protocol."""

from collections.abc import Sequence
from typing import Literal

from finetune.data.types import Prediction
from finetune.models.base import Model, is_answered
from finetune.registry import SEQUENCE_TASKS
from finetune.serving.errors import HttpError
from finetune.serving.schemas import Abstained, ClassScore, Entity, Parameters

HubTask = Literal["text-classification", "token-classification"]
Elements = Sequence[ClassScore | Entity | Abstained]  # the answer for one text


def hub_tasks(model: Model) -> list[HubTask]:
    if model.task == "joint":
        return ["token-classification", "text-classification"]
    return ["text-classification" if model.task in SEQUENCE_TASKS else "token-classification"]


def choose_task(model: Model, route: HubTask | None, parameters: Parameters) -> HubTask:
    """A client does not say which task it wants, but its route or its parameters may."""
    asked: set[HubTask] = {route} if route else set()
    if parameters.top_k or parameters.function_to_apply:
        asked.add("text-classification")
    if parameters.aggregation_strategy or parameters.ignore_labels or parameters.stride:
        asked.add("token-classification")
    if len(asked) > 1:
        raise HttpError(422, "The request is for both text-classification and token-classification. Ask for one.")
    task = asked.pop() if asked else hub_tasks(model)[0]
    if task not in hub_tasks(model):
        raise HttpError(422, f"The request is for {task}, and the model does {hub_tasks(model)[0]}.")
    if parameters.function_to_apply not in (None, own := _function(model)):
        raise HttpError(422, f"The model's function_to_apply is {own}. Leave it out.")
    return task


def _function(model: Model) -> str:
    if model.task == "multilabel" or model.probability_of:
        return "sigmoid"
    return "none" if model.task == "regression" else "softmax"


def elements(model: Model, task: HubTask, prediction: Prediction, parameters: Parameters) -> Elements:
    if not is_answered(prediction):  # an empty list would say that the text has no spans, or no labels
        return [Abstained(abstained=True)]
    if task == "token-classification":
        return [
            Entity(entity_group=span.label, score=span.score, word=span.text, start=span.start, end=span.end)
            for span in prediction.spans or ()
            if span.label not in (parameters.ignore_labels or ())
        ]
    if prediction.value is not None:
        return [ClassScore(label=model.probability_of or "value", score=prediction.value, chosen=True)]
    return _ranked(prediction, parameters.top_k)


def _ranked(prediction: Prediction, top_k: int | None) -> list[ClassScore]:
    """A threshold may choose other labels than the likeliest. The chosen come first, and `top_k` cuts none of them."""
    chosen = (prediction.labels or ()) if prediction.label is None else (prediction.label,)
    scores = prediction.probabilities
    if scores is None:  # rules, or a prompt
        return [ClassScore(label=label, score=prediction.score, chosen=True) for label in chosen]
    ranked = sorted(scores, key=lambda label: (label not in chosen, -scores[label]))
    kept = ranked[: max(top_k, len(chosen))] if top_k else ranked
    return [ClassScore(label=label, score=scores[label], chosen=label in chosen) for label in kept]
