"""The spooled rows as a table, in two passes: one finds the columns, and one writes."""

import codecs
import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from finetune.data.write import csv_cell
from finetune.errors import UserError
from finetune.models.base import Model, batches
from finetune.workflows.outputs import output_file
from finetune.workflows.predict import answer_names, reserved_names
from finetune.workflows.tables import excel
from finetune.workflows.tables.layout import Column, ColumnStats, SpooledRow, read_spool
from finetune.workflows.tables.originals import ArrowInput, arrow_input, with_arrow_values, with_sheet_values


def require_room(rows: int, suffix: str | None) -> None:
    if rows >= excel.MAX_ROWS and suffix == ".xlsx":
        raise UserError(f"Excel holds {excel.MAX_ROWS - 1:,} rows, and the input has more. {excel.OTHER_FORMATS}")


def write_table(
    spool: BinaryIO, out: Path, model: Model, top_k: int | None, below: float | None, source: object, sheet: str | None
) -> None:
    survey, suffix = ColumnStats(), out.suffix.lower()
    for row in read_spool(spool):
        survey.add(row)
    columns = survey.columns(answer_names(model, top_k, below, "tokens" in survey.keys), reserved_names(model))
    with output_file(out) as output:
        if suffix in (".csv", ".tsv"):
            spool.seek(0)
            if not all(line.isascii() for line in spool):
                output.write(codecs.BOM_UTF8)  # without which Excel does not read UTF-8
            _write_delimited(columns, read_spool(spool), "," if suffix == ".csv" else "\t", output)
            return
        table = arrow_input(source, list(survey.files), list(survey.inputs), survey.rows)
        if suffix == ".parquet":
            _write_parquet(columns, spool, model, table, sheet, output)
            return
        rows = with_arrow_values(read_spool(spool), table) if table else with_sheet_values(read_spool(spool), sheet)
        cells = ((row.where, [column.of(row) for column in columns]) for row in rows)
        excel.write_workbook([column.title for column in columns], cells, output)


def _write_delimited(columns: Sequence[Column], rows: Iterable[SpooledRow], delimiter: str, output: BinaryIO) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(output), delimiter=delimiter)
    writer.writerow(csv_cell(column.title) for column in columns)
    writer.writerows([csv_cell(column.of(row)) for column in columns] for row in rows)


def _write_parquet(
    columns: Sequence[Column],
    spool: BinaryIO,
    model: Model,
    table: ArrowInput | None,
    sheet: str | None,
    output: BinaryIO,
) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    from finetune.workflows.tables.arrow import answer_types, as_array, cell_type, kind_of

    kinds: defaultdict[str, set[str]] = defaultdict(set)
    for row in () if table else with_sheet_values(read_spool(spool), sheet):
        for name, cell in row.cells.items():
            kinds[name].add(kind_of(cell))
    inputs = {f.name: f.type for f in table.schema} if table else {name: cell_type(own) for name, own in kinds.items()}
    answers = answer_types(model)
    schema = pa.schema((column.title, (inputs if column.is_input else answers)[column.key]) for column in columns)
    with parquet.ParquetWriter(output, schema) as writer:
        for rows, own in _row_groups(spool, table, sheet):
            arrays = [
                own[column.key] if table and column.is_input else as_array(list(map(column.of, rows)), field)
                for column, field in zip(columns, schema, strict=True)
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _row_groups(spool: BinaryIO, table: ArrowInput | None, sheet: str | None) -> Iterator[tuple[list[SpooledRow], Any]]:
    """Each with the input's own batch, if it has one."""
    rows = read_spool(spool)
    if table:
        return ((list(islice(rows, len(batch))), batch) for batch in table.batches)
    return ((group, None) for group in batches(with_sheet_values(rows, sheet), _characters))


def _characters(row: SpooledRow) -> int:
    return sum(len(cell) for cell in row.cells.values() if isinstance(cell, str))
