"""What every format becomes, and what every model answers in."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from finetune.reading import TaskName


class Span(NamedTuple):
    """Labelled characters. Offsets count code points, and the end is exclusive."""

    start: int
    end: int
    label: str


@dataclass(frozen=True, slots=True)
class Example:
    """One input, with the gold of its task; the gold of an unlabelled example is None."""

    text: str
    pair: str | None = None
    tokens: tuple[str, ...] | None = None  # input that came as words; the text is then those words, joined by spaces
    label: str | None = None  # classification
    labels: tuple[str, ...] | None = None  # multilabel
    value: float | None = None  # regression
    spans: tuple[Span, ...] | None = None  # ner, sorted; they may nest, or end inside a word
    tags: tuple[str, ...] | None = None  # pos, one for each token
    extra: Mapping[str, Any] | None = None  # the input's other columns
    file: str = ""
    line: int = 0

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def characters(self) -> int:
        return len(self.text) + len(self.pair or "")

    @property
    def is_labelled(self) -> bool:
        return (self.label, self.labels, self.value, self.spans, self.tags) != (None,) * 5

    @property
    def label_names(self) -> set[str]:
        """The classes, span types or tags in the gold."""
        if self.label is not None:
            return {self.label}
        return {*(self.labels or self.tags or ()), *(span.label for span in self.spans or ())}


@dataclass(frozen=True)
class Columns:
    """The columns that a source's examples were made from."""

    text: str
    words: str | None  # the column that gives tokens; it may be the text's own
    pair: str | None
    labels: tuple[str, ...]  # none, one, or a 0/1 column for each label
    width: int  # how many the source has in all

    @property
    def names(self) -> list[str]:
        return [name for name in dict.fromkeys((self.text, self.words, self.pair, *self.labels)) if name is not None]


@dataclass(frozen=True)
class Corpus:
    """Labelled examples of one task, with what the reader chose, repaired or set aside."""

    examples: list[Example]
    task: TaskName
    notes: tuple[str, ...] = ()
    columns: Columns | None = field(default=None, compare=False)


class PredictedSpan(NamedTuple):
    start: int
    end: int
    label: str
    text: str
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Prediction:
    """A model's answer for one text. Fields that the task does not use are None."""

    text: str
    label: str | None = None
    labels: tuple[str, ...] | None = None
    value: float | None = None
    score: float | None = None  # the probability of `label`
    probabilities: Mapping[str, float] | None = None  # of every label, in the model's order
    spans: tuple[PredictedSpan, ...] | None = None  # for pos, one for each word
    tokens: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None  # one for each token; IOB2 for spans

    def __repr__(self) -> str:
        """Short enough for a notebook to show many."""
        brief, shown = _Brief(), ("text", "label", "labels", "value", "score", "spans")
        brief.maxstring = 70
        parts = (f"{name}={brief.repr(value)}" for name in shown if (value := getattr(self, name)) is not None)
        return f"Prediction({', '.join(parts)})"


class _Brief(reprlib.Repr):
    def repr_float(self, number: float, level: int) -> str:
        return f"{number:.4g}"

    def repr_PredictedSpan(self, span: PredictedSpan, level: int) -> str:
        score = "" if span.score is None else f" {span.score:.2f}"
        return f"<{self.repr_str(span.text, level)} {span.label}{score}>"
