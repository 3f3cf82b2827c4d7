"""Rows become examples: the one place where cells are read as texts and as the gold of a task."""

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, compress, groupby
from typing import Any, NamedTuple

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
from finetune.data.io import MAX_EXAMPLE_CHARACTERS
from finetune.data.labels import normalize_label
from finetune.data.schema import Schema
from finetune.data.spans import read_spans
from finetune.data.tag_schemes import (
    IGNORED_TAG,
    OUTSIDE,
    SchemeValidator,
    TagStyle,
    has_prefix,
    styles_by_file,
    token_spans_from_tags,
)
from finetune.data.types import (
    UNKNOWN,
    Example,
    InputRow,
    ReadContext,
    Row,
    excerpt,
    listing,
    with_own_source,
)
from finetune.data.words import to_char_spans, token_bounds
from finetune.errors import UserError
from finetune.registry import TaskName

Fields = dict[str, Any]  # of an Example
_NUMBERED = "the tags are numbers. Give their names, in order from 0, with --labels."
_INFERENCE_CLASSES = {"entailment", "neutral", "contradiction"}


class ParserState(NamedTuple):
    """What some rows have shown a parser, for its copy in another process."""

    schemes: SchemeValidator
    has_named_numbers: bool
    intents: ParserState | None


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
        self._intents: RowParser | None = None
        if task == "joint" and schema.intent:
            are_tags = any(map(has_prefix, label_names.values()))  # numbers are named in only one of the two columns
            as_classes = replace(schema, labels=(schema.intent,), shape=Shape.LIST)  # one label may come in a list
            names, label_names = ({}, label_names) if are_tags else (label_names, {})
            self._intents = RowParser(sample, as_classes, "classification", context, names, known_labels)
        task = "ner" if task == "joint" else task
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

    def take_state(self) -> ParserState:
        schemes, self.schemes = self.schemes, SchemeValidator()
        return ParserState(schemes, self.has_named_numbers, self._intents.take_state() if self._intents else None)

    def add_state(self, state: ParserState) -> None:
        self.schemes.add(state.schemes)
        self.has_named_numbers |= state.has_named_numbers
        if self._intents and state.intents:
            self._intents.add_state(state.intents)

    def learned_schema(self) -> Schema:
        """The schema, with what the rows have shown of their labels."""
        if self.has_named_numbers:
            return replace(self.schema, label_names=tuple(self._names.values()))
        if self._intents:
            intents = self._intents.learned_schema()
            return replace(self.schema, label_type=intents.label_type, label_names=intents.label_names)
        if self._add_gold in (self._add_label, self._add_labels):
            return replace(self.schema, label_type=classes.label_type(self._sample, self._column))
        return self.schema

    def remarks(self) -> list[str]:
        """What was found out about the gold, in a few words each."""
        styles = (style for by_file in self._styles.values() for style in by_file.values())
        found = [*self.schemes.schemes, *dict.fromkeys(remark for style in styles for remark in style.remarks)]
        found += dict.fromkeys(filter(None, (self._context.offsets.get((file, self._column)) for file in self._files)))
        return found + [f"{self._places} places"] * bool(self._places)

    @property
    def formats(self) -> list[str]:
        """Nothing for data that came from Python."""
        return list(dict.fromkeys(filter(None, map(self._context.formats.get, self._files))))

    @cached_property
    def _files(self) -> Collection[str]:
        return dict.fromkeys(row.file for row in self._sample)

    def make(self, row: Row) -> tuple[Example, bool]:
        """The row's example, and whether it has gold."""
        try:
            fields = self._input(row.cells)
            is_labelled = self._gold(fields, row)
            if self._intents and self._column not in row.cells:  # as Rasa writes a text that has no slots
                fields["spans"], is_labelled = (), True
            if is_labelled and self._intents and not self._intents._gold(fields, row):
                fields, is_labelled = self._input(row.cells), False
        except UserError as error:
            raise UserError(f"{row.where}: {error}") from None
        used = self._used
        if not is_labelled:  # what could not be read as gold is still the user's
            used = used - {
                name for name in (*self.schema.labels, self.schema.intent or "") if not is_blank(row.cells.get(name))
            }
        if not used.issuperset(row.cells):
            fields["extra"] = {name: cell for name, cell in row.cells.items() if name not in used}
        if is_labelled and ("extra" in fields or self._column == "spans"):
            fields["extra"] = with_own_source(fields.get("extra", {}), row.cells, self._column) or None
        fields["word_lines"] = row.word_lines
        if self._context.keeps_rows:
            fields["row"] = InputRow(row.cells, (*self.schema.labels, *filter(None, [self.schema.intent])))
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
                remedy = "Give each text one intent." if self.schema.intent else "Give --task multilabel."
                raise UserError(f"there are several labels, {excerpt(cell)}. {remedy}")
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
            raise UserError(
                "spans count characters, so they need a column with the text. Name it with --text-column. If they count"
                " words, add a column text that joins the words with spaces."
            )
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
            self._context.notes.count("Spans of an inner layer", row.where, len(inner))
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
            if any(map(has_prefix, standard.split("|")[1:])):
                raise UserError(f"{excerpt(tag)} is several tags. Give each layer of nested spans a column of its own.")
            return standard

        return cache(lambda style: cache(partial(spell, style)))

    def _add_unknown(self, fields: Fields, are_unknown: list[bool], row: Row) -> None:
        words = list(compress(token_bounds(fields["tokens"]), are_unknown))
        fields["unknown"] = tuple(sorted({*fields.get("unknown", ()), *words}))
        self._context.notes.count("Words whose tag is unknown, and so not scored", row.where, len(words))


def _require_a_tag_each(fields: Fields, count: int, filled: int) -> None:
    if "tokens" not in fields:
        fields["tokens"] = tuple(as_strings(fields["text"]))
        fields["text"] = " ".join(fields["tokens"])
    if not len(fields["tokens"]) == count == filled:
        raise UserError(
            f"there are {len(fields['tokens'])} words but {filled} tags. Give each word one tag,"
            " or check --label-column and --task."
        )
