"""Which columns a table has. That is known only at the end, so its rows wait in a file of JSON lines."""

import json
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from finetune.data.columns import is_blank
from finetune.data.types import SOURCE, UNKNOWN, Example, InputRow, place
from finetune.workflows.tables.excel import MAX_CELL_LENGTH, sheet_value

GOLD = ("gold_label", "gold_labels", "gold_tags", "gold_spans")
GOLD_SOURCE = f"gold_{SOURCE}"


class SpooledRow(NamedTuple):
    file: str
    line: int
    cells: dict[str, Any]  # of the input
    gold: Sequence[str]  # the input's columns of gold
    answer: dict[str, Any]  # with the text and the gold
    needs_text: bool  # whether the cells fail to show which text was read

    @property
    def where(self) -> str:
        return place(self.file, self.line)


def spooled_lines(examples: Iterable[Example], records: Iterable[dict[str, Any]], suffix: str) -> Iterator[bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for example, record in zip(examples, records, strict=True):
        texts = {name: record.pop(name) for name in ("text", "pair") if name in record}
        cells, gold = example.row or InputRow(texts | dict(example.extra or {}), ())
        has_rival = example.row and "text" in (example.extra or ())
        has_offsets = "spans" in record or "gold_spans" in record
        is_unseen = has_offsets and example.text and example.text not in cells.values()
        row = SpooledRow(example.file, example.line, dict(cells), gold, texts | record, bool(has_rival or is_unseen))
        line = encode(row)
        if suffix == ".xlsx" and len(line) > MAX_CELL_LENGTH // 2:  # to fail now, and not after all the work
            for name, value in (*cells.items(), *record.items()):
                sheet_value(value, name, row.where)
        yield line.encode(errors="replace") + b"\n"


def read_spool(spool: BinaryIO) -> Iterator[SpooledRow]:
    spool.seek(0)
    return (SpooledRow(*json.loads(line)) for line in spool)


class Column(NamedTuple):
    title: str
    key: str  # in the input's cells, or in the answer
    is_input: bool

    def of(self, row: SpooledRow) -> Any:
        return (row.cells if self.is_input else row.answer).get(self.key)


@dataclass
class ColumnStats:
    """What all the rows hold."""

    rows: int = 0
    files: dict[str, None] = field(default_factory=dict)
    inputs: dict[str, None] = field(default_factory=dict)  # the input's columns, in order
    gold: set[str] = field(default_factory=set)  # those that gold is read from
    unread: set[str] = field(default_factory=set)  # those with some gold that could not be read
    keys: set[str] = field(default_factory=set)  # of the answers
    needs_text: bool = False
    has_own_words: bool = True  # whether any column named tokens holds the words that were read

    def add(self, row: SpooledRow) -> None:
        self.rows += 1
        self.files[row.file] = None
        self.inputs |= dict.fromkeys(row.cells)
        self.gold.update(row.gold)
        self.keys.update(row.answer)
        self.needs_text |= row.needs_text
        if row.answer.keys().isdisjoint(GOLD):
            self.unread.update(name for name in row.gold if not is_blank(row.cells.get(name)))
        if (words := row.cells.get("tokens")) is not None:
            self.has_own_words &= words == row.answer.get("tokens")

    def columns(self, answers: Sequence[str], reserved: Collection[str]) -> list[Column]:
        """The input's columns, where gold under one of our names gives its place to ours; and then ours."""
        gold = [name for name in (*GOLD, f"gold_{UNKNOWN}", GOLD_SOURCE) if name in self.keys]
        ours = [*(name for name in ("text", "pair") if self.needs_text and name in self.keys), *gold, *answers]
        places = {name: own for name in self.gold - self.unread if (own := _gold_name(name, gold))}
        was_moved = any(name.startswith("gold_") for name in self.gold)  # the input is an output of ours
        places[GOLD_SOURCE if was_moved else SOURCE] = GOLD_SOURCE
        if "tokens" in answers and self.has_own_words:
            places["tokens"] = "tokens"
        taken = {*ours, *reserved, *places.values()}
        titles = input_titles([name for name in self.inputs if name not in places], taken)
        columns = [
            Column(places[name], places[name], False) if name in places else Column(titles[name], name, True)
            for name in self.inputs
        ]
        return list(dict.fromkeys([*columns, *(Column(name, name, False) for name in ours)]))


def _gold_name(column: str, written: Sequence[str]) -> str | None:
    """A column such as sentiment keeps its name and its cells."""
    name = "gold_" + column.removeprefix("gold_")
    if name not in GOLD:
        return None
    return name if name in written else next((other for other in written if other in GOLD), name)


def input_titles(names: Collection[str], taken: Container[str]) -> Mapping[str, str]:
    """A column whose name is taken gets a prefix, and never the name of another."""
    titles: dict[str, str] = {}
    for name in names:
        title = name
        while title in taken or (title != name and (title in names or title in titles.values())):
            title = f"input_{title}"
        titles[name] = title
    return titles
