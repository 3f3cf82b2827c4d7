"""Which items a person should look at, and each one's answer as a cell that they can correct."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from finetune.data.columns import as_list, as_number, as_string
from finetune.data.labels import normalize_label
from finetune.data.types import Example, Prediction, Span, excerpt, machine_source
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, Item, with_prediction
from finetune.models.base import Model
from finetune.registry import TaskName

# What a cell cannot hold, and what a spreadsheet or an editor may change unasked. Excel reads _x000D_ as a character.
ILLEGAL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
_UNSTABLE = rf"\s|{ILLEGAL_CHARACTERS}|_x[0-9A-Fa-f]{{4}}_"
_PIECE = r"(?s)\\(?P<escaped>[\\\[\]])|(?P<opens>\[)|\]\s*\((?P<label>(?:\\.|[^\\)])*)\)|(?P<stray>\])|."


class ReviewItem(NamedTuple):
    item: Item
    suggestion: Example  # the item, with the label to show
    certainty: float | None
    answer: Example | None = None  # the model's own, where the item has a label


def rank_by_uncertainty(items: Sequence[Item], model: Model | None) -> list[ReviewItem]:
    """Least sure first. Items of unknown certainty go last, and equals keep their order."""
    if model:
        found = _scored_by_model(items, model)
    else:
        found = (ReviewItem(item, item.example, _recorded_certainty(item)) for item in items)
    return sorted(found, key=lambda entry: (entry.certainty is None, entry.certainty))


def stable_text(text: str) -> str:
    """What is left of a text whatever program has saved it."""
    return re.sub(_UNSTABLE, "", text)


def mark(text: str, spans: Sequence[Span]) -> str:
    """Spans may nest. Those that cross each other do not read back the same."""
    marks: defaultdict[int, str] = defaultdict(str)
    for start, end, label in sorted(spans, key=lambda span: (span.start, -span.end)):
        marks[start] += "["
        marks[end] = "](" + re.sub(r"[\\)]", r"\\\g<0>", label) + ")" + marks[end]
    escaped = ("\\" + character if character in "\\[]" else character for character in text)
    return "".join(marks.get(at, "") + piece for at, piece in enumerate(escaped)) + marks.get(len(text), "")


def unmark(cell: str, text: str) -> tuple[Span, ...]:
    """The spans of a marked-up copy of the text, whose spacing may have changed."""
    copy, spans = _parse_marks(cell)
    if stable_text(copy) != stable_text(text):
        raise UserError("the words in the spans cell are not the item's. Change only the marks, as in [Oslo](LOC).")
    places = dict(zip(_stable_offsets(copy), _stable_offsets(text), strict=True))
    found = set()
    for start, end, label in spans:
        covered = [places[at] for at in range(start, end) if at in places]
        if not covered or not label:
            raise UserError(f"the span {excerpt(f'[{copy[start:end]}]({label})')} lacks its words or its label.")
        found.add(Span(covered[0], covered[-1] + 1, label))
    return tuple(sorted(found))


def _stable_offsets(text: str) -> Iterator[int]:
    return (match.start() for match in re.finditer(f"{_UNSTABLE}|(.)", text) if match[1])


def _parse_marks(cell: str) -> tuple[str, list[Span]]:
    characters: list[str] = []
    spans, starts = [], []
    for piece in re.finditer(_PIECE, cell):
        if piece["opens"]:
            starts.append(len(characters))
        elif piece["label"] is not None and starts:
            spans.append(Span(starts.pop(), len(characters), re.sub(r"\\(.)", r"\1", piece["label"]).strip()))
        elif piece["label"] is not None or piece["stray"]:
            raise _bracket_error(cell[max(piece.start() - 25, 0) : piece.end()])
        else:
            characters.append(piece["escaped"] or piece[0])
    if starts:
        raise _bracket_error("[" + "".join(characters[starts[-1] :]))
    return "".join(characters), spans


def _bracket_error(place: str) -> UserError:
    return UserError(
        f"a bracket in {excerpt(place)} marks no span. Write a span as [Oslo](LOC), and the text's own as \\[ and \\]."
    )


class LabelNormalizer:
    """Gives a label that a person typed its known spelling, and remembers those that it does not know."""

    def __init__(self, known: Iterable[str], offered: Iterable[str]) -> None:
        self.known = dict.fromkeys(known)
        self.new: dict[str, str] = {}  # by what its spellings share
        self._spellings = {form: label for label in reversed(self.known) for form in self._forms(label)}
        for label in offered:  # these came back with the answers, so a spreadsheet may have changed them too
            if self._spellings.keys().isdisjoint(self._forms(label)):
                self.known[label] = None
                self._spellings |= dict.fromkeys(self._forms(label), label)

    @staticmethod
    def _forms(label: str) -> list[str | float]:
        """A spreadsheet turns 007 into 7, and 0.5 into 0,5."""
        return [normalize_label(label)] if (number := as_number(label)) is None else [normalize_label(label), number]

    def __call__(self, label: str) -> str:
        if label in self.known:
            return label
        known = next((self._spellings[form] for form in self._forms(label) if form in self._spellings), None)
        return known or self.new.setdefault(normalize_label(label), label.strip())


class CellFormat(NamedTuple):
    column: str  # also the field of an Example
    write: Callable[[Example], str]
    read: Callable[[str, Example, Collection[str]], Any]  # a cell, its item and the known labels
    normalize: Callable[[Any, LabelNormalizer], Any]
    advice: str


def _write_labels(example: Example) -> str:
    labels = example.labels or ()
    return json.dumps(labels, ensure_ascii=False) if any(";" in label for label in labels) else "; ".join(labels)


def _read_labels(cell: str, example: Example, known: Collection[str]) -> tuple[str, ...]:
    if (listed := as_list(cell)) is not None:
        return tuple(map(as_string, listed))
    whole, parts = set(map(normalize_label, known)), [cell]
    for separator in (";", r"[,|\n]"):
        parts = [
            piece
            for part in parts
            for piece in ([part] if normalize_label(part) in whole else re.split(separator, part))
        ]
    return tuple(part.strip() for part in parts if part.strip())


CELL_FORMATS: dict[TaskName, CellFormat] = {
    "classification": CellFormat(
        "label",
        lambda example: example.label or "",
        lambda cell, example, known: cell.strip() or None,
        lambda label, normalize: label and normalize(label),
        "Correct the label, or leave it if it is right.",
    ),
    "multilabel": CellFormat(
        "labels",
        _write_labels,
        _read_labels,
        lambda labels, normalize: tuple(dict.fromkeys(map(normalize, labels))),
        "List every label that applies, with semicolons between them.",
    ),
    "ner": CellFormat(
        "spans",
        lambda example: mark(example.text, example.spans or ()),
        lambda cell, example, known: unmark(cell, example.text) if cell.strip() else (),
        lambda spans, normalize: tuple(sorted({span._replace(label=normalize(span.label)) for span in spans})),
        "Mark each span as [its words](LABEL), and leave the words as they are.",
    ),
}


def _recorded_certainty(item: Item) -> float | None:
    if not item.example.is_labelled:
        return 0.0
    if item.is_verified:
        return None
    spans = [span for span in as_list(item.cells.get("spans")) or () if isinstance(span, dict)]
    # Beside a trained model's spans or labels, a `score` is the input's own column.
    is_ours = item.example.label is not None or not (machine_source(item.example) or "").startswith("model:")
    own_score = [item.cells.get("score")] if is_ours else []
    for cells in ([item.cells.get(CERTAINTY)], own_score, [span.get("score") for span in spans]):
        if scores := [score for score in map(as_number, cells) if score is not None and 0 <= score <= 1]:
            return min(scores)
    return None


def _scored_by_model(items: Sequence[Item], model: Model) -> Iterator[ReviewItem]:
    """The model suggests a label where there is none, and says how far it believes one that is there."""
    answers = model.with_certainty(item.example for item in items)
    for item, (prediction, certainty) in zip(items, answers, strict=True):
        if item.example.is_labelled:
            yield ReviewItem(
                item,
                item.example,
                _label_certainty(item.example, prediction, certainty),
                with_prediction(item.example, prediction),
            )
        else:
            yield ReviewItem(item, with_prediction(item.example, prediction), certainty)


def _label_certainty(example: Example, prediction: Prediction, certainty: float) -> float:
    if example.label is not None and prediction.probabilities:
        return prediction.probabilities.get(example.label, 0.0)
    own = with_prediction(example, prediction)
    agrees = own.label_names == example.label_names and own.spans == example.spans
    return certainty if agrees else min(certainty, 1 - certainty)
