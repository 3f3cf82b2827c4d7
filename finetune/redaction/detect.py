"""Which characters of each record to hide: what a tagger finds, and its repeated mentions."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from finetune.data.columns import PAIRS, TEXTS, WORDS, is_unnamed, plain_name
from finetune.data.tag_schemes import OUTSIDE, parse_tag
from finetune.data.types import Example, PredictedSpan, Prediction, Span, listing
from finetune.data.words import Bounds, split_words
from finetune.errors import UserError
from finetune.models.base import Marginals, Model, batches
from finetune.redaction.records import Record, to_source_offsets, unescape_html, with_placeholders
from finetune.tokenization.packing import Floats

_NEUTRAL_TEXT = "( and so it is ) , but it was not ; so : no ."
_MAX_FLOOR = 0.7
_MIN_NAME_LENGTH = 3
_JOINERS = (" ", ".", "_", "-", "+", "%20", "")  # of a name's words, as in an address or a file's name
_COPIED_SHARE = 0.8  # of a cell's words; another tokenizer may cut a few of them elsewhere


class Found(NamedTuple):
    hidden: list[Span]  # the model's own answer, and every word that passes the threshold
    names: list[Span]  # those of the answer that are worth looking for elsewhere


class Finder:
    def __init__(self, model: Model, types: Sequence[str], threshold: float) -> None:
        if model.task != "ner":
            raise UserError(f"redact needs a model that finds spans, and this one's task is {model.task}.")
        if unknown := [name for name in types if name not in model.labels]:
            known = listing(sorted(model.labels), max_items=100)
            raise UserError(f"The model has no type {listing(unknown)}. Give --type one of: {known}.")
        self._model, self._types, self._threshold = model, tuple(dict.fromkeys(types or model.labels)), threshold

    def find(self, given: Iterable[str]) -> list[Found]:
        """A text with HTML escapes is read both as it is spelled and as it is meant."""
        texts = list(given)
        unescaped = {number: own for number, own in enumerate(map(unescape_html, texts)) if own.escapes}
        found = list(self._read([*texts, *(own.text for own in unescaped.values())]))
        for (number, own), more in zip(unescaped.items(), found[len(texts) :], strict=True):
            hidden = _merge_spans(texts[number], [*found[number].hidden, *to_source_offsets(more.hidden, own.escapes)])
            found[number] = Found(hidden, [*found[number].names, *to_source_offsets(more.names, own.escapes)])
        return found[: len(texts)]

    def _read(self, texts: Iterable[str]) -> Iterator[Found]:
        examples = (Example(_without_codes(text)) for text in texts)
        return (self.from_prediction(*answer) for answer in self._model.with_marginals(examples))

    def from_prediction(self, prediction: Prediction, marginals: Marginals | None) -> Found:
        if prediction.spans is None:
            raise UserError("The model left a text unanswered, so nothing was written. Try again, or another model.")
        answered = [span for span in prediction.spans if span.label in self._types]
        likely = [] if marginals is None else self._likely(marginals)
        hidden = _merge_spans(prediction.text, [*(Span(*span[:3]) for span in answered), *likely])
        return Found(hidden, [Span(*span[:3]) for span in answered if not _is_stray(span)])

    def _likely(self, marginals: Marginals) -> list[Span]:
        """A word may be surely a name, and yet be likely under no one type."""
        words, by_type = marginals.words, self._by_type(marginals)
        chosen = np.flatnonzero(by_type.sum(axis=1) >= self._floor + self._threshold * (1 - self._floor))
        # Neighbours take the type that is likeliest over all of them, so that one name is one placeholder.
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1) if len(chosen) else []
        return [
            Span(words[word][0], words[word][1], self._types[own if by_type[word, own] > 0.5 else shared])
            for run, shared in ((run, by_type[run].sum(axis=0).argmax()) for run in runs)
            for word, own in zip(run.tolist(), by_type[run].argmax(axis=1).tolist(), strict=True)
        ]

    def _by_type(self, marginals: Marginals) -> Floats:
        """(words, types)"""
        by_type: Floats = marginals.probabilities @ _membership(tuple(marginals.tags), self._types)
        return by_type

    @cached_property
    def _floor(self) -> float:
        """The probability that the model gives a word that is plainly no name.

        Smoothed labels and a bias towards spans can lift that above a low threshold, which would hide every word.
        """
        [(_, marginals)] = self._model.with_marginals([Example(_NEUTRAL_TEXT)])
        assert marginals
        return min(float(np.median(self._by_type(marginals).sum(axis=1))), _MAX_FLOOR)


def _without_codes(text: str) -> str:
    """Of the same length. The last letter of a colour code, or of a spelled line end, would fuse with a name."""
    return re.sub(r"\x1b\[[\d;]*m|\\[nrt](?![a-z])", lambda code: "\t" * len(code[0]), text)


def _is_stray(span: PredictedSpan) -> bool:
    """One "the" that was taken for a name must not cost a document all its others."""
    return span.text.islower() and (len(span.text) <= 3 or (span.score is not None and span.score < 0.5))


@cache
def _membership(tags: tuple[str, ...], types: tuple[str, ...]) -> Floats:
    """(tags, types)"""
    rows = [[role != OUTSIDE and label == name for name in types] for role, label in map(parse_tag, tags)]
    return np.array(rows, np.float32)


def _merge_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """In order and apart. Those of one type with only spaces between become one; none holds a line end or a tab."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        last = merged[-1] if merged else None
        if last and (span.start < last.end or (span.label == last.label and not text[last.end : span.start].strip())):
            merged[-1] = last._replace(end=max(last.end, span.end))
        else:
            merged.append(span)
    line = re.compile(r"\S(?:[^\t-\r\x1c-\x1f\x85\u2028\u2029]*\S)?")
    return [Span(*match.span(), span.label) for span in merged for match in line.finditer(text, span.start, span.end)]


