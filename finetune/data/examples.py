"""Rows become examples: the one place where cells are read as texts and as the gold of a task."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from finetune.config import DataConfig
from finetune.data.columns import Shape, as_flag, as_list, as_number, as_string, as_strings, is_blank
from finetune.data.io import MAX_EXAMPLE_CHARACTERS, MAX_LABEL_CHARACTERS, MAX_LABELS, display_name, read_text
from finetune.data.schema import Schema, cell_values, find_separator
from finetune.data.spans import read_spans
from finetune.data.tag_schemes import SchemeValidator, token_spans_from_tags
from finetune.data.types import Example, Notes, ReadContext, Row, excerpt, listing, origin_note, with_own_source
from finetune.data.words import to_char_spans, token_bounds
from finetune.errors import UserError
from finetune.registry import TaskName

Fields = dict[str, Any]  # of an Example
_INFERENCE_CLASSES = {"entailment", "neutral", "contradiction"}


def label_names(config: DataConfig) -> dict[str, str]:
    """The `labels` setting, as a map from each number to its name."""
    names = list(config.labels)
    if len(names) == 1 and "," in names[0] and not Path(names[0][:200]).is_file():
        names = names[0].split(",")
    elif len(names) == 1:
        if not Path(names[0]).is_file():
            file = display_name(names[0])
            raise UserError(f"There is no file {file}. Give --labels a file of names, or names with commas.")
        content = read_text(names[0], config.encoding)
        names = [as_string(name) for name in as_list(content) or content.strip().splitlines()]
    return {str(number): name.strip() for number, name in enumerate(names)}


def count_labels(examples: Iterable[Example]) -> Counter[str]:
    """Classes, tags, or spans by type."""
    return Counter(chain.from_iterable(map(_occurrences, examples)))


def unify_labels(examples: list[Example], task: TaskName, known: Collection[str], notes: Notes) -> list[Example]:
    """Give each label one spelling: the known one, or else the commonest. Note which were not made by people."""
    if origins := origin_note(examples):
        notes.add(origins)
    counts = count_labels(examples)
    _refuse_if_not_labels(counts, examples, task, known)
    spellings = {normalize_label(label): label for label in sorted(known, reverse=True)}
    # In some sets of word tags, case tells tags apart.
    spell = spellings.get if task == "pos" else spellings.setdefault
    exact, changes = set(known), {}
    for label, _ in counts.most_common():
        spelling = label.strip() if label.strip() in exact else spell(normalize_label(label), label.strip())
        if label not in exact and spelling != label:
            changes[label] = spelling
    if not changes:
        return examples
    merged = listing([f"{old!r} as {new!r}" for old, new in changes.items()], max_items=5)
    notes.warn(f"Labels that differ only in case, surrounding space or a final .0 are one label: read {merged}.")
    return [e if e.label_names.isdisjoint(changes) else _respelled(e, changes) for e in examples]


def normalize_label(label: str) -> str:
    """What a label's spellings share. pandas saves 1 as 1.0 in a column with gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", label.strip().casefold()))


