"""What a column holds, judged from its name and from a sample of its cells."""

import ast
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import Any

from finetune.data.io import MAX_EXAMPLE_CHARACTERS, require_few_columns
from finetune.data.tag_schemes import are_entity_tags
from finetune.data.types import SOURCE, UNKNOWN, Columns, Row, excerpt, listing
from finetune.errors import UserError

NO_LABELS = "none"  # as --label-column: these texts are still to be labelled
UNKNOWN_COLUMNS = (UNKNOWN, f"gold_{UNKNOWN}")
WORDS = ("tokens", "words", "token", "word", "form")
TEXTS = (
    *("text", "sentence", "premise", "utterance", "review", "review_text", "comment_text", "tweet", "message"),
    *("content", "body", "document", "question", "query", "comment", "description", "input", "texts", "sentences"),
)
PAIRS = (
    *(("text", "pair"), ("text", "text_pair"), ("premise", "hypothesis"), ("1_string", "2_string")),
    *(("question", "sentence"), ("question", "passage"), ("query", "passage"), ("query", "document")),
    *(
        (stem + first, stem + second)
        for stem in ("text", "sentence", "sent", "question")
        for first, second in (("1", "2"), ("_1", "_2"), ("_a", "_b"))
    ),
)
SCALES = ("score", "similarity", "rating", "stars")
CLASSES = ("label", "labels", "class", "category", "categories", "intent", "sentiment", "target", "topic", "topics")
LABELS = (
    *("spans", "entities", "ents", *CLASSES, "emotion", "ner_tags", "ner", "tags", "tag", "upos", "pos_tags", "pos"),
    *("gold_label", "gold_labels", "gold_spans", "gold_tags", *SCALES),
)

# The words of other columns' names, which a tagger may take for people or places.
OTHER_COLUMN_WORDS = (
    *("id", "name", "first", "last", "user", "author", "agent", "customer", "company", "department", "product"),
    *("email", "phone", "address", "city", "state", "region", "country", "date", "time", "timestamp", "url"),
)
START_KEYS = ("start", "start_offset", "begin", "start_position", "startOffset")
END_KEYS = ("end", "end_offset", "end_position", "endOffset")
LABEL_KEYS = ("label", "labels", "type", "entity_group", "entity", "entity_type", "tag")
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_TAGS_WITH_COMMAS = r"(?:O|[BI]-\w+)(?:, ?(?:O|[BI]-\w+))+"
_UNQUOTED_LIST = r"\[(?:\S+(?:, \S+)+|O|[BI]-\w+)\]"  # of words or tags, as Java and Spark print one
_TITLES = ("subject", "title", "headline", "summary")
_QUOTED = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_SAMPLE_ROWS = 500


def plain_name(name: str) -> str:
    """A column's name without the case, spacing and punctuation that people vary."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def is_identifier(name: str) -> bool:
    """Whether a column numbers rows. One such as label_id numbers classes."""
    match = re.fullmatch(
        r"(?:(.*)_)?(?:id|idx|index|uuid|guid|hash)|unnamed_\d+|(?:external|asset|task)id", plain_name(name)
    )
    return match is not None and match[1] not in CLASSES


def ends_in_class(name: str) -> bool:
    """Whether a name such as airline_sentiment or label_id says that its column holds classes."""
    words = plain_name(name).split("_")
    return "label" in words or words[-1] in CLASSES


def numbers_sentences(name: str) -> bool:
    """Whether a column beside single words says which sentence each is in."""
    return bool(re.fullmatch(r"(sent|sentence|doc|document)(_?(id|idx|no|nr|num|number|index))?", plain_name(name)))


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+", name))


def document_column(setting: str | None, names: Collection[str]) -> str | None:
    """The column that the setting names, by its name or its number from 1."""
    if setting is None or setting in names:
        return setting
    numbered = (name for number, name in enumerate(names, 1) if str(number) == setting)
    return next((name for name in names if plain_name(name) == plain_name(setting)), None) or next(numbered, None)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_string(cell: object) -> str:
    """Strings are literal. A whole number is spelled alike whether or not its source stored it as a float."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | tuple | dict):
        raise UserError(f"expected one value, not {excerpt(cell)}. Check --text-column, --label-column and --task.")
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def as_number(cell: object) -> float | None:
    """A finite number, with a decimal point or comma, or else None."""
    spelled = str(cell).strip().replace("−", "-")
    if not re.fullmatch(_NUMBER, spelled):
        return None
    number = float(spelled.replace(",", "."))
    return number if math.isfinite(number) else None


