"""Decides what each record loses, and keeps count."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from finetune.data.names import PAIRS, TEXTS, WORDS, is_unnamed, plain_name
from finetune.data.rows import listing
from finetune.data.types import Span
from finetune.errors import UserError
from finetune.models.batches import batches
from finetune.redaction.records import Record, replaced
from finetune.workflows.redaction.echoes import Copies, Names, answered_names
from finetune.workflows.redaction.finder import Finder, Found, joined


@dataclass
class Redactor:
    finder: Finder
    columns: Sequence[str] = ()  # to redact; by default those with a text's usual name, or else all
    kept: Sequence[str] = ()  # to leave as they are, even where they repeat what was hidden
    usual_column: str | None = None  # the one that the model was trained on
    counts: Counter[str] = field(default_factory=Counter)  # of placeholders, by type
    redacted: dict[str, None] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)  # how many copies each other column lost
    _titles: dict[str, str] = field(default_factory=dict)
    _masked: dict[str, str] = field(default_factory=dict)  # for messages, the columns whose names hold a hidden one

    def hide(self, records: Iterable[Record], *, is_sheet: bool = False) -> Iterator[tuple[Record, list[list[Span]]]]:
        """Each record of one table or text, with the spans of each of its cells."""
        parts = batches(records, lambda record: len(record.source))
        sample = next(parts, [])
        present = {cell.column for record in sample for cell in record.cells if cell.column}
        columns = self.columns or self._usual(present)
        if is_sheet and not any(self._is_among(column, columns) for column in present):
            columns = []  # it may be hidden, and hold the same names
        is_read: dict[str | None, bool] = {None: True}
        for batch in chain([sample], parts):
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
        names = Names(answered_names(texts))
        copies = Copies(texts) if None in answers and any(found.hidden for _, found in texts) else None
        hidden = []
        for cell, found in zip(record.cells, answers, strict=True):
            text, column = cell.text, cell.column or ""
            if in_name := joined(column, (copies.names if copies else names).find(column)):
                self._masked[column] = replaced(column, in_name)
            if found:
                spans = joined(text, [*found.hidden, *names.find(text)])
                self.counts.update(span.label for span in spans)
                self.redacted |= {column: None} if column else {}
            elif cell.is_key:
                spans = list(map(self._numbered, joined(text, copies.names.find(text)))) if copies else []
            else:
                is_offset = len(cell.values) == 1 and cell.values[0].is_number and len(text) < 5
                is_swept = copies and not is_offset and not self._is_among(column, self.kept)
                spans = joined(text, copies.find(text)) if copies and is_swept else []
                self.others[column] = self.others.get(column, 0) + len(spans)
            hidden.append(spans)
        return hidden

    def _numbered(self, span: Span) -> Span:
        """Of keys that are alike, a reader keeps only one."""
        self.counts[span.label] += 1
        return span._replace(label=f"{span.label}_{self.counts[span.label]}")

    def _usual(self, present: Collection[str]) -> list[str]:
        """The outermost with a text's name. A guess from the cells could be wrong, and leave the text as it is."""
        trained = [plain_name(self.usual_column)] if self.usual_column and not is_unnamed(self.usual_column) else []
        for usual in ({*TEXTS, *chain(*PAIRS), *trained} - {*WORDS}, WORDS):
            if found := [column for column in present if plain_name(column.rpartition(".")[2]) in usual]:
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
                known = listing(list(map(self._shown, present)), most=50)
                raise UserError(f"There is no column {name}, so nothing was written. Give one of: {known}.")

    def summary(self) -> Iterator[str]:
        """No line holds any of the text."""
        by_type = ", ".join(f"{label} {count:,}" for label, count in self.counts.most_common())
        yield f"Placeholders: {self.counts.total():,}" + (f" ({by_type})." if by_type else ".")
        groups = {
            "Redacted columns": map(self._shown, self.redacted),
            "Columns that repeated redacted words, and lost only those": (
                f"{self._shown(column)} ({count:,})" for column, count in self.others.items() if count
            ),
            "Columns left alone": (self._shown(column) for column, count in self.others.items() if not count),
        }
        yield from (f"{title}: {listed}." for title, names in groups.items() if (listed := listing([*names], 200)))

    def _shown(self, column: str) -> str:
        return column.removeprefix("column_") if is_unnamed(column) else self._masked.get(column, column)
