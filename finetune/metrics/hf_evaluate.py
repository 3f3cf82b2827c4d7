"""Metrics of the evaluate library, by hub name or folder."""

import inspect
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from itertools import chain
from typing import Any

from finetune.data.formats.tables import to_plain
from finetune.data.types import Example, Prediction
from finetune.errors import UserError, needing_extra
from finetune.metrics.classification import class_answers, tag_answers
from finetune.metrics.counts import Answer
from finetune.metrics.regression import value_answers
from finetune.metrics.spans import span_tag_answers

# The library's own metrics take lists only under these configurations.
_CONFIGURATIONS = (None, "multilabel", "multiclass")
_NOT_AN_ENTITY_TAG = r".* seems not to be NE tag"  # seqeval's warning, after which it drops the tag's first letter


@dataclass(frozen=True)
class MetricInputs:
    """A metric's arguments, each with its dtype: "int", "float" or "string", with "[]" for a list an example."""

    columns: Mapping[str, tuple[str, list[Any]]]
    labels: Sequence[str] = ()  # what the ids stand for
    binary: bool = False
    note: str | None = None  # the end of a sentence that starts with the metric's name


def check_metrics(names: Iterable[str]) -> None:
    """Fail now, and not after a long prediction, if a metric cannot be loaded."""
    for name in names:
        next(_load(name))


def compute_metric(name: str, candidates: Sequence[MetricInputs]) -> tuple[Any, list[str]]:
    """The metric's result as plain JSON, and notes on how it was asked."""
    takes = []
    for metric in _load(name):
        takes += _accepted_dtypes(metric)
        for inputs in candidates:
            if _dtypes(inputs) in _accepted_dtypes(metric):
                return _compute(name, metric, inputs)
    offered = " or ".join(_describe(_dtypes(inputs)) for inputs in candidates)
    is_for_probability = takes[0].get("predictions") == "float" and candidates[0].labels
    raise UserError(
        f"The metric {name} does not fit these predictions: it takes {_describe(takes[0])}, and they give {offered}. "
        + ("Only a model of two classes gives one probability for each text. " if is_for_probability else "")
        + "Choose a metric for this task."
    )


def class_inputs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[MetricInputs]:
    candidates = _answer_inputs(class_answers(gold, predicted))
    if not all(prediction.probabilities for prediction in predicted):
        return candidates
    labels = sorted({*candidates[0].labels, *(predicted[0].probabilities or ())})
    ids = {label: index for index, label in enumerate(labels)}
    wanted, rows = [ids[example.label or ""] for example in gold], _probabilities(predicted, labels)
    if len(labels) == 2:
        positive, note = [row[1] for row in rows], f"gets the probability of {labels[1]}"
        return [
            *candidates,
            MetricInputs({"references": ("int", wanted), "prediction_scores": ("float", positive)}, labels, True),
            MetricInputs(_columns("float", list(map(float, wanted)), positive), labels, True, note),
        ]
    if len(set(wanted)) < len(labels):  # scikit-learn then refuses one class against the rest, except as label sets
        candidates += _ranking_inputs([(example.label or "",) for example in gold], predicted, labels)
    return [*candidates, MetricInputs({"references": ("int", wanted), "prediction_scores": ("float[]", rows)}, labels)]


def label_set_inputs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[MetricInputs]:
    sides = [[record.labels or () for record in side] for side in (gold, predicted)]
    labels = sorted({label for side in sides for row in side for label in row})
    wanted, found = ([[int(label in row) for label in labels] for row in side] for side in sides)
    candidates = [MetricInputs(_columns("int[]", wanted, found), labels)]
    if all(prediction.probabilities for prediction in predicted):
        candidates += _ranking_inputs(sides[0], predicted, labels)
    return candidates


def value_inputs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[MetricInputs]:
    wanted, found = value_answers(gold, predicted)
    return [MetricInputs(_columns("float", wanted.tolist(), found.tolist()))]


def tag_inputs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[MetricInputs]:
    return _sequence_inputs(tag_answers(gold, predicted))


