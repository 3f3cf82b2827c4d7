"""Predictions as records, by one model or by a cascade of two."""

import itertools
import math
import queue
import sys
import threading
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self, SupportsIndex

from finetune.config import InferenceConfig
from finetune.console import log
from finetune.data.io import lies_in
from finetune.data.tag_schemes import tags_from_token_spans
from finetune.data.types import SOURCE, UNKNOWN, Example, Prediction
from finetune.data.words import to_token_spans, token_bounds
from finetune.data.write import word_tags
from finetune.errors import UserError
from finetune.labelling.rules.model import RulesModel
from finetune.models.base import Model, example_batches, is_answered
from finetune.models.lazy import LazyModel, load_lazily
from finetune.models.loading import load_model
from finetune.models.pipeline import Pipeline
from finetune.registry import SEQUENCE_TASKS, SPAN_TASKS, TaskName

PAUSE_SECONDS = 0.05  # a pipe that is silent for this long is waiting for its answers
MAX_BURST = 16384


class Cascade(Model):
    def __init__(self, first: Model, load_second: Callable[[], Model], below: float) -> None:
        self.first, self.second, self.below = first, cache(load_second), below
        self.columns = first.columns

    @classmethod
    def of(cls, first: Model, second: Model, below: float) -> Cascade:
        return cls(first, lambda: second, below)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return Cascade.of, (self.first, self.second(), self.below)

    def by_reference(self) -> Self:
        second = self.second().by_reference()
        return self.with_attributes(first=self.first.by_reference(), second=lambda: second)

    @property
    def task(self) -> TaskName:
        return self.first.task

    @property
    def labels(self) -> tuple[str, ...]:
        return self.first.labels

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        return (prediction for prediction, _ in self.with_authors(examples))

    def with_authors(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Model]]:
        """Each answer, and the model that gave it."""
        for _, _, own, handed in self.with_both(examples):
            yield (own, self.first) if handed is None else (handed, self.second())

    def with_both(self, examples: Iterable[Example]) -> Iterator[tuple[Example, float, Prediction, Prediction | None]]:
        """The first model's certainty and answer, and the second's answer if it was asked and gave one."""
        inputs, copies = itertools.tee(examples)
        answers = self.first.with_certainty(inputs)
        for own_examples in example_batches(copies):
            batch = list(zip(own_examples, answers, strict=False))
            # The unsure rows of a document are not neighbours, so each is read alone.
            unsure = [replace(example, document=None) for example, (_, certainty) in batch if certainty < self.below]
            fallback_answers = iter(list(self.second().stream(unsure)) if unsure else ())
            for example, (own, certainty) in batch:
                handed = next(fallback_answers) if certainty < self.below else None
                yield example, certainty, own, handed if handed and is_answered(handed) else None
        next(answers, None)  # a prompted model reports its cost at its end


def models_in(model: Model) -> list[Model]:
    return [model.first, model.second()] if isinstance(model, Cascade) else [model]


def require_unprompted(model: Model) -> None:
    """For work in several processes."""
    from finetune.labelling.llm.model import PromptedModel

    if any(isinstance(one, PromptedModel) for one in models_in(model)):
        raise UserError("A prompt's cap on requests holds for one process, so it runs in one. Raise --concurrency.")


def short_name(name: str) -> str:
    """A hub id, or a folder's name without the path that leads to it."""
    path = Path(name).expanduser().resolve()
    if not path.exists():
        return name
    return path.parent.name if path.name == "model" else path.name


def load_named(name: str | Model, config: InferenceConfig, out: Path | None, *, lazily: bool = False) -> Model:
    """A model that has a `source`, for a command that writes `out`. One that is loaded already is not changed."""
    if isinstance(name, Model):
        model, name = name, str(name.saved.folder) if name.saved else "unnamed"
    else:
        model = (load_lazily if lazily else load_model)(name, config)
    if out and isinstance(model, RulesModel) and any(lies_in(out, path) for path in model.file.paths):
        raise UserError(f"{out} is a gazetteer that {model.file.paths[0]} reads. Write to another file.")
    return model if model.source else model.with_attributes(source=f"model:{short_name(name)}")


def load_cascade(
    first: Model, fallback: str | Model, below: float | None, config: InferenceConfig, out: Path | None
) -> Cascade:
    """A fallback that cannot serve fails now. One whose folder shows that it can is loaded when it is first needed."""
    if first.task == "regression":
        raise UserError("A regression model cannot say how sure it is, so it has no use for --fallback. Leave it out.")
    second = load_named(fallback, config, out, lazily=True)
    _require_alike(first, fallback if isinstance(fallback, str) else "the fallback", second.task, second.labels)
    return Cascade.of(first, second, math.inf if below is None else below)


def _require_alike(first: Model, fallback: str, task: TaskName, labels: Collection[str]) -> None:
    if task != first.task:
        raise UserError(f"The task of {fallback} is {task}, not {first.task}. Give a --fallback for the same task.")
    if set(labels).isdisjoint(first.labels):
        raise UserError(f"{fallback} shares no label with the first model. Give a --fallback with the same labels.")
    if others := sorted(set(labels) ^ set(first.labels)):
        log(f"Labels that only one of the two models knows: {len(others):,}, such as {', '.join(others[:5])}.")


