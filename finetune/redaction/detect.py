"""Which characters of each record to hide: what a tagger finds, and its repeated mentions."""

import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from finetune.data.tag_schemes import OUTSIDE, parse_tag
from finetune.data.types import Example, PredictedSpan, Prediction, Span, listing
from finetune.errors import UserError
from finetune.models.base import Marginals, Model, batches
from finetune.redaction.columns import Columns
from finetune.redaction.mentions import Mentions, copied_words
from finetune.redaction.prose import seam, text_bounds
from finetune.redaction.records import (
    Cell,
    Hidden,
    Record,
    cut_spans,
    from_line,
    merge_spans,
    to_line,
    to_source_offsets,
    unescape,
    with_placeholders,
    without_codes,
)
from finetune.registry import SPAN_TASKS
from finetune.tokenization.packing import Floats

_NEUTRAL_TEXT = "( and so it is ) , but it was not ; so : no ."
_MAX_FLOOR = 0.7
_MAX_COLUMNS_SHOWN = 200


class Found(NamedTuple):
    hidden: list[Span]  # the model's own answer, and every word that passes the threshold
    names: list[Span]  # those of the answer that are worth looking for elsewhere
    answer: Sequence[Span] = ()  # of every type, since one that is not chosen may hold one that is


class Finder:
    def __init__(self, model: Model, types: Sequence[str], threshold: float) -> None:
        if model.task not in SPAN_TASKS:
            raise UserError(f"redact needs a model that finds spans, and this one's task is {model.task}.")
        if unknown := [name for name in types if name not in model.types]:
            known = listing(sorted(model.types), max_items=100)
            raise UserError(f"The model has no type {listing(unknown)}. Give --type one of: {known}.")
        self.model, self._types, self._threshold = model, tuple(dict.fromkeys(types or model.types)), threshold

    def find(self, given: Iterable[str]) -> list[Found]:
        """A text with escapes is read both as it is spelled and as it is meant."""
        given = list(given)
        texts = [text for text in dict.fromkeys(given) if text.strip()]
        unescaped = {number: own for number, own in enumerate(map(unescape, texts)) if own.escapes}
        found = list(self._read([*texts, *(own.text for own in unescaped.values())]))
        for (number, own), more in zip(unescaped.items(), found[len(texts) :], strict=True):
            pairs = zip(found[number], more, strict=True)
            hidden, names, answer = ([*spelled, *to_source_offsets(meant, own.escapes)] for spelled, meant in pairs)
            found[number] = Found(merge_spans(texts[number], hidden), names, answer)
        answers = dict(zip(texts, found, strict=False))
        return [answers.get(text) or Found([], []) for text in given]

    def find_in_prose(self, block: str) -> Found:
        """A name may lie over any line end, so the words around each are also read as one line."""
        block = without_codes(block)
        bounds = list(text_bounds(block))
        seams = [(end, *cut) for (_, end), (start, _) in pairwise(bounds) if (cut := seam(block, end, start))]
        found = self.find([*(block[start:end] for start, end in bounds), *(joined.text for _, _, joined in seams)])
        hidden, names = [], []
        for (start, _), own in zip(bounds, found, strict=False):
            hidden += _moved(own.hidden, start)
            names += _moved(own.names, start)
        for (end, start, joined), own in zip(seams, found[len(bounds) :], strict=True):
            spans, answer = (_moved(to_source_offsets(each, joined.escapes), start) for each in (own.names, own.answer))
            over = [span for span in answer if span.start < end < span.end]
            names += [span for span in spans if any(outer.start <= span.start < outer.end for outer in over)]
        return Found(merge_spans(block, [*hidden, *names]), names)

    def _read(self, texts: Iterable[str]) -> Iterator[Found]:
        examples = (Example(without_codes(text)) for text in texts)
        return (self.from_prediction(*answer) for answer in self.model.with_marginals(examples))

    def from_prediction(self, prediction: Prediction, marginals: Marginals | None) -> Found:
        if prediction.spans is None:
            raise UserError("The model left a text unanswered, so nothing was written. Try again, or another model.")
        answered = [span for span in prediction.spans if span.label in self._types]
        likely = [] if marginals is None else self._likely(marginals)
        hidden = merge_spans(prediction.text, [*(Span(*span[:3]) for span in answered), *likely])
        names = [Span(*span[:3]) for span in answered if not _is_stray(span)]
        return Found(hidden, names, [Span(*span[:3]) for span in prediction.spans])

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
        membership = _membership(tuple(marginals.tags), self._types)
        by_type: Floats = np.max([layer @ membership for layer in (marginals.probabilities, *marginals.inner)], axis=0)
        return by_type

    @cached_property
    def _floor(self) -> float:
        """The probability that the model gives a word that is plainly no name.

        Smoothed labels and a bias towards spans can lift that above a low threshold, which would hide every word.
        """
        [(_, marginals)] = self.model.with_marginals([Example(_NEUTRAL_TEXT)])
        assert marginals
        return min(float(np.median(self._by_type(marginals).sum(axis=1))), _MAX_FLOOR)