def as_flag(cell: object) -> bool | None:
    """0 or 1 in any spelling, or else None."""
    spelled = str(cell).strip().lower()
    return _FLAGS.get(spelled if spelled in _FLAGS else as_string(as_number(spelled)))


def as_list(cell: object) -> list[Any] | None:
    """A list, also one that was saved into a table's cell by JSON, Python or NumPy; or else None."""
    if isinstance(cell, list | tuple):
        return list(cell)
    if not isinstance(cell, str) or not (cell := cell.strip()).startswith("[") or not cell.endswith("]"):
        return None
    try:
        parsed = json.loads(cell)
    except ValueError, RecursionError:
        parsed = _python_list(cell)
    return parsed if isinstance(parsed, list) else None


def _python_list(cell: str) -> object:
    if re.fullmatch(rf"\[\s*(?:{_QUOTED}\s*)+\]", cell):  # NumPy writes no commas, and Python would join the strings
        return [item[1:-1] for item in re.findall(_QUOTED, cell)]
    if re.fullmatch(r"\[[-\d.\s]+\]", cell):
        return cell[1:-1].split()
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell) if len(cell) < MAX_EXAMPLE_CHARACTERS else None
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None


def are_more_than_words(cells: Collection[str]) -> bool:
    """Whether a column holds phrases or lists."""
    more = sum(" " in cell or bool(re.fullmatch(r'"?\[(["\'\[{].*)?\]"?', cell)) for cell in cells)
    return more > 0.3 * len(cells)


def as_strings(cell: object) -> list[str]:
    """Words or tags: a list, or a string with spaces between them. Entity tags may have commas instead."""
    items = as_list(cell)
    if items is None:
        text = as_string(cell)
        if text.startswith("[") and re.fullmatch(_UNQUOTED_LIST, text):
            return text[1:-1].split(", ")
        return re.findall(r"[^ ,]+" if re.fullmatch(_TAGS_WITH_COMMAS, text) else r"[^ \t\r\n]+", text)
    return items if set(map(type, items)) == {str} else [as_string(item) for item in items]


def tags_in(cell: object, label_names: Mapping[str, str]) -> Sequence[str]:
    """A cell's tags, to judge a whole column by. A faulty cell has none: it is reported where its row is parsed."""
    try:
        tags = as_strings(cell)
    except UserError:
        return ()
    return [label_names.get(tag, tag) for tag in tags] if label_names else tags


def as_ranges(cell: object, text: str) -> tuple[tuple[int, int], ...]:
    """The stretches of the text whose tags are unknown."""
    ranges = [] if is_blank(cell) else as_list(cell)
    are_pairs = ranges is not None and all(isinstance(r, list | tuple) and [*map(type, r)] == [int] * 2 for r in ranges)
    if ranges is None or not are_pairs or not all(0 <= start <= end <= len(text) for start, end in ranges):
        raise UserError(f"{UNKNOWN} holds {excerpt(cell)}. Give it a list of [start, end] that lie in the text.")
    return tuple(sorted({(start, end) for start, end in ranges if start < end}))


