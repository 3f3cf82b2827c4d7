"""Gold and predictions in each form that a metric of the evaluate library may take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from finetune.data.types import Example, Prediction
from finetune.metrics.classification import Answer, class_answers, tag_answers
from finetune.metrics.spans import span_tag_answers
from finetune.scoring.values import value_answers


@dataclass(frozen=True)
class Form:
    """A metric's arguments, each with its kind: "int", "float" or "string", with "[]" for a list an example."""

    columns: Mapping[str, tuple[str, list[Any]]]
    labels: Sequence[str] = ()  # what the ids stand for
    binary: bool = False


def class_forms(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Form]:
    forms = _answer_forms(class_answers(gold, predicted))
    if not all(prediction.probabilities for prediction in predicted):
        return forms
    labels = sorted({*forms[0].labels, *(predicted[0].probabilities or ())})
    ids = {label: index for index, label in enumerate(labels)}
    rows = _probabilities(predicted, labels)
    scores = ("float", [row[1] for row in rows]) if len(labels) == 2 else ("float[]", rows)
    references = ("int", [ids[example.label or ""] for example in gold])
    return [*forms, Form({"references": references, "prediction_scores": scores}, labels, len(labels) == 2)]


def label_set_forms(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Form]:
    sides = [[record.labels or () for record in side] for side in (gold, predicted)]
    labels = sorted({label for side in sides for row in side for label in row})
    wanted, found = ([[int(label in row) for label in labels] for row in side] for side in sides)
    forms = [Form(_columns("int[]", wanted, found), labels)]
    if all(prediction.probabilities for prediction in predicted):
        scores = ("float[]", _probabilities(predicted, labels))
        forms.append(Form({"references": ("int[]", wanted), "prediction_scores": scores}, labels))
    return forms


def value_forms(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Form]:
    wanted, found = value_answers(gold, predicted)
    return [Form(_columns("float", wanted.tolist(), found.tolist()))]


def tag_forms(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Form]:
    return _sequence_forms(tag_answers(gold, predicted))


def span_forms(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Form]:
    return _sequence_forms(span_tag_answers(gold, predicted))


def _sequence_forms(rows: Sequence[Sequence[Answer]]) -> list[Form]:
    wanted, found = ([[answer[side] or "" for answer in row] for row in rows] for side in (0, 1))
    return [Form(_columns("string[]", wanted, found)), *_answer_forms(list(chain.from_iterable(rows)))]


def _answer_forms(answers: Sequence[Answer]) -> list[Form]:
    """Ids follow the sorted labels, and a missing prediction gets an id of its own after them."""
    wanted, found = [answer[0] for answer in answers], [answer[1] for answer in answers]
    labels = sorted({label for label in (*wanted, *found) if label is not None})
    ids = {label: index for index, label in enumerate([*labels, None])}
    numbered = _columns("int", [ids[label] for label in wanted], [ids[label] for label in found])
    spelled = _columns("string", wanted, [label or "" for label in found])
    return [Form(numbered, labels, len(labels) == 2 and None not in found), Form(spelled)]


def _probabilities(predicted: Sequence[Prediction], labels: Sequence[str]) -> list[list[float]]:
    return [[(prediction.probabilities or {}).get(label, 0.0) for label in labels] for prediction in predicted]


def _columns(kind: str, wanted: list[Any], found: list[Any]) -> dict[str, tuple[str, list[Any]]]:
    return {"references": (kind, wanted), "predictions": (kind, found)}
