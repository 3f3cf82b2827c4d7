"""Predictions as JSON lines."""

import itertools
import queue
import sys
import threading
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from finetune.data.origins import SOURCE
from finetune.data.tag_schemes import tags_from_runs
from finetune.data.types import Example, Prediction
from finetune.data.words import runs_from_spans, token_bounds
from finetune.models.base import Model
from finetune.models.cascade import Cascade
from finetune.models.certainty import is_answered
from finetune.models.decoded import DecodedModel
from finetune.workflows.outputs import json_lines

PAUSE_SECONDS = 0.05  # a pipe that is silent for this long is waiting for its answers
LONGEST_BURST = 16384


def write_predictions(model: Model, examples: Iterable[Example], output: BinaryIO, top_k: int | None = None) -> None:
    inputs, copies = itertools.tee(examples)
    # A review would take the input's own for the model's. A trained classifier's answer always has its own score.
    reserved = ("certainty",) if isinstance(model, DecodedModel) else ("score", "certainty")
    rows = (
        as_row(example, prediction, top_k, origin if is_answered(prediction) else None, reserved)
        for (prediction, origin), example in zip(with_origins(model, inputs), copies, strict=True)
    )
    output.writelines(json_lines(rows))
    output.flush()


def with_origins(model: Model, examples: Iterable[Example]) -> Iterator[tuple[Prediction, dict[str, Any]]]:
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
    spans, tags = example.spans, example.tags
    if spans is not None and example.tokens is not None:
        tags = tuple(tags_from_runs(runs_from_spans(spans, token_bounds(example.tokens)), len(example.tokens)))
    return {
        "gold_label": example.label if example.value is None else example.value,
        "gold_labels": example.labels,
        "gold_tags": tags,
        "gold_spans": spans and [span._asdict() | {"text": example.text[span.start : span.end]} for span in spans],
    }


def _top(probabilities: Mapping[str, float], count: int) -> list[dict[str, Any]]:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])
    return [{"label": label, "score": _rounded(score)} for label, score in ranked[:count]]


def _rounded(score: float | None) -> float | None:
    return score and round(score, 6)


def bursts(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """What has come in so far, whenever the input pauses: a pipe gets its answers without having to close."""
    arrived: queue.Queue[Example | Exception | None] = queue.Queue(LONGEST_BURST)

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
        if len(burst) == LONGEST_BURST:
            yield burst
            burst = []