class RowParser:
    def __init__(
        self,
        sample: Sequence[Row],
        schema: Schema,
        task: TaskName,
        context: ReadContext,
        label_names: Mapping[str, str],
        known_labels: Collection[str] = (),
    ) -> None:
        self.schemes = SchemeValidator()
        self._sample, self._schema, self._context, self._names = sample, schema, context, label_names
        self._whole_labels = {*known_labels, *label_names.values()}
        self._column = schema.labels[0] if schema.labels else ""
        self._used = set(schema.names)
        has_offsets = schema.shape in (Shape.SPANS, Shape.EMPTY_LIST, Shape.NESTED)
        self._separator = find_separator(cell_values(sample, self._column)) if task == "multilabel" else None
        self._add_gold = {
            "classification": self._add_label,
            "multilabel": self._add_labels,
            "regression": self._add_value,
            "ner": self._add_spans if has_offsets else self._add_spans_from_tags,
            "pos": self._add_tags_from_spans if has_offsets else self._add_tags,
        }[task]
        if len(schema.labels) > 1:
            self._add_gold = self._add_flags if task == "multilabel" else self._add_one_flag

    def make(self, row: Row) -> tuple[Example, bool]:
        """The row's example, and whether it has gold."""
        try:
            fields = self._input(row.cells)
            is_labelled = self._gold(fields, row)
        except UserError as error:
            raise UserError(f"{row.where}: {error}") from None
        used = self._used
        if not is_labelled:  # what could not be read as gold is still the user's
            used = used - {name for name in self._schema.labels if not is_blank(row.cells.get(name))}
        if not used.issuperset(row.cells):
            fields["extra"] = {name: cell for name, cell in row.cells.items() if name not in used}
        if is_labelled and ("extra" in fields or self._column == "spans"):
            fields["extra"] = with_own_source(fields.get("extra", {}), row.cells, self._column) or None
        return Example(**fields, file=row.file, line=row.line, document=row.document), is_labelled

    def _input(self, cells: dict[str, Any]) -> Fields:
        schema = self._schema
        if schema.text not in cells and schema.words not in cells:
            raise UserError(f"there is no {excerpt(schema.text)} here, as other rows have. Give every row its text.")
        if schema.words is None or cells.get(schema.words) is None:
            fields: Fields = {"text": as_string(cells.get(schema.text))}
        else:
            tokens = tuple(as_strings(cells[schema.words]))
            fields = {"text": " ".join(tokens), "tokens": tokens}
            own_text = cells.get(schema.text)
            if schema.shape not in (Shape.ENTITY_TAGS, Shape.WORD_TAGS) and schema.text != schema.words:
                fields = fields if own_text in (None, fields["text"]) else {"text": as_string(own_text)}
        if schema.pair is not None:
            fields["pair"] = as_string(cells.get(schema.pair))
        if len(fields["text"]) + len(fields.get("pair", "")) > MAX_EXAMPLE_CHARACTERS:
            raise UserError(f"one example is longer than {MAX_EXAMPLE_CHARACTERS:,} characters. Split it into parts.")
        return fields

    def _gold(self, fields: Fields, row: Row) -> bool:
        cell = row.cells.get(self._column)
        if is_blank(cell) and all(is_blank(row.cells.get(name)) for name in self._schema.labels):
            return False
        try:
            return self._add_gold(fields, cell, row)
        except UserError:
            if self._context.needs_labels:
                raise
            return False  # faulty gold is no reason to withhold a prediction

    def _named(self, label: str) -> str:
        if (
            not self._names
            or label in self._whole_labels
            or not (number := normalize_label(label)).lstrip("-").isdecimal()
        ):
            return label
        if number not in self._names:
            raise UserError(f"--labels names the numbers 0 to {len(self._names) - 1}, but not {excerpt(label)}.")
        return self._names[number]

    def _add_label(self, fields: Fields, cell: Any, row: Row) -> bool:
        if self._schema.shape is not Shape.VALUE and (items := as_list(cell)) is not None:
            if len(items) > 1:
                raise UserError(f"there are several labels, {excerpt(cell)}. Give --task multilabel.")
            if is_blank(cell := items[0] if items else None):
                return False
        if cell == "-" and self._is_dash_no_label:
            return False
        fields["label"] = self._named(as_string(cell))
        return True

    @cached_property
    def _is_dash_no_label(self) -> bool:
        """SNLI and MultiNLI have it where their raters did not agree. Elsewhere it may be a class, as beside "+"."""
        if "-" in self._whole_labels:
            return False
        others = {*map(normalize_label, (*cell_values(self._sample, self._column), *self._whole_labels))} - {"-"}
        if others and others <= _INFERENCE_CLASSES:
            return True
        if self._context.needs_labels and "+" not in others:
            self._context.notes.add("The label '-' is read as a class. If it stands for no label, empty those cells.")
        return False

    def _add_labels(self, fields: Fields, cell: Any, row: Row) -> bool:
        items = as_list(cell)
        if items is None:
            whole = as_string(cell).strip()
            separator = self._separator or find_separator([whole])
            items = [whole] if separator is None or whole in self._whole_labels else whole.split(separator)
        labels = (self._named(as_string(item).strip()) for item in items if not is_blank(item))
        fields["labels"] = tuple(dict.fromkeys(labels))
        return True

    def _add_flags(self, fields: Fields, cell: Any, row: Row) -> bool:
        flags = {name: as_flag(row.cells[name]) for name in self._schema.labels if not is_blank(row.cells.get(name))}
        for name, flag in flags.items():
            if flag is None:
                raise UserError(f"column {name} holds {excerpt(row.cells[name])}, where 0 or 1 belongs. Correct it.")
        fields["labels"] = tuple(name for name, flag in flags.items() if flag)
        return True

    def _add_one_flag(self, fields: Fields, cell: Any, row: Row) -> bool:
        flagged: Fields = {}
        self._add_flags(flagged, cell, row)
        if len(flagged["labels"]) > 1 or self._context.config.task != "classification":
            raise UserError("several columns hold labels. Give --task multilabel, or name one with --label-column.")
        fields["label"] = next(iter(flagged["labels"]), None)
        return fields["label"] is not None

    def _add_value(self, fields: Fields, cell: Any, row: Row) -> bool:
        fields["value"] = as_number(cell)
        if fields["value"] is None and str(cell).strip().lower() not in ("na", "n/a", "#n/a", "nan", "null", "none"):
            raise UserError(f"{excerpt(cell)} is not a number. Correct it, or give --task classification.")
        return fields["value"] is not None

    def _add_spans(self, fields: Fields, cell: Any, row: Row) -> bool:
        if self._schema.text == self._schema.words and as_list(cell):
            raise UserError("spans count characters, so they need a column with the text. Name it with --text-column.")
        spans = read_spans(cell, fields["text"], row, self._context.notes)
        fields["spans"] = tuple(s._replace(label=self._named(s.label)) for s in spans) if self._names else spans
        return True

    def _add_tags(self, fields: Fields, cell: Any, row: Row) -> bool:
        tags = self._tags(fields, cell)
        if tags is not None:
            fields["tags"] = tuple(tags)
        return tags is not None

    def _add_tags_from_spans(self, fields: Fields, cell: Any, row: Row) -> bool:
        spans = read_spans(cell, fields["text"], row, self._context.notes)
        tokens = tuple(fields["text"][span.start : span.end] for span in spans)
        if spans and "".join("".join(tokens).split()) != "".join(fields["text"].split()):
            raise UserError("the task pos needs a span for every word, and only one. Give --task ner for these spans.")
        if spans:
            fields.update(text=" ".join(tokens), tokens=tokens, tags=tuple(span.label for span in spans))
        return bool(spans)

    def _add_spans_from_tags(self, fields: Fields, cell: Any, row: Row) -> bool:
        tags = self._tags(fields, cell)
        if tags is None:
            return False
        if tags[0].isdecimal() and all(map(str.isdecimal, tags)):
            raise UserError("the tags are numbers. Give their names, in order from 0, with --labels.")
        token_spans = token_spans_from_tags(tags)
        self.schemes.update(tags, token_spans, row)
        fields["spans"] = spans = to_char_spans(token_spans, token_bounds(fields["tokens"])) if token_spans else ()
        if "" in fields["tokens"]:
            fields["spans"] = filled = tuple(span for span in spans if span.start < span.end)
            self._context.notes.count("Spans that cover no text, set aside", row.where, len(spans) - len(filled))
        return True

    def _tags(self, fields: Fields, cell: Any) -> list[str] | None:
        tags = list(map(str.strip, as_strings(cell)))
        if set(tags) <= {"", "_"}:  # as CoNLL-U leaves what is not annotated
            return None
        if "tokens" not in fields:
            fields["tokens"] = tuple(as_strings(fields["text"]))
            fields["text"] = " ".join(fields["tokens"])
        if len(tags) != len(fields["tokens"]) or "" in tags:
            raise UserError(
                f"there are {len(fields['tokens'])} words but {sum(map(bool, tags))} tags. Give each word one tag,"
                " or check --label-column and --task."
            )
        return list(map(self._named, tags)) if self._names else tags