def is_span(item: object) -> bool:
    if isinstance(item, dict):
        return any(key in item for key in START_KEYS)
    return isinstance(item, list | tuple) and len(item) >= 3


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
        if self.key in (*TEXTS, *WORDS) and re.search(r"[#№]\W*$", name):  # "Sentence #" numbers the sentences
            self.key += "_id"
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
    def has_phrases(self) -> bool:
        phrases = sum(" " in string or not string.isascii() for string in self.strings)
        digits = sum(sum(map(str.isdigit, string[:200])) for string in self.strings) / max(len(self.strings), 1)
        is_wordy = self.letters > max(4, digits)  # unlike a date that is spelled out
        return not self.is_nested and is_wordy and phrases > len(self.strings) / 2

    @cached_property
    def is_prose(self) -> bool:
        return self.variety > 0.5 and self.has_phrases

    @cached_property
    def could_be_text(self) -> bool:
        """Subject lines may be short, and may repeat."""
        if self.is_listed or is_identifier(self.key) or ends_in_class(self.name) or self.key.startswith("gold_"):
            return False
        if self.key in (*_TITLES, *TEXTS) and not self.is_nested and self.letters > 4 and not self.is_one_word_class:
            return True
        spaces = sum(string.count(" ") for string in self.strings)
        return self.is_prose or (self.has_phrases and spaces >= 3 * len(self.strings) and len(set(self.strings)) > 1)

    @cached_property
    def is_unread_layout(self) -> bool:
        """Whether it holds objects that are not spans, as the annotations of many tools are."""
        return self.is_nested and not any(is_span(items[0]) for items in self.lists if items)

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
        return not is_identifier(self.key) and (is_scale or repeats)

    def shape(self, words: Column, label_names: Mapping[str, str]) -> Shape:
        if self.is_nested:
            return Shape.NESTED if self.is_unread_layout else Shape.SPANS
        if self.is_listed and not any(self.lists):
            return Shape.EMPTY_LIST
        lengths = {index: len(pieces) for index, pieces in self.pieces.items()}
        aligned = sum(len(words.pieces.get(index, ())) == n for index, n in lengths.items()) / max(len(lengths), 1)
        beside_words = self.is_listed and words.is_listed
        if beside_words or max(lengths.values(), default=0) > 1:
            tags = Counter({label_names.get(tag, tag): count for tag, count in self.piece_counts.items()})
            if are_entity_tags(tags) and (beside_words or aligned >= 0.5):
                return Shape.ENTITY_TAGS
            if beside_words and aligned >= 0.5:
                return Shape.WORD_TAGS
            if aligned >= 0.9 and len(set(lengths.values())) > 1:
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


def listed(columns: Iterable[Column]) -> str:
    return listing([str(column) for column in columns], max_items=20)


def first_named(keys: Iterable[str], columns: list[Column]) -> Column | None:
    return next((column for key in keys for column in columns if column.key == key), None)


def nested_layout(columns: list[Column], file: str, what: str) -> str:
    """The refusal of a file that may keep its texts or its labels in these columns' objects."""
    return (
        f"Found no {what} in {file}. If they are nested under {listed(columns)}, that layout is not read. Write each"
        ' example as a line {"text": ..., "label": ...} or {"text": ..., "spans": [[START, END, LABEL], ...]}.'
    )


def pairs_of(text: Column, columns: list[Column]) -> list[Column]:
    return [column for column in columns if (text.key, column.key) in PAIRS]


def table_width(columns: list[Column]) -> int:
    return sum(column.name not in (SOURCE, *UNKNOWN_COLUMNS) for column in columns)


def as_trained(trained: Columns, columns: list[Column]) -> dict[str, Column]:
    """The training data's columns, by their names there: all of its inputs or none, and so for its labels."""
    by_key = {column.key: column for column in columns} | {column.name: column for column in columns}
    found = {name: c for name in trained.names if (c := by_key.get(name) or by_key.get(plain_name(name)))}
    inputs = [name for name in (*trained.texts, trained.pair) if name]
    if any(map(is_unnamed, found)):  # a position means the same only in a table as wide, with its texts there
        numbered = [f"column_{number}" for number in range(1, table_width(columns) + 1)]
        lacks_labels = len(numbered) + len(trained.labels) == trained.width and not {*trained.labels} & {*numbered}
        are_texts = all(name in found and _could_hold_texts(found[name], columns) for name in inputs)
        if not are_texts or not (lacks_labels or len(numbered) == trained.width):
            found = {name: column for name, column in found.items() if not is_unnamed(name)}
    lacking = [names for names in (inputs, trained.labels) if not found.keys() >= set(names)]
    return {name: column for name, column in found.items() if name not in chain(*lacking)}


def _could_hold_texts(column: Column, columns: list[Column]) -> bool:
    if column.is_listed:
        max_distinct = max((len(other.piece_counts) for other in columns if not other.is_filler), default=0)
        is_other = column.is_filler or are_entity_tags(column.piece_counts)
        return 2 * len(column.piece_counts) >= max_distinct and not is_other
    return column.has_phrases or not any(other.is_prose for other in columns)