def answer_rows(
    model: Model, examples: Iterable[Example], top_k: int | None = None, below: float | None = None
) -> Iterator[dict[str, Any]]:
    """The record of each example. With `below`, an item whose certainty is lower gets no answer."""
    inputs, copies = itertools.tee(examples)
    reserved = reserved_names(model)
    if below is not None:
        reserved = (*reserved, *answer_names(model, top_k, below))
    for (answer, origin), example in zip(with_origins(model, inputs, below), copies, strict=True):
        said = origin if is_answered(answer) or below is not None else None
        yield as_row(_typed(example, model), model.typed(answer), top_k, said, reserved)


def abstaining(
    answer: Prediction, certainty: float, below: float, source: str | None
) -> tuple[Prediction, dict[str, Any]]:
    """The `prediction` and the `origin` to give to `as_row`."""
    if certainty < below or not is_answered(answer):
        return Prediction(answer.text, tokens=answer.tokens), {"certainty": _rounded(certainty), "abstained": True}
    return answer, {SOURCE: source, "certainty": _rounded(certainty), "abstained": False}


def answer_names(model: Model, top_k: int | None, below: float | None, has_words: bool = False) -> list[str]:
    """The keys that the model's answers may have, in their order."""
    task = model.task
    has_tags = task == "pos" or (task in SPAN_TASKS and has_words)
    given = {
        "label": task in ("classification", "regression", "joint"),
        "labels": task == "multilabel",
        "score": task in ("classification", "joint") or (task == "multilabel" and "score" in reserved_names(model)),
        "top_k": bool(top_k),
        "tokens": has_tags,
        "tags": has_tags,
        "spans": task not in SEQUENCE_TASKS,
        SOURCE: True,
        "fallback": isinstance(model, Cascade),
        "certainty": below is not None,
        "abstained": below is not None,
    }
    return [name for name, is_given in given.items() if is_given]


def reserved_names(model: Model) -> tuple[str, ...]:
    """A review would take the input's own for the model's. A trained classifier's answer always has its own score."""
    return ("certainty",) if isinstance(model, Pipeline | LazyModel) else ("score", "certainty")


def _typed(example: Example, model: Model) -> Example:
    """The gold is written in the answers' type, so that the two can be compared."""
    if not model.columns or not model.columns.label_type or not example.is_labelled:
        return example
    return replace(example, label=model.columns.typed(example.label), labels=model.columns.typed(example.labels))


def with_origins(
    model: Model, examples: Iterable[Example], below: float | None = None
) -> Iterator[tuple[Prediction, dict[str, Any]]]:
    if below is not None:
        return (abstaining(answer, own, below, model.source) for answer, own in model.with_certainty(examples))
    if not isinstance(model, Cascade):
        return ((prediction, {SOURCE: model.source}) for prediction in model.stream(examples))
    answers = model.with_authors(examples)
    return ((answer, {SOURCE: author.source, "fallback": author is not model.first}) for answer, author in answers)


def as_row(
    example: Example,
    prediction: Prediction,
    top_k: int | None = None,
    origin: dict[str, Any] | None = None,
    reserved: Container[str] = (),
) -> dict[str, Any]:
    """`origin` holds the keys that say who answered. The input's columns take no `reserved` name."""
    extra = dict(example.extra or {})
    spans = prediction.spans and [span._asdict() | {"score": _rounded(span.score)} for span in prediction.spans]
    ours = {
        "text": example.text,
        "pair": example.pair,
        "label": prediction.label if prediction.value is None else prediction.value,
        "labels": prediction.labels,
        "score": _rounded(prediction.score),
        "top_k": _top(prediction.probabilities, top_k) if top_k and prediction.probabilities else None,
        "tokens": prediction.tokens,
        "tags": prediction.tags,
        "spans": spans,
        **(origin or {}),
        f"gold_{SOURCE}": extra.pop(SOURCE, None),  # the input's own describes its gold, and never our answer
    }
    row = {key: value for key, value in (ours | _gold(example)).items() if value is not None}
    for key, value in extra.items():
        while key in row or key in reserved:  # a column of the input never gives way to one of ours
            key = f"input_{key}"
        row[key] = value
    return row


def _gold(example: Example) -> dict[str, Any]:
    spans, tags = example.spans, word_tags(example)
    if spans is not None and example.tokens is not None:
        tags = tuple(tags_from_token_spans(to_token_spans(spans, token_bounds(example.tokens)), len(example.tokens)))
    return {
        "gold_label": example.label if example.value is None else example.value,
        "gold_labels": example.labels,
        "gold_tags": tags,
        "gold_spans": spans and [span._asdict() | {"text": example.text[span.start : span.end]} for span in spans],
        f"gold_{UNKNOWN}": example.unknown if example.unknown and spans is not None else None,
    }


def _top(probabilities: Mapping[str, float], count: int) -> list[dict[str, Any]]:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])
    return [{"label": label, "score": _rounded(score)} for label, score in ranked[:count]]


def _rounded(score: float | None) -> float | None:
    return score and round(score, 6)


def bursts(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """What has come in so far, whenever the input pauses: a pipe gets its answers without having to close."""
    arrived: queue.Queue[Example | Exception | None] = queue.Queue(MAX_BURST)

    def listen() -> None:
        # Python aborts if, at exit, it closes a stream that a thread is still reading. A reference keeps it open.
        _stdin = sys.stdin
        try:
            for example in examples:
                arrived.put(example)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=listen, daemon=True).start()
    burst: list[Example] = []
    while True:
        try:
            item = arrived.get(timeout=PAUSE_SECONDS if burst else None)
        except queue.Empty:
            yield burst
            burst = []
            continue
        if not isinstance(item, Example):
            yield burst
            if item is None:
                return
            raise item
        burst.append(item)
        if len(burst) == MAX_BURST:
            yield burst
            burst = []