def _moved(spans: Iterable[Span], offset: int) -> list[Span]:
    return [Span(start + offset, end + offset, label) for start, end, label in spans]


def _is_stray(span: PredictedSpan) -> bool:
    """One "the" that was taken for a name must not cost a document all its others."""
    return span.text.islower() and (len(span.text) <= 3 or (span.score is not None and span.score < 0.5))


@cache
def _membership(tags: tuple[str, ...], types: tuple[str, ...]) -> Floats:
    """(tags, types)"""
    rows = [[role != OUTSIDE and label == name for name in types] for role, label in map(parse_tag, tags)]
    return np.array(rows, np.float32)


class Redactor:
    """Redacts one file."""

    def __init__(
        self, finder: Finder, columns: Sequence[str] = (), kept: Sequence[str] = (), default_column: str | None = None
    ) -> None:
        """The model reads `columns`, or else all. `default_column`, which it was trained on, helps to find a header."""
        self.finder, self.default_column = finder, default_column
        self.columns = Columns(columns, kept, finder.model.labels)
        self.mentions = Mentions()
        self.counts: Counter[str] = Counter()  # of placeholders, by type
        self._by_column: Counter[str] = Counter()
        self._read_columns: set[str] = set()
        self._changed_classes: dict[str, None] = {}  # columns
        self._last_number = 0  # of the placeholders that the file's keys hold already

    def hide(self, records: Iterable[Record]) -> Iterator[Hidden]:
        """Each record with its spans. A name that is first found in the last record goes from the first one too."""
        assigned = map(self.columns.assign, records)
        with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
            for batch in batches(assigned, lambda record: len(record.source)):
                spool.writelines(to_line(*own) for own in self._read(batch))
            self.columns.require_named()
            spool.seek(0)
            for record, hidden in map(from_line, spool):
                yield record, self._search(record.cells, hidden)

    def _read(self, batch: Sequence[Record]) -> Iterator[Hidden]:
        cells = (cell for record in batch for cell in record.cells if cell.treatment == "read" and cell.kind != "prose")
        answers = iter(self.finder.find(c.text.replace("_", " ") if c.is_identifier else c.text for c in cells))
        self._read_full_names(batch)
        for record in batch:
            hidden: list[list[Span]] = []
            for cell in record.cells:
                if cell.kind in ("key", "header"):
                    numbers = map(int, re.findall(r"_(\d{1,18})[\])]", cell.text))
                    self._last_number = max([self._last_number, *numbers])
                if cell.treatment == "read":
                    found = self.finder.find_in_prose(cell.text) if cell.kind == "prose" else next(answers)
                    hidden.append(self._remember(cell, found) if found.hidden else [])
                else:
                    hidden.append([])
            yield record, hidden

    def _read_full_names(self, batch: Sequence[Record]) -> None:
        """First names and last names may each have a column, in either order."""
        rows = ([c.text for c in record.cells if c.kind == "name" and c.treatment == "read"] for record in batch)
        texts = [" ".join(order) for parts in rows if len(parts) > 1 for order in (parts, parts[::-1])]
        for text, found in zip(texts, self.finder.find(texts), strict=True):
            for start, end, label in found.names:
                self.mentions.add(text[start:end], label)

    def _remember(self, cell: Cell, found: Found) -> list[Span]:
        text, sure = cell.text, merge_spans(cell.text, found.names)
        hidden = sure if cell.is_identifier else found.hidden  # many identifiers pass a low threshold
        unsure = [span for span in sorted({*hidden} - {*sure}) if not _is_common(text[span.start : span.end])]
        for start, end, label in (*found.names, *unsure):
            self.mentions.add(text[start:end], label)
        return hidden

    def _search(self, cells: Sequence[Cell], hidden: list[list[Span]]) -> list[list[Span]]:
        """What the model found, and all that repeats what was redacted anywhere."""
        for number, cell in enumerate(cells):
            if cell.treatment != "keep":
                hidden[number] += self._repeats(cell.text, hidden[number])
        for number, span in self.mentions.find_across(cells):
            hidden[number].append(span)
        for number, span in list(copied_words(cells, hidden)):
            hidden[number].append(span)
        for number, cell in enumerate(cells):
            if spans := hidden[number] and merge_spans(cell.text, hidden[number]):
                hidden[number] = cut_spans(cell.text, spans, r"\S+") if cell.kind == "words" else spans
        alike = _alike_headers(cells, hidden)
        for number, cell in enumerate(cells):
            is_numbered = cell.kind in ("key", "class") or number in alike
            hidden[number] = self._counted(cell, hidden[number], is_numbered=is_numbered)
        return hidden

    def _repeats(self, text: str, hidden: Sequence[Span]) -> list[Span]:
        repeats = self.mentions.find(text)
        if any(text[max(edge - 1, 0) : edge + 1].isalnum() and 0 < edge < len(text) for s in hidden for edge in s[:2]):
            rest = list(text)  # a placeholder inside a word makes a whole word of what is left
            for start, end, _ in hidden:
                rest[start:end] = "|" * (end - start)
            repeats += self.mentions.find("".join(rest))
        return repeats

    def _counted(self, cell: Cell, spans: list[Span], *, is_numbered: bool) -> list[Span]:
        """Two keys or two classes must not become one, so each name in them has a number, the same throughout."""
        if cell.column is not None and cell.kind not in ("key", "header"):
            self._by_column[cell.column] += len(spans)
            if cell.treatment == "read":
                self._read_columns.add(cell.column)
            if spans and cell.kind == "class":
                self._changed_classes[cell.column] = None
        for index, (start, end, label) in enumerate(spans):
            self.counts[label] += 1
            if is_numbered:
                number = self.mentions.number(cell.text[start:end], label, self._last_number + self.counts[label])
                spans[index] = Span(start, end, f"{label}_{number}")
        return spans

    def summary(self) -> Iterator[str]:
        """No line holds any of the text."""
        by_type = ", ".join(f"{label} {count:,}" for label, count in self.counts.most_common())
        yield f"Placeholders: {self.counts.total():,}" + (f" ({by_type})." if by_type else ".")
        read = {name: count for name, count in self._by_column.items() if name in self._read_columns}
        others = {name: count for name, count in self._by_column.items() if name not in read}
        groups = {
            "Redacted columns": [f"{name} ({count:,})" for name, count in read.items() if count],
            "Columns in which nothing was found": [name for name, count in read.items() if not count],
            "Columns that repeated redacted words, and lost only those": [
                f"{name} ({count:,})" for name, count in others.items() if count
            ],
            "Columns left alone": [name for name, count in others.items() if not count],
        }
        yield from (f"{title}: {listing(names, _MAX_COLUMNS_SHOWN)}." for title, names in groups.items() if names)
        for name in self._changed_classes:
            flag = "--keep with the column's name" if "*" in name else f"--keep {shlex.quote(name)}"
            yield f"Classes in the column {name} were changed. If they hold no names, run again with {flag}."


def _is_common(text: str) -> bool:
    """Of what only passed the threshold, such as "The" before a name."""
    return text.islower() or len(text) <= 3


def _alike_headers(cells: Sequence[Cell], hidden: Sequence[Sequence[Span]]) -> set[int]:
    """The titles that differ, and that their placeholders would make the same."""
    titles = {n: with_placeholders(cell.text, hidden[n]) for n, cell in enumerate(cells) if cell.kind == "header"}
    if not titles:
        return set()
    counts = Counter(title for title, _ in {(title, cells[number].text) for number, title in titles.items()})
    return {number for number, title in titles.items() if counts[title] > 1}
