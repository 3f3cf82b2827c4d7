"""Rows become examples: the one place where cells are read as texts and as the gold of a task."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, compress, groupby
from pathlib import Path
from typing import Any

from finetune.config import DataConfig
from finetune.data import classes
from finetune.data.columns import (
    Shape,
    as_flag,
    as_list,
    as_number,
    as_ranges,
    as_string,
    as_strings,
    is_blank,
    tags_in,
)
from finetune.data.io import MAX_EXAMPLE_CHARACTERS, MAX_LABEL_CHARACTERS, MAX_LABELS, display_name, read_text
from finetune.data.schema import Schema
from finetune.data.spans import read_spans
from finetune.data.tag_schemes import (
    IGNORED_TAG,
    OUTSIDE,
    SchemeValidator,
    TagStyle,
    styles_by_file,
    token_spans_from_tags,
)
from finetune.data.types import (
    UNKNOWN,
    Example,
    Notes,
    ReadContext,
    Row,
    excerpt,
    listing,
    origin_note,
    with_own_source,
)
from finetune.data.words import to_char_spans, token_bounds
from finetune.errors import UserError
from finetune.registry import TaskName

Fields = dict[str, Any]  # of an Example
_NUMBERED = "the tags are numbers. Give their names, in order from 0, with --labels."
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
    return Counter(chain.from_iterable(_known_tags(e) if e.unknown and e.tags else _occurrences(e) for e in examples))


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
        self.schema, self.task, self.schemes = schema, task, SchemeValidator()
        self.first_row, self.has_named_numbers = sample[0], False
        self._sample, self._context, self._names = sample, context, label_names
        self._whole_labels = {*known_labels, *label_names.values()}
        self._column = schema.labels[0] if schema.labels else ""
        self._unknown_column = f"gold_{UNKNOWN}" if self._column.startswith("gold_") else UNKNOWN
        self._used = {*schema.names, *([self._unknown_column] if task in ("ner", "pos") and schema.labels else [])}
        self._has_entity_tags = task in ("ner", "pos") and schema.shape is Shape.ENTITY_TAGS
        has_offsets = schema.shape in (Shape.SPANS, Shape.EMPTY_LIST, Shape.NESTED)
        self._add_gold = {
            "classification": self._add_label,
            "multilabel": self._add_labels,
            "regression": self._add_value,
            "ner": self._add_spans if has_offsets else self._add_spans_from_tags,
            "pos": self._add_tags_from_spans if has_offsets else self._add_tags,
        }[task]
        reads_spans = self._has_entity_tags or self._add_gold == self._add_spans_from_tags
        self._styles = {column: self._styles_in(column) for column in schema.labels if reads_spans}
        self._places = 0  # in a vector of labels
        if len(schema.labels) > 1 and not self._has_entity_tags:
            self._require_flags()
            self._add_gold = self._add_flags if task == "multilabel" else self._add_one_flag
        elif task in ("classification", "multilabel") and (
            vectors := classes.label_vectors(sample, self._column, context)
        ):
            self._places, self._add_gold = len(vectors[0]), self._add_vector

    def learned_schema(self) -> Schema:
        """The schema, with what the rows have shown of their labels."""
        if self.has_named_numbers:
            return replace(self.schema, label_names=tuple(self._names.values()))
        if self._add_gold in (self._add_label, self._add_labels):
            return replace(self.schema, label_type=classes.label_type(self._sample, self._column))
        return self.schema

    def remarks(self) -> list[str]:
        """What was found out about the gold, in a few words each."""
        styles = (style for by_file in self._styles.values() for style in by_file.values())
        found = [*self.schemes.schemes, *dict.fromkeys(remark for style in styles for remark in style.remarks)]
        return found + [f"{self._places} places"] * bool(self._places)

    def make(self, row: Row) -> tuple[Example, bool]:
        """The row's example, and whether it has gold."""
        try:
            fields = self._input(row.cells)
            is_labelled = self._gold(fields, row)
        except UserError as error:
            raise UserError(f"{row.where}: {error}") from None
        used = self._used
        if not is_labelled:  # what could not be read as gold is still the user's
            used = used - {name for name in self.schema.labels if not is_blank(row.cells.get(name))}
        if not used.issuperset(row.cells):
            fields["extra"] = {name: cell for name, cell in row.cells.items() if name not in used}
        if is_labelled and ("extra" in fields or self._column == "spans"):
            fields["extra"] = with_own_source(fields.get("extra", {}), row.cells, self._column) or None
        return Example(**fields, file=row.file, line=row.line, document=row.document), is_labelled

    def _input(self, cells: dict[str, Any]) -> Fields:
        schema = self.schema
        if schema.text not in cells and schema.words not in cells and cells.keys().isdisjoint(schema.joined):
            raise UserError(f"there is no {excerpt(schema.text)} here, as other rows have. Give every row its text.")
        if schema.joined:
            texts = (as_string(cells.get(name)) for name in schema.texts)
            fields: Fields = {"text": "\n".join(text for text in texts if text.strip())}
        elif schema.words is None or cells.get(schema.words) is None:
            fields = {"text": as_string(cells.get(schema.text))}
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
        if is_blank(cell) and all(is_blank(row.cells.get(name)) for name in self.schema.labels):
            return False
        try:
            if self._unknown_column in row.cells and self._unknown_column in self._used:
                fields["unknown"] = as_ranges(row.cells[self._unknown_column], fields["text"])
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
        self.has_named_numbers = True
        return self._names[number]

    def _add_label(self, fields: Fields, cell: Any, row: Row) -> bool:
        if self.schema.shape is not Shape.VALUE and (items := as_list(cell)) is not None:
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
        others = {*map(normalize_label, (*self._values, *self._whole_labels))} - {"-"}
        if others and others <= _INFERENCE_CLASSES:
            return True
        if self._context.needs_labels and "+" not in others:
            self._context.notes.add("The label '-' is read as a class. If it stands for no label, empty those cells.")
        return False

    @cached_property
    def _values(self) -> Collection[str]:
        return classes.cell_values(self._sample, self._column)

    @cached_property
    def _split_labels(self) -> Callable[[str], list[str]]:
        if classes.are_bracketed(self._values):
            return classes.unbracketed
        return partial(classes.separated, separator=classes.find_separator(self._values))

    def _add_labels(self, fields: Fields, cell: Any, row: Row) -> bool:
        items = as_list(cell)
        if items is None:
            whole = as_string(cell).strip()
            items = [whole] if whole in self._whole_labels else self._split_labels(whole)
        labels = (self._named(as_string(item).strip()) for item in items if not is_blank(item))
        fields["labels"] = tuple(dict.fromkeys(labels))
        return True

    def _add_vector(self, fields: Fields, cell: Any, row: Row) -> bool:
        if self._names and len(self._names) != self._places:
            raise UserError(f"the label has {self._places} places, but --labels has {len(self._names)}. Name each one.")
        places = classes.chosen_places(cell, self._places, is_single=self.task == "classification")
        labels = tuple(self._named(str(place)) for place in places)
        fields.update({"labels": labels} if self.task == "multilabel" else {"label": next(iter(labels), None)})
        return self.task == "multilabel" or bool(labels)

    def _require_flags(self) -> None:
        first, second, *_ = names = self.schema.labels
        numbers = {as_number(row.cells.get(first)) for row in self._sample[:200]} - {None, 0, 1}
        if self._context.needs_labels and (self.task == "regression" or len(numbers) > 2):
            raise UserError(
                f"A run learns one number, but {listing(list(names))} are {len(names)}. Train one with --label-column"
                f" {shlex.quote(first)}, and another with --label-column {shlex.quote(second)}."
            )

    def _add_flags(self, fields: Fields, cell: Any, row: Row) -> bool:
        flags = {name: as_flag(row.cells[name]) for name in self.schema.labels if not is_blank(row.cells.get(name))}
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
        if self.schema.text == self.schema.words and as_list(cell):
            raise UserError("spans count characters, so they need a column with the text. Name it with --text-column.")
        spans = read_spans(cell, fields["text"], row, self._context.notes)
        fields["spans"] = tuple(s._replace(label=self._named(s.label)) for s in spans) if self._names else spans
        return True

    def _add_tags(self, fields: Fields, cell: Any, row: Row) -> bool:
        if self._has_entity_tags:
            found = self._entity_tags(fields, self._column, row)
            fields["tags"] = found and tuple(found)
            return found is not None
        tags = list(map(str.strip, as_strings(cell)))
        if set(tags) <= {"", "_", IGNORED_TAG}:  # as CoNLL-U leaves what is not annotated
            return False
        _require_a_tag_each(fields, len(tags), sum(map(bool, tags)))
        if IGNORED_TAG in tags:  # each word needs a tag, so another stands in, which is neither learned nor scored
            self._add_unknown(fields, [tag == IGNORED_TAG for tag in tags], row)
            stand_in = next(tag for tag in tags if tag != IGNORED_TAG)
            tags = [stand_in if tag == IGNORED_TAG else tag for tag in tags]
        fields["tags"] = tuple(map(self._named, tags) if self._names else tags)
        return True

    def _add_tags_from_spans(self, fields: Fields, cell: Any, row: Row) -> bool:
        spans = read_spans(cell, fields["text"], row, self._context.notes)
        tokens = tuple(fields["text"][span.start : span.end] for span in spans)
        if spans and "".join("".join(tokens).split()) != "".join(fields["text"].split()):
            raise UserError("the task pos needs a span for every word, and only one. Give --task ner for these spans.")
        if spans:
            fields.update(text=" ".join(tokens), tokens=tokens, tags=tuple(span.label for span in spans))
        return bool(spans)

    def _add_spans_from_tags(self, fields: Fields, cell: Any, row: Row) -> bool:
        tags = self._entity_tags(fields, self._column, row)
        if tags is None:
            return False
        token_spans = token_spans_from_tags(tags)
        if not fields.get("unknown"):  # a span may go on from an unknown tag
            self.schemes.update(tags, token_spans, row)
        for column in self.schema.labels[1:]:
            inner = set(token_spans_from_tags(self._entity_tags(fields, column, row) or ())) - set(token_spans)
            self._context.notes.count("Spans of an inner layer, scored but not trained on", row.where, len(inner))
            token_spans = sorted([*token_spans, *inner])
        fields["spans"] = spans = to_char_spans(token_spans, token_bounds(fields["tokens"])) if token_spans else ()
        if "" in fields["tokens"]:
            fields["spans"] = filled = tuple(span for span in spans if span.start < span.end)
            self._context.notes.count("Spans that cover no text, set aside", row.where, len(spans) - len(filled))
        return True

    def _entity_tags(self, fields: Fields, column: str, row: Row) -> list[str] | None:
        """In the standard spelling, with O where the tag is unknown. None where all are."""
        styles = self._styles[column]
        tags = list(map(self._speller(styles.get(row.file, styles[None])), as_strings(row.cells.get(column))))
        known = len(tags) - tags.count("")
        if not known:
            return None
        _require_a_tag_each(fields, len(tags), len(tags))
        if not tags[0][:1].isalpha() and all(map(str.isdecimal, filter(None, tags))):
            raise UserError(_NUMBERED)
        if known == len(tags):
            return tags
        self._add_unknown(fields, [not tag for tag in tags], row)
        return [tag or OUTSIDE for tag in tags]

    def _styles_in(self, column: str) -> dict[str | None, TagStyle]:
        return styles_by_file(
            (file, Counter(chain.from_iterable(tags_in(row.cells.get(column), self._names) for row in rows)))
            for file, rows in groupby(self._sample, key=lambda row: row.file)
        )

    @cached_property
    def _speller(self) -> Callable[[TagStyle], Callable[[str], str]]:
        """Each distinct tag is respelled once, and an unknown one as nothing."""

        def spell(style: TagStyle, tag: str) -> str:
            tag = tag.strip()
            standard = style.standard(tag if tag == IGNORED_TAG else self._named(tag)) or ""
            if standard.isdecimal() and style.outside == "0":  # then that was no outside tag either
                raise UserError(_NUMBERED)
            return standard

        return cache(lambda style: cache(partial(spell, style)))

    def _add_unknown(self, fields: Fields, are_unknown: list[bool], row: Row) -> None:
        words = list(compress(token_bounds(fields["tokens"]), are_unknown))
        fields["unknown"] = tuple(sorted({*fields.get("unknown", ()), *words}))
        self._context.notes.count("Words whose tag is unknown, neither learned from nor scored", row.where, len(words))


def _require_a_tag_each(fields: Fields, count: int, filled: int) -> None:
    if "tokens" not in fields:
        fields["tokens"] = tuple(as_strings(fields["text"]))
        fields["text"] = " ".join(fields["tokens"])
    if not len(fields["tokens"]) == count == filled:
        raise UserError(
            f"there are {len(fields['tokens'])} words but {filled} tags. Give each word one tag,"
            " or check --label-column and --task."
        )


def _known_tags(example: Example) -> list[str]:
    unknown = set(example.unknown)
    words = token_bounds(example.tokens or ())
    return [tag for word, tag in zip(words, example.tags or (), strict=True) if word not in unknown]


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