class MentionMatcher:
    """Finds occurrences of many names, as whole words, in one pass."""

    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        self._by_opening: dict[str, dict[str, str]] = defaultdict(dict)
        for name, label in dict(names).items():
            for spelling in _spellings(unescape_html(name).text.strip()):
                self._by_opening[spelling[: _word_pieces(spelling)[0][1]]][spelling] = label

    def find(self, spelled: str) -> list[Span]:
        if not self._by_opening:
            return []
        text, escapes = unescape_html(spelled)
        return to_source_offsets(self._occurrences(text), escapes)

    def _occurrences(self, text: str) -> Iterator[Span]:
        pieces = _word_pieces(_without_codes(text))
        ends = {end for _, end in pieces}
        for start, end in pieces:
            for name, label in self._by_opening.get(text[start:end], {}).items():
                if start + len(name) in ends and text.startswith(name, start):
                    yield Span(start, start + len(name), label)


class _CopyMatcher:
    """Finds in a row's other cells what was hidden in its texts."""

    def __init__(self, texts: Sequence[tuple[str, Found]]) -> None:
        hidden = [(text[span.start : span.end], span.label) for text, found in texts for span in found.hidden]
        names = [(name, label) for name, label in hidden if not name.islower()] + list(_predicted_names(texts))
        self.names = MentionMatcher([*names, *((json.dumps(name)[1:-1], label) for name, label in names)])
        self._hidden_words = {word: label for name, label in hidden for word, _ in _words(name)}
        self._words = {word for text, _ in texts for word, _ in _words(text)}

    def find(self, cell: str) -> Iterator[Span]:
        """A cell that is made of the text's words, as its tokens or a span's text are, loses each hidden word."""
        yield from self.names.find(cell)
        words = _words(cell)
        is_small_number = len(cell) < 4 and cell.isdecimal()  # an id or a class, which a text may hold by chance
        if not is_small_number and sum(word in self._words for word, _ in words) >= _COPIED_SHARE * len(words):
            yield from (Span(*bounds, self._hidden_words[word]) for word, bounds in words if word in self._hidden_words)


def _predicted_names(texts: Iterable[tuple[str, Found]]) -> Iterator[tuple[str, str]]:
    return ((text[span.start : span.end], span.label) for text, found in texts for span in found.names)


def _spellings(name: str) -> set[str]:
    if not _is_distinctive(name):
        return set()
    words = name.split()
    is_full_name = len(words) > 1 and all(word[0].isupper() for word in words)
    fused = [joiner.join(words) for joiner in _JOINERS if is_full_name]
    forms = {name, " ".join(words), *fused, *map(str.lower, fused), *map(str.upper, fused)}
    return forms | {unicodedata.normalize(accents, form) for form in forms for accents in ("NFC", "NFD")}


def _is_distinctive(name: str) -> bool:
    """Two letters turn up by chance, but for scripts where they are two words."""
    min_length = _MIN_NAME_LENGTH + 1 if name.isdecimal() else _MIN_NAME_LENGTH
    return sum(map(str.isalnum, name)) >= min_length or (name.isalpha() and len(_word_pieces(name)) > 1)


def _words(text: str) -> list[tuple[str, Bounds]]:
    return [(text[start:end].casefold(), (start, end)) for start, end in _word_pieces(text) if text[start].isalnum()]


def _word_pieces(text: str) -> list[Bounds]:
    """Words, cut again at every mark: a name may lie in an address or a mention."""
    piece = re.compile(r"[^\W_]+|\S")
    return [match.span() for word in split_words(text) for match in piece.finditer(text, *word)]


