"""The records that everything shares: rows, examples, predictions, and the notes on reading them."""

import re
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from finetune.config import DataConfig
from finetune.errors import UserError
from finetune.registry import SEQUENCE_TASKS, TaskName

SOURCE = "label_source"  # the column: rules:NAME, llm:MODEL, model:NAME or person
PERSON = "person"
SUGGESTION = "as_sent"  # in a review's sheet: a copy of the answer, which tells a correction from a suggestion
UNKNOWN = "unknown_spans"  # the column: the start and end of each stretch of text whose tags nobody gave
LabelType = Literal["int", "float", "bool"]
_MACHINES = ("rules:", "llm:", "model:")
_ANSWERS = ("label", "labels", "spans")  # the columns that `predict` and the labelling steps write


class Span(NamedTuple):
    """Labelled characters. Offsets count code points, and the end is exclusive."""

    start: int
    end: int
    label: str


class SoftLabels(NamedTuple):
    """What a teacher believes of one text."""

    names: tuple[str, ...]  # its classes or tags
    probabilities: Any  # an array (words, names), or (1, names) for the whole text
    starts: Sequence[int] = ()  # (words,) where each starts in the text


class InputRow(NamedTuple):
    """The row that an example was made of."""

    cells: Mapping[str, Any]
    gold: tuple[str, ...]  # the columns that its gold is read from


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
    document: str | None = None  # the same for the examples of one document, which come in order; None if unrelated
    unknown: tuple[tuple[int, int], ...] = ()  # the start and end of the characters whose tags nobody gave
    types: frozenset[str] | None = None  # the only span types that its file marks; None where it marks all
    soft_labels: SoftLabels | None = field(default=None, compare=False)  # learned beside the gold
    word_lines: Sequence[int] = field(default=(), compare=False, repr=False)  # as in Row
    row: InputRow | None = field(default=None, compare=False)  # only where the reader was asked to keep it

    @property
    def where(self) -> str:
        return place(self.file, self.line)

    @property
    def document_key(self) -> tuple[str, str] | None:
        """The same for neighbours that may be read together."""
        return None if self.document is None else (self.file, self.document)

    @property
    def characters(self) -> int:
        return len(self.text) + len(self.pair or "")

    @property
    def is_labelled(self) -> bool:
        return (self.label, self.labels, self.value, self.spans, self.tags) != (None,) * 5

    @property
    def label_names(self) -> set[str]:
        """The classes, span types or tags in the gold."""
        names = (self.labels or self.tags or ()) if self.label is None else (self.label,)
        return {*names, *(span.label for span in self.spans or ())}


@dataclass(frozen=True)
class Columns:
    """The part of a source's schema that is saved with a model, and that other data is then read by."""

    text: str
    words: str | None  # the column that gives tokens; it may be the text's own
    pair: str | None
    labels: tuple[str, ...]  # none, one, a 0/1 column for each label, or a column of tags for each layer
    width: int  # how many the source has in all
    joined: tuple[str, ...] = ()  # further texts, which follow the first on lines of their own
    unread: tuple[str, ...] = ()  # other columns of text, which must not stand in for those that were read
    label_type: LabelType | None = None  # None for strings
    label_names: tuple[str, ...] = ()  # of labels numbered from 0
    intent: str | None = None  # for the task joint, whose `labels` are the slots
    document: str | None = None  # the setting document_column

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Columns:
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()
        }
        return cls(**values)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.joined) if self.text else ()

    @property
    def names(self) -> list[str]:
        return [name for name in dict.fromkeys((*self.texts, self.words, self.pair, *self.labels, self.intent)) if name]

    def unless_named(self, config: DataConfig) -> Columns:
        """Without the columns that the settings name anew."""
        kept = self if config.text_column is None else replace(self, text="", words=None, pair=None, joined=())
        kept = kept if config.pair_column is None else replace(kept, pair=None)
        return kept if config.label_column is None else replace(kept, labels=(), intent=None)

    def typed(self, label: Any) -> Any:
        """A label, or a tuple of them, as the data had it: 1 or True, where all else works with "1" and "true"."""
        if self.label_type is None or not isinstance(label, str | tuple):
            return label
        if isinstance(label, tuple):
            return tuple(map(self.typed, label))
        if self.label_type == "bool":
            return {"true": True, "false": False}.get(label, label)
        if not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?", label):  # a fallback's, or an older run's
            return label
        return int(label) if self.label_type == "int" and label.lstrip("-").isdecimal() else float(label)


@dataclass(frozen=True)
class Corpus:
    """Labelled examples of one task, with what the reader chose, repaired or set aside."""

    examples: Sequence[Example]
    task: TaskName
    notes: tuple[str, ...] = ()
    columns: Columns | None = field(default=None, compare=False)
    schemas: tuple[str, ...] = field(default=(), compare=False)  # how it was read: a line for each layout of its files
    unlabelled: Sequence[Example] = field(default=(), compare=False)  # further texts to learn from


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
        brief, shown = _ShortRepr(), ("text", "label", "labels", "value", "score", "spans")
        brief.maxstring = 70
        parts = (f"{name}={brief.repr(value)}" for name in shown if (value := getattr(self, name)) is not None)
        return f"Prediction({', '.join(parts)})"


