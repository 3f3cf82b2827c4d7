"""Which document each row is from, where the user says so."""

from collections.abc import Collection, Iterable, Iterator

from finetune.data.columns import as_string, is_blank, plain_name
from finetune.data.types import Row, listing
from finetune.errors import UserError

BY_FILE = "file"


def document_column(setting: str | None, names: Collection[str]) -> str | None:
    """The column that the setting names, by its name or its number from 1."""
    if setting is None or setting in names:
        return setting
    numbered = (name for number, name in enumerate(names, 1) if str(number) == setting)
    return next((name for name in names if plain_name(name) == plain_name(setting)), None) or next(numbered, None)


def with_documents(rows: Iterable[Row], setting: str, is_required: bool) -> Iterator[Row]:
    """`file` is the row's own file, unless a column has that name. A row with an empty cell keeps what it had."""
    file, column, first, is_found = None, None, None, False
    for row in rows:
        if row.file != file or column is None:
            file, column = row.file, document_column(setting, row.cells)
        first, is_found = first or row, is_found or column is not None
        if column is None:
            yield row._replace(document=row.file) if setting == BY_FILE else row
            continue
        cell = row.cells.get(column)
        cell = cell[0] if isinstance(cell, list | tuple) and cell else cell  # a table of words has it on each one
        yield row if is_blank(cell) else row._replace(document=as_string(cell).strip())
    if first and is_required and not is_found and setting != BY_FILE:
        raise UserError(
            f"{first.file} has no column {setting}. Give --document-column {BY_FILE}, or one of:"
            f" {listing(list(first.cells), max_items=20)}."
        )
