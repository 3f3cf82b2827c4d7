"""Tables with a word on each row, joined into a row for each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, islice

from finetune.data import names
from finetune.data.cells import are_more_than_words, is_blank
from finetune.data.rows import Context, Row
from finetune.data.tags import are_entity_tags, has_typed_tag

Cells = dict[str, list[str]]  # the filled cells of each column, from the first rows


def as_sentences(rows: Iterator[Row], context: Context) -> Iterator[Row]:
    """Any other table comes back as it is."""
    head = list(islice(rows, 200 if context.may_be_tagged else 0))
    rows = chain(head, rows)
    titles = head[0].cells if head else ()
    columns = {name: [str(c).strip() for row in head if not is_blank(c := row.cells.get(name))] for name in titles}
    keys = [name for name, cells in columns.items() if _numbers_sentences(name, cells, len(head))]
    others = {name: cells for name, cells in columns.items() if name not in keys}
    has_sentences = any(map(names.numbers_sentences, keys)) or context.reading.task is not None
    if not _has_a_word_on_each_row(others, has_sentences):
        return rows
    if not keys:
        context.notes.add("Each row is read as a word. With no column such as sentence_id, empty rows end sentences.")
    return _sentences(rows, keys)


def _numbers_sentences(name: str, cells: list[str], height: int) -> bool:
    """Its cells are such as 7 or "Sentence: 7", on each word or only on the first."""
    runs = sum(1 for _ in groupby(cells))
    is_key = names.numbers_sentences(name) or (names.is_identifier(name) and runs <= height / 2)
    marks = sum(bool(re.fullmatch(r"[!-~]+|\S{,20}\s*\d+", cell)) for cell in cells)
    return is_key and 2 * marks > len(cells)


def _has_a_word_on_each_row(columns: Cells, has_sentences: bool) -> bool:
    if any(are_more_than_words(cells) for cells in [*columns.values()][-2:]):
        return False
    words = [cells for name, cells in columns.items() if names.plain_name(name) in names.WORDS]
    if has_sentences and any(not are_more_than_words(c) and not all(map(str.isdecimal, c)) for c in words):
        return True
    return any("O" in cells and has_typed_tag(cells) and are_entity_tags(Counter(cells)) for cells in columns.values())


def _sentences(rows: Iterator[Row], keys: list[str]) -> Iterator[Row]:
    """One ends where a key column changes, or else at an empty row."""

    def numbered() -> Iterator[tuple[object, Row]]:
        sentence: dict[str, object] = {}
        for count, row in enumerate(rows):
            sentence = sentence | {key: cell for key in keys if not is_blank(cell := row.cells.pop(key, None))}
            yield sentence if keys else row.line - count, row

    for _, group in groupby(numbered(), key=lambda pair: pair[0]):
        words = [row for _, row in group]
        yield words[0]._replace(cells={name: [word.cells.get(name) for word in words] for name in words[0].cells})
