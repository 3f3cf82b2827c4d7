"""Decides what each record loses, and keeps count."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from finetune.data.layout import find_layout
from finetune.data.names import plain_name
from finetune.data.records import Span
from finetune.data.rows import Context, Row, listing
from finetune.errors import UserError
from finetune.models.batches import batches
from finetune.reading import Reading
from finetune.workflows.redaction.echoes import Copies, Names, answered_names
from finetune.workflows.redaction.finder import Finder, Found, joined
from finetune.workflows.redaction.records import Record

SAMPLE_ROWS = 200


@dataclass
class Redactor:
    finder: Finder
    columns: Sequence[str] = ()  # to redact; by default, the one that holds the texts
    kept: Sequence[str] = ()  # to leave as they are, even where they repeat what was hidden
    usual_column: str | None = None  # the one that the model was trained on
    counts: Counter[str] = field(default_factory=Counter)  # of placeholders, by type
    redacted: dict[str, None] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)  # how many copies each other column lost
    _titles: dict[str, str] = field(default_factory=dict)

    def hide(self, records: Iterable[Record]) -> Iterator[tuple[Record, list[list[Span]]]]:
        """Each record of one table or text, with the spans of each of its cells."""
        parts = batches(records, lambda record: len(record.source))
        sample = next(parts, [])
        columns = self.columns or self._text_column(sample[:SAMPLE_ROWS])
        is_read: dict[str | None, bool] = {None: True}
        for batch in chain([sample], parts):
            for column in {cell.column for record in batch for cell in record.cells} - is_read.keys():
                is_read[column] = not columns or self._is_among(column or "", columns)
            texts = [cell.text for record in batch for cell in record.cells if is_read[cell.column]]
            answers = iter(list(self.finder.find(text for text in texts if text.strip())))
            for record in batch:
                found = [
                    (next(answers) if cell.text.strip() else Found([], [])) if is_read[cell.column] else None
                    for cell in record.cells
                ]
                yield record, self._spans(record, found)

    def _spans(self, record: Record, answers: Sequence[Found | None]) -> list[list[Span]]:
        texts = [(cell.text, found) for cell, found in zip(record.cells, answers, strict=True) if found]
        names = Names(answered_names(texts))
        copies = Copies(texts) if None in answers and any(found.hidden for _, found in texts) else None
        hidden = []
        for cell, found in zip(record.cells, answers, strict=True):
            text, column = cell.text, cell.column or ""
            if found:
                spans = joined(text, [*found.hidden, *names.find(text)])
                self.counts.update(span.label for span in spans)
                self.redacted |= {column: None} if column else {}
            else:
                is_offset = len(cell.values) == 1 and cell.values[0].is_number and len(text) < 5
                is_swept = copies and not is_offset and not self._is_among(column, self.kept)
                spans = joined(text, copies.find(text)) if copies and is_swept else []
                self.others[column] = self.others.get(column, 0) + len(spans)
            hidden.append(spans)
        return hidden

    def _text_column(self, sample: Sequence[Record]) -> list[str]:
        cells = ({cell.column: cell.text for cell in record.cells if cell.column} for record in sample)
        rows = [Row(own, "", 0) for own in cells if own]
        if len({column for row in rows for column in row.cells}) < 2:
            return list(rows[0].cells) if rows else []
        if self.usual_column and self.usual_column in rows[0].cells and not self.usual_column.startswith("column_"):
            return [self.usual_column]
        try:
            return [find_layout(rows, Context(Reading(task="ner"), needs_labels=False), {}).text]
        except UserError:  # its message may quote a cell
            known = listing(list(map(shown, rows[0].cells)), most=50)
            raise UserError(f"No column clearly holds the texts. Give --column one of: {known}.") from None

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
                known = listing(list(map(shown, present)), most=50)
                raise UserError(f"There is no column {shown(name)}, so nothing was written. Give one of: {known}.")

    def summary(self) -> Iterator[str]:
        """No line holds any of the text."""
        by_type = ", ".join(f"{label} {count:,}" for label, count in self.counts.most_common())
        yield f"Placeholders: {self.counts.total():,}" + (f" ({by_type})." if by_type else ".")
        groups = {
            "Redacted columns": map(shown, self.redacted),
            "Columns that repeated redacted words, and lost only those": (
                f"{shown(column)} ({count:,})" for column, count in self.others.items() if count
            ),
            "Columns left alone": (shown(column) for column, count in self.others.items() if not count),
        }
        yield from (f"{title}: {listed}." for title, names in groups.items() if (listed := listing([*names], 200)))


def shown(column: str) -> str:
    return column.removeprefix("column_") if column.removeprefix("column_").isdecimal() else column