@dataclass
class Redactor:
    finder: Finder
    columns: Sequence[str] = ()  # to redact; by default those with a text's default name, or else all
    kept: Sequence[str] = ()  # to leave as they are, even where they repeat what was hidden
    default_column: str | None = None  # the one that the model was trained on
    counts: Counter[str] = field(default_factory=Counter)  # of placeholders, by type
    redacted: dict[str, None] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)  # how many copies each other column lost
    _titles: dict[str, str] = field(default_factory=dict)
    _masked: dict[str, str] = field(default_factory=dict)  # for messages, the columns whose names hold a hidden one

    def hide(self, records: Iterable[Record], *, is_sheet: bool = False) -> Iterator[tuple[Record, list[list[Span]]]]:
        """Each record of one table or text, with the spans of each of its cells."""
        chunks = batches(records, lambda record: len(record.source))
        sample = next(chunks, [])
        present = {cell.column for record in sample for cell in record.cells if cell.column}
        columns = self.columns or self._default_columns(present)
        if is_sheet and not any(self._is_among(column, columns) for column in present):
            columns = []  # it may be hidden, and hold the same names
        is_read: dict[str | None, bool] = {None: True}
        for batch in chain([sample], chunks):
            for column in {cell.column for record in batch for cell in record.cells} - is_read.keys():
                is_chosen = not columns or self._is_among(column or "", columns)
                is_read[column] = is_chosen and not self._is_among(column or "", self.kept)
            rows = [
                [cell.text if is_read[cell.column] and not cell.is_key else None for cell in record.cells]
                for record in batch
            ]
            texts = list(dict.fromkeys(text for row in rows for text in row if text and text.strip()))
            answers = dict(zip(texts, self.finder.find(texts), strict=True))
            for record, row in zip(batch, rows, strict=True):
                found = [None if text is None else answers.get(text, Found([], [])) for text in row]
                yield record, self._spans(record, found)

    def _spans(self, record: Record, answers: Sequence[Found | None]) -> list[list[Span]]:
        texts = [(cell.text, found) for cell, found in zip(record.cells, answers, strict=True) if found]
        names = MentionMatcher(_predicted_names(texts))
        copies = _CopyMatcher(texts) if None in answers and any(found.hidden for _, found in texts) else None
        hidden = []
        for cell, found in zip(record.cells, answers, strict=True):
            text, column = cell.text, cell.column or ""
            if in_name := _merge_spans(column, (copies.names if copies else names).find(column)):
                self._masked[column] = with_placeholders(column, in_name)
            if found:
                spans = _merge_spans(text, [*found.hidden, *names.find(text)])
                self.counts.update(span.label for span in spans)
                if column:
                    self.redacted[column] = None
            elif cell.is_key:
                spans = list(map(self._numbered, _merge_spans(text, copies.names.find(text)))) if copies else []
            else:
                is_offset = len(cell.values) == 1 and cell.values[0].is_number and len(text) < 5
                is_swept = copies and not is_offset and not self._is_among(column, self.kept)
                spans = _merge_spans(text, copies.find(text)) if copies and is_swept else []
                self.others[column] = self.others.get(column, 0) + len(spans)
            hidden.append(spans)
        return hidden

    def _numbered(self, span: Span) -> Span:
        """Of keys that are alike, a reader keeps only one."""
        self.counts[span.label] += 1
        return span._replace(label=f"{span.label}_{self.counts[span.label]}")

    def _default_columns(self, present: Collection[str]) -> list[str]:
        """The outermost with a text's name. A guess from the cells could be wrong, and leave the text as it is."""
        default = self.default_column
        trained = [plain_name(default)] if default and not is_unnamed(default) else []
        for names in ({*TEXTS, *chain(*PAIRS), *trained} - {*WORDS}, WORDS):
            if found := [column for column in present if plain_name(column.rpartition(".")[2]) in names]:
                depth = min(column.count(".") for column in found)
                return [column for column in found if column.count(".") == depth]
        return []

    def number(self, titles: Sequence[str]) -> None:
        """Name by its title, for the table that follows, each column that was given as a number from 1."""
        self._titles = {str(number): title for number, title in enumerate(titles, 1) if str(number) not in titles}

    def _is_among(self, column: str, names: Iterable[str]) -> bool:
        """A nested column, such as meta.author, is named by its path or by that of what holds it."""
        parts = column.split(".")
        paths = {plain_name(".".join(parts[: count + 1])) for count in range(len(parts))} - {""}
        return any(self._titles.get(name, name) == column or plain_name(name) in paths for name in names)

    def require_columns(self, present: Collection[str]) -> None:
        for name in (*self.columns, *self.kept):
            if present and not any(self._is_among(column, [name]) for column in present):
                known = listing(list(map(self._display_name, present)), max_items=50)
                raise UserError(f"There is no column {name}, so nothing was written. Give one of: {known}.")

    def summary(self) -> Iterator[str]:
        """No line holds any of the text."""
        by_type = ", ".join(f"{label} {count:,}" for label, count in self.counts.most_common())
        yield f"Placeholders: {self.counts.total():,}" + (f" ({by_type})." if by_type else ".")
        groups = {
            "Redacted columns": map(self._display_name, self.redacted),
            "Columns that repeated redacted words, and lost only those": (
                f"{self._display_name(column)} ({count:,})" for column, count in self.others.items() if count
            ),
            "Columns left alone": (self._display_name(column) for column, count in self.others.items() if not count),
        }
        yield from (f"{title}: {listed}." for title, names in groups.items() if (listed := listing([*names], 200)))

    def _display_name(self, column: str) -> str:
        return column.removeprefix("column_") if is_unnamed(column) else self._masked.get(column, column)