def _occurrences(example: Example) -> Sequence[str]:
    if example.label is not None:
        return (example.label,)
    return example.labels or example.tags or [span.label for span in example.spans or ()]


def _respelled(example: Example, changes: dict[str, str]) -> Example:
    labels = tuple(changes.get(label, label) for label in _occurrences(example))
    if example.spans:
        spans = {span._replace(label=label) for span, label in zip(example.spans, labels, strict=True)}
        return replace(example, spans=tuple(sorted(spans)))
    if example.labels:
        return replace(example, labels=tuple(dict.fromkeys(labels)))
    return replace(example, tags=labels) if example.tags else replace(example, label=labels[0])


def _refuse_if_not_labels(
    counts: Counter[str], examples: list[Example], task: TaskName, known: Collection[str]
) -> None:
    file, new = examples[0].file, counts.keys() - set(known)
    remedy = "Name the right column with --label-column"
    if task in ("classification", "multilabel") and counts.total() >= 20 and len(new) > 0.9 * counts.total():
        raise UserError(
            f"The label column of {file} has a new value on nearly every row ({len(counts):,} in {len(examples):,}"
            f" rows, such as {excerpt(min(new))}). {remedy}, or give --task regression for numbers on a scale."
        )
    if len(counts) > MAX_LABELS:
        raise UserError(f"{file} has {len(counts):,} labels, and the limit is {MAX_LABELS:,}. {remedy}.")
    if len(longest := max(counts, key=len, default="")) > MAX_LABEL_CHARACTERS:
        where = next(example.where for example in examples if longest in example.label_names)
        raise UserError(f"{where}: a label is longer than {MAX_LABEL_CHARACTERS:,} characters. {remedy}.")
