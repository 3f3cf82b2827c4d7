"""Documents: which one a row is from, where the user says so, and a folder of them to label."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from finetune.data.columns import as_string, document_column, is_blank
from finetune.data.formats.detect import (
    PLAIN_TEXT,
    are_classes,
    data_paths,
    file_rows,
    is_plain_text,
    parallel_files,
    path_rows,
    split_named,
    splits_of_folder,
)
from finetune.data.io import read_text
from finetune.data.types import ReadContext, Row, listing
from finetune.errors import UserError
from finetune.registry import SEQUENCE_TASKS

BY_FILE = "file"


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


def as_one_document(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    """The lines of a file of plain text. Rows of any other format stay as they are."""
    return (row._replace(document=row.file) if context.formats.get(row.file) == PLAIN_TEXT else row for row in rows)


def document_rows(folder: Path, context: ReadContext) -> Iterator[Row] | None:
    """A row for each file of plain text, just as it is, so that offsets are the file's own. None for a data set."""
    paths = data_paths(folder)
    splits = splits_of_folder(paths)
    # A name such as "test results.txt" makes no split of a letter among others.
    others = [path for path in paths if not split_named(path.name)]
    if len(splits) > 1 or (splits and not (others and all(path.suffix == ".txt" for path in paths))):
        return None
    return _rows_in(paths, folder, context)


def _rows_in(paths: list[Path], top: Path, context: ReadContext) -> Iterator[Row]:
    folders = [path for path in paths if path.is_dir()]
    has_classes = context.config.task in (None, *SEQUENCE_TASKS) and are_classes(folders, context.config)
    if has_classes or any(path.suffix == ".ann" for path in paths):
        for row in path_rows(paths, context):
            yield row._replace(cells=row.cells | {BY_FILE: Path(row.file).relative_to(top).as_posix()})
    elif parallel_files(paths) or any(len(splits_of_folder(data_paths(folder))) > 1 for folder in folders):
        yield from path_rows(paths, context)
    else:
        for path in sorted(paths, key=Path.is_dir):
            if path.is_dir():
                yield from _rows_in(data_paths(path), top, context)
            elif is_plain_text(str(path), context):
                context.notes.add("Each file of plain text is read as one text. For one on each line, name the file.")
                cells = {
                    "text": read_text(str(path), context.config.encoding),
                    BY_FILE: path.relative_to(top).as_posix(),
                }
                yield Row(cells, str(path), 1, str(path))
            else:
                yield from file_rows(str(path), context)