def span_inputs(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[MetricInputs]:
    return _sequence_inputs(span_tag_answers(gold, predicted))


def _ranking_inputs(
    gold: Sequence[Sequence[str]], predicted: Sequence[Prediction], labels: Sequence[str]
) -> list[MetricInputs]:
    """Each label against the rest. One that the gold gives to no text, or to all, has no ranking to judge."""
    counts = Counter(label for row in gold for label in set(row))
    ranked = [label for label in labels if 0 < counts[label] < len(gold)] or labels
    columns: dict[str, tuple[str, list[Any]]] = {
        "references": ("int[]", [[int(label in row) for label in ranked] for row in gold]),
        "prediction_scores": ("float[]", _probabilities(predicted, ranked)),
    }
    left_out = ", ".join(sorted({*labels} - {*ranked}))
    note = f"leaves out the labels that the gold gives to no text, or to all: {left_out}" if left_out else None
    return [MetricInputs(columns, ranked, note=note)]


def _sequence_inputs(rows: Sequence[Sequence[Answer]]) -> list[MetricInputs]:
    wanted, found = ([[answer[side] or "" for answer in row] for row in rows] for side in (0, 1))
    return [MetricInputs(_columns("string[]", wanted, found)), *_answer_inputs(list(chain.from_iterable(rows)))]


def _answer_inputs(answers: Sequence[Answer]) -> list[MetricInputs]:
    """Ids follow the sorted labels, and a missing prediction gets an id of its own after them."""
    wanted, found = [answer[0] for answer in answers], [answer[1] for answer in answers]
    labels = sorted({label for label in (*wanted, *found) if label is not None})
    ids = {label: index for index, label in enumerate([*labels, None])}
    numbered = _columns("int", [ids[label] for label in wanted], [ids[label] for label in found])
    spelled = _columns("string", wanted, [label or "" for label in found])
    return [MetricInputs(numbered, labels, len(labels) == 2 and None not in found), MetricInputs(spelled)]


def _probabilities(predicted: Sequence[Prediction], labels: Sequence[str]) -> list[list[float]]:
    return [[(prediction.probabilities or {}).get(label, 0.0) for label in labels] for prediction in predicted]


def _columns(dtype: str, wanted: list[Any], found: list[Any]) -> dict[str, tuple[str, list[Any]]]:
    return {"references": (dtype, wanted), "predictions": (dtype, found)}


def _load(name: str) -> Iterator[Any]:
    """The metric under the configuration in NAME:CONFIGURATION, or else under each default one."""
    with needing_extra("metrics", "--metric"):
        import evaluate
    named = re.fullmatch(r"(.+):([\w.-]+)", name)
    path, configurations = (named[1], (named[2],)) if named else (name, _CONFIGURATIONS)
    remedy = "Give a metric's name on the hub, or a folder NAME that holds NAME.py."
    for configuration in configurations:
        with _foreign_code(f"The metric {name} cannot be loaded", remedy):
            metric = evaluate.load(path, configuration, keep_in_memory=True)
        yield metric


def _compute(name: str, metric: Any, inputs: MetricInputs) -> tuple[Any, list[str]]:
    arguments: dict[str, Any] = {column: values for column, (_, values) in inputs.columns.items()}
    parameters = inspect.signature(metric._compute).parameters
    notes = [f"The metric {name} {inputs.note}."] if inputs.note else []
    if inputs.binary and (parameters.keys() & {"pos_label", "prediction_scores"}):
        notes.append(f"The metric {name} takes {inputs.labels[1]} as the positive class.")
    if not inputs.binary and "average" in parameters and parameters["average"].default == "binary":
        arguments["average"] = "macro"
        if "labels" in parameters:  # keeps the id of missing predictions out of the mean
            arguments["labels"] = list(range(len(inputs.labels)))
        notes.append(f"The metric {name} is the macro average over labels.")
    if not inputs.binary and "multi_class" in parameters:
        arguments["multi_class"] = "ovr"
    with _foreign_code(f"The metric {name} failed on these predictions", "Choose a metric for this task."):
        result = to_plain(_run(metric, arguments))
    if "prediction_scores" in arguments and isinstance(result, dict) and list(result.values()) == [None]:
        raise UserError(f"The metric {name} has no value on this data. Give examples of at least two classes.")
    return result, notes


def _run(metric: Any, arguments: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _NOT_AN_ENTITY_TAG)
        try:
            return metric.compute(**arguments)
        except UserWarning as warning:
            raise ValueError(
                f"it scores entity tags such as B-PER, and would misread {str(warning).split()[0]}. Parts of speech "
                "take poseval or accuracy"
            ) from None


@contextmanager
def _foreign_code(what: str, remedy: str) -> Iterator[None]:
    """A metric's script may raise anything, and may print, which would spoil our JSON."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise UserError(f"{what}: {str(error).rstrip('. ') or type(error).__name__}. {remedy}") from error


def _accepted_dtypes(metric: Any) -> list[dict[str, str]]:
    choices = metric.features if isinstance(metric.features, list) else [metric.features or {}]
    return [{column: _feature_dtype(feature) for column, feature in features.items()} for features in choices]


def _feature_dtype(feature: Any) -> str:
    if hasattr(feature, "feature"):
        return _feature_dtype(feature.feature) + "[]"
    dtype = re.search("int|float|string", getattr(feature, "dtype", "").replace("double", "float"))
    return dtype[0] if dtype else "records"


def _dtypes(inputs: MetricInputs) -> dict[str, str]:
    return {column: dtype for column, (dtype, _) in inputs.columns.items()}


def _describe(dtypes: Mapping[str, str]) -> str:
    return "(" + ", ".join(f"{column}: {dtype}" for column, dtype in sorted(dtypes.items())) + ")"
