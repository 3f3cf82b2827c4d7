"""Why a model answers as it does."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from finetune.data.types import Example, Prediction
from finetune.data.words import split_words
from finetune.display import Tabular
from finetune.errors import UserError
from finetune.models.base import Model, example_batches
from finetune.models.pipeline import Pipeline
from finetune.registry import SEQUENCE_TASKS
from finetune.tasks.sequence_classification import SequenceClassification

MAX_OCCLUSIONS = 200  # A longer text is occluded in runs of words, so that the cost stays linear in its length.
MAX_PROBABILITY = 1 - 1e-9


class Attribution(NamedTuple):
    name: str
    weight: float


class Explanation(dict[str, list[Attribution]], Tabular):
    """Lists by their titles, the strongest first."""

    def _records(self) -> list[Mapping[str, Any]]:
        return [{"title": title, **item._asdict()} for title, items in self.items() for item in items]


def explain_model(model: Model, count: int) -> Explanation:
    """A linear model's strongest features for each label, or a tagger's likeliest and least likely transitions."""
    if strongest := getattr(model, "strongest", None):
        return Explanation({label: [Attribution(*pair) for pair in pairs] for label, pairs in strongest(count).items()})
    if not (transitions := sorted(_transitions(model), key=lambda pair: -pair.weight)):
        remedy = (
            "`finetune predict` shows its spans" if model.task not in SEQUENCE_TASKS else "Give --text to explain one"
        )
        raise UserError(f"This model has no weights for words, and no learned transitions. {remedy}.")
    count = min(count, (len(transitions) + 1) // 2)
    likeliest, least_likely = transitions[:count], transitions[count:][::-1][:count]
    return Explanation({"likeliest transitions": likeliest, "least likely transitions": least_likely})


def _transitions(model: Model) -> Iterator[Attribution]:
    """Those that the tag scheme allows."""
    if isinstance(model, Pipeline) and (learned := model.learned_chain()):
        tags = model.task_spec.outputs
        for before, after in zip(*np.nonzero(np.isfinite(learned.transitions)), strict=True):
            yield Attribution(f"{tags[before]} -> {tags[after]}", float(learned.transitions[before, after]))


def explain_answer(model: Model, example: Example, count: int) -> Explanation:
    """Occlusion: how far the answer falls without each word, in log-odds, or for regression in its own scale."""
    if model.task not in SEQUENCE_TASKS:
        raise UserError("--text explains a classifier's answer. Leave it out to see a tagger's transitions.")
    occlusions = list(_occlusions(example))
    if not occlusions:
        raise UserError("The text has no word to explain.")
    (whole,) = model.stream([example])
    labels, explanation = _answers(whole), Explanation()
    by_label = _log_odds_by_label(model, [example, *(rest for _, rest in occlusions)], labels)
    for label, (first, *others) in zip(labels, by_label, strict=True):
        moves = [Attribution(words, first - other) for (words, _), other in zip(occlusions, others, strict=True)]
        explanation[_title(whole, label)] = sorted(moves, key=lambda move: -abs(move.weight))[:count]
    return explanation


def _occlusions(example: Example) -> Iterator[tuple[str, Example]]:
    for side, text in (("text", example.text), ("pair", example.pair or "")):
        words = split_words(text)
        step = max(1, math.ceil(len(words) / MAX_OCCLUSIONS))
        for first, end in pairwise([*range(0, len(words), step), len(words)]):
            start, stop = words[first][0], words[end - 1][1]
            before, after = text[:start], text[stop:]
            rest = (before.rstrip() if not after[:1].isalnum() else before) + after
            yield text[start:stop], dataclasses.replace(example, **{side: rest.strip()})  # type: ignore[arg-type]


def _answers(prediction: Prediction) -> list[str | None]:
    """The labels to explain; None stands for a value. Where no label is chosen, the one that came nearest."""
    if prediction.value is not None:
        return [None]
    chosen = [prediction.label] if prediction.label is not None else list(prediction.labels or ())
    probabilities = prediction.probabilities or {}
    if not chosen and not probabilities:
        raise UserError("The model gives this text no answer, so there is nothing to explain.")
    return [*chosen] or [max(probabilities, key=probabilities.__getitem__)]


def _log_odds_by_label(model: Model, examples: list[Example], labels: list[str | None]) -> list[list[float]]:
    """(labels, examples). From the logits where there are any, since a sure answer's probability is rounded to 1."""
    if not (isinstance(model, Pipeline) and isinstance(task := model.task_spec, SequenceClassification)):
        predictions = list(model.stream(examples))
        return [[_log_odds(prediction, label) for prediction in predictions] for label in labels]
    scored = model.scored_batches(example_batches(examples))
    logits = np.concatenate([task.pooled(windows, scores) for _, windows, scores in scored])  # (examples, outputs)

    def log_odds(column: int) -> list[float]:
        rivals = np.logaddexp.reduce(np.delete(logits, column, 1), 1) if task.name == "classification" else 0
        return list(map(float, logits[:, column] - rivals))

    return [log_odds(0 if label is None else task.outputs.index(label)) for label in labels]


def _probability(prediction: Prediction, label: str) -> float:
    if prediction.probabilities is not None:
        return prediction.probabilities.get(label, 0.0)
    return float(label in (prediction.label, *(prediction.labels or ())))


def _log_odds(prediction: Prediction, label: str | None) -> float:
    if label is None:
        return prediction.value or 0.0
    probability = min(max(_probability(prediction, label), 1 - MAX_PROBABILITY), MAX_PROBABILITY)
    return math.log(probability / (1 - probability))


def _title(prediction: Prediction, label: str | None) -> str:
    if label is None:
        return f"{prediction.value:.4g}"
    is_chosen = label in (prediction.label, *(prediction.labels or ()))
    return f"{label} ({_probability(prediction, label):.2f}{'' if is_chosen else ', not chosen'})"
