"""What a column holds, judged from a sample of its cells."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import Any

from finetune.data.cells import as_flag, as_list, as_number, as_strings, is_blank
from finetune.data.limits import require_few_columns
from finetune.data.names import is_identifier, is_unnamed, plain_name
from finetune.data.rows import Row
from finetune.data.spans import is_span
from finetune.data.tags import are_entity_tags

_SAMPLE_ROWS = 500


class Shape(Enum):
    SPANS = auto()
    ENTITY_TAGS = auto()
    WORD_TAGS = auto()
    LIST = auto()
    EMPTY_LIST = auto()
    VALUE = auto()
    NESTED = auto()  # anything else, such as a tool's comments


class Column:
    def __init__(self, name: str, sample: Sequence[Row]) -> None:
        self.name, self.key = name, plain_name(name)
        cells = (row.cells.get(name) for row in sample)
        self.cells: dict[int, Any] = {index: cell for index, cell in enumerate(cells) if not is_blank(cell)}

    def __str__(self) -> str:
        return self.name.removeprefix("column_") if is_unnamed(self.name) else self.name

    @cached_property
    def lists(self) -> list[list[Any]]:
        return [items for items in map(as_list, self.cells.values()) if items is not None]

    @cached_property
    def is_listed(self) -> bool:
        return 0 < len(self.lists) == len(self.cells)

    @cached_property
    def is_nested(self) -> bool:
        items = chain.from_iterable(self.lists)
        return any(isinstance(cell, dict) for cell in self.cells.values()) or any(
            isinstance(item, list | tuple | dict) for item in items
        )

    @cached_property
    def pieces(self) -> dict[int, list[str]]:
        """Each cell as words or tags."""
        return {} if self.is_nested else {index: as_strings(cell) for index, cell in self.cells.items()}

    @cached_property
    def piece_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.pieces.values()))

    @cached_property
    def strings(self) -> list[str]:
        return [str(cell).strip() for cell in self.cells.values()]

    @cached_property
    def variety(self) -> float:
        return len(set(self.strings)) / max(len(self.strings), 1)

    @cached_property
    def letters(self) -> float:
        """The mean number of letters in a cell."""
        return sum(sum(map(str.isalpha, string[:200])) for string in self.strings) / max(len(self.strings), 1)

    @cached_property
    def is_prose(self) -> bool:
        phrases = sum(" " in string or not string.isascii() for string in self.strings)
        digits = sum(sum(map(str.isdigit, string[:200])) for string in self.strings) / max(len(self.strings), 1)
        is_wordy = self.letters > max(4, digits)  # unlike a date that is spelled out
        return not self.is_nested and self.variety > 0.5 and is_wordy and phrases > len(self.strings) / 2

    @cached_property
    def is_one_word_class(self) -> bool:
        return self.variety <= 0.5 and all(len(string) < 30 and " " not in string for string in self.strings)

    @cached_property
    def is_flag(self) -> bool:
        """Stray cells are let through, to be reported with their line."""
        others = [string for string in self.strings if as_flag(string) is None]
        return len(others) < 0.2 * len(self.strings) and (len(others) < 2 or None in map(as_number, others))

    @cached_property
    def is_filler(self) -> bool:
        """Whether a column beside words holds only positions or placeholders."""
        real = sum(n for piece, n in self.piece_counts.items() if piece not in "-_" and as_number(piece) is None)
        return real < 0.3 * self.piece_counts.total()

    @cached_property
    def could_be_labels(self) -> bool:
        numbers = [number for number in map(as_number, self.strings) if number is not None]
        is_scale = len(numbers) > len(self.strings) / 2 and not all(map(float.is_integer, numbers))
        repeats = len(set(self.strings)) > 1 and self.variety < 0.9 and not self.is_prose
        return not is_identifier(self.name) and (is_scale or repeats)

    def shape(self, words: "Column", label_names: Mapping[str, str]) -> Shape:
        if self.is_nested:
            return Shape.SPANS if any(is_span(items[0]) for items in self.lists if items) else Shape.NESTED
        if self.is_listed and not any(self.lists):
            return Shape.EMPTY_LIST
        lengths = {index: len(pieces) for index, pieces in self.pieces.items()}
        aligned = sum(len(words.pieces.get(index, ())) == n for index, n in lengths.items()) / max(len(lengths), 1)
        beside_words = self.is_listed and words.is_listed
        if beside_words or max(lengths.values(), default=0) > 1:
            tags = Counter({label_names.get(tag, tag): count for tag, count in self.piece_counts.items()})
            if are_entity_tags(tags) and (beside_words or aligned >= 0.5):
                return Shape.ENTITY_TAGS
            if aligned >= 0.5 if beside_words else aligned >= 0.9 and len(set(lengths.values())) > 1:
                return Shape.WORD_TAGS
        return Shape.LIST if self.lists else Shape.VALUE


def sample_columns(rows: Sequence[Row]) -> list[Column]:
    """Rows are drawn evenly, as files are often sorted, with one more for each column that is seldom filled."""
    names = dict.fromkeys(chain.from_iterable(row.cells for row in rows))
    require_few_columns(len(names), rows[0].file)
    drawn = range(0, len(rows), len(rows) // _SAMPLE_ROWS + 1)
    filled = {name: index for index, row in enumerate(rows) for name, cell in row.cells.items() if cell}
    sample = [rows[index] for index in sorted({*drawn, *list(filled.values())[:_SAMPLE_ROWS]})]
    return [Column(name, sample) for name in names]