class _ShortRepr(reprlib.Repr):
    def repr_float(self, number: float, level: int) -> str:
        return f"{number:.4g}"

    def repr_PredictedSpan(self, span: PredictedSpan, level: int) -> str:
        score = "" if span.score is None else f" {span.score:.2f}"
        return f"<{self.repr_str(span.text, level)} {span.label}{score}>"


class Unlabelled(UserError):
    """The data holds no labels at all."""


class Choice(str):
    """A note on how the data was read, as against one on what is wrong with it."""


class Row(NamedTuple):
    cells: dict[str, Any]
    file: str
    line: int
    document: str | None = None  # where the format says which document the row is from; unique across files
    word_lines: Sequence[int] = ()  # the file's line of each word, where they lie on several

    @property
    def where(self) -> str:
        return place(self.file, self.line)


def place(file: str, line: int) -> str:
    return f"{file}, line {line}"


def default_column_names(width: int) -> list[str]:
    """Names for the columns of a file with no header."""
    return [f"column_{number}" for number in range(1, width + 1)]


def excerpt(value: object) -> str:
    """A value, short enough to quote in a message."""
    shown = repr(value)
    return shown if len(shown) <= 60 else shown[:57] + "..."


def listing(names: list[str], max_items: int = 8) -> str:
    shown = ", ".join(name if len(name) <= 60 else name[:57] + "..." for name in names[:max_items])
    return shown + (f" and {len(names) - max_items:,} more" if len(names) > max_items else "")


class Notes:
    """Choices, each noted once, and repairs, each counted with the place of the first."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, str] = {}

    def add(self, choice: str) -> None:
        self._messages[Choice(choice)] = None

    def warn(self, fault: str) -> None:
        self._messages[fault] = None

    def count(self, what: str, where: str, times: int = 1) -> None:
        if times:
            self._counts[what] += times
            self._firsts.setdefault(what, where)

    def update(self, later: Notes) -> None:
        self._messages |= later._messages
        self._counts.update(later._counts)
        self._firsts = later._firsts | self._firsts

    def clear(self) -> None:
        for kept in (self._messages, self._counts, self._firsts):
            kept.clear()

    def lines(self) -> tuple[str, ...]:
        counted = (f"{what}: {count:,} (first: {self._firsts[what]})." for what, count in self._counts.items())
        return (*self._messages, *counted)


@dataclass(frozen=True)
class ReadContext:
    """One reading of one source."""

    config: DataConfig
    needs_labels: bool = True
    notes: Notes = field(default_factory=Notes)
    trained_on: Columns | None = None  # the train split's columns, which the others follow
    split_by: str | None = None  # the plain name of a column of groups or times, which is not guessed to be the labels
    repeated_headers: list[tuple[str, int]] = field(default_factory=list)  # the file and line of each one met
    is_large: bool = False  # whether labelled rows, too, must pass through without being held
    keeps_rows: bool = False  # whether each example holds the row that it was made of
    by_rater: bool = False  # whether each of an item's annotations is a row
    formats: dict[str, str] = field(default_factory=dict)  # of each file that was read
    offsets: dict[tuple[str, str], str] = field(default_factory=dict)  # how they count, by file and column

    @property
    def may_be_tagged(self) -> bool:
        return self.config.task not in SEQUENCE_TASKS


def machine_source(example: Example) -> str | None:
    """The rules or the model that made the example's label. None for a person's."""
    if not example.extra or not (cell := example.extra.get(SOURCE)):
        return None
    source = str(cell[0] if isinstance(cell, list) else cell).strip()  # a table of words has it on each one
    return source if source.startswith(_MACHINES) else None


def with_own_source(extra: dict[str, Any], cells: Mapping[str, Any], column: str) -> dict[str, Any]:
    """A row's other columns, where `label_source` speaks of the labels in `column` and of no others."""
    if column in (*_ANSWERS, "tags"):
        if SOURCE not in extra and cells.get(SUGGESTION) == cells.get(column, ()):
            return extra | {SOURCE: "model:unmerged"}
        return extra | {SOURCE: "model:unnamed"} if SOURCE not in extra and _is_prediction(cells) else extra
    if f"gold_{SOURCE}" not in extra and extra.keys().isdisjoint(_ANSWERS):
        return extra
    # This is the gold that was kept beside an answer, and its source was moved aside with it.
    names = {SOURCE: f"answer_{SOURCE}", f"gold_{SOURCE}": SOURCE}
    return {names.get(name, name): cell for name, cell in extra.items()}


def _is_prediction(cells: Mapping[str, Any]) -> bool:
    """Whether a row that names no source has its scores just where `predict` writes them."""
    if type(score := cells.get("score")) is float:
        return 0 <= score <= 1 and [name for name in cells if name != "pair"][:3] == ["text", "label", "score"]
    spans = cells.get("spans")
    return type(spans) is list and bool(spans) and type(spans[0]) is dict and (*spans[0],) == PredictedSpan._fields
