"""The parts of the data that share a value in one column, each with a score of its own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from finetune.data.types import Columns, Example, listing
from finetune.errors import UserError
from finetune.metrics.report import Report, wilson_interval

EMPTY = "(empty)"
MAX_SLICES = 100
MIN_RESAMPLED = 30  # examples, and labels or spans in them, below which a bootstrap interval is too narrow


class Slicing(NamedTuple):
    column: str
    name_of: Callable[[Example], str]


def slicing_by(column: str, examples: Iterable[Example], columns: Columns | None) -> Slicing:
    """Checked against the data, which was read from `columns`, before any of it is predicted."""
    labels = ["label", *((*columns.labels, *filter(None, [columns.intent])) if columns else ())]
    others: dict[str, None] = {}

    def cell(example: Example) -> str:
        return _name((example.extra or {}).get(column))

    cells = set()
    for example in examples:
        others |= dict.fromkeys(example.extra or ())
        cells.add(cell(example))
        _require_few(column, cells)
    if column in others:
        return Slicing(column, cell)
    if column not in ("file", *labels):
        names = listing([*dict.fromkeys([*others, labels[-1], "file"])], max_items=30)
        raise UserError(f"The data has no column {column} to slice by. Give --by one of: {names}.")
    name_of = _file if column == "file" else _gold
    names_so_far = set()
    for example in examples:
        names_so_far.add(name_of(example))
        _require_few(column, names_so_far)
    return Slicing(column, name_of)


def as_slice(report: Report) -> Report:
    """A bootstrap of a few answers, all of them right, would have no width."""
    name, figure = report.headline
    interval = report.interval
    if (report.task, name) in (("classification", "accuracy"), ("joint", "exact_match")):
        interval = wilson_interval(name, figure, report.examples)
    elif report.examples < MIN_RESAMPLED or (report.per_label is not None and report.support < MIN_RESAMPLED):
        interval = None
    if interval and interval.low == interval.high:
        interval = wilson_interval(name, figure, report.examples) if report.per_label else None
    return replace(report, interval=interval, resampled=(), notes=())


def _require_few(column: str, names: set[str]) -> None:
    if len(names) > MAX_SLICES:
        raise UserError(f"{column} has more than {MAX_SLICES} values. Give --by a column of a few groups.")


def _file(example: Example) -> str:
    return example.file


def _gold(example: Example) -> str:
    if example.label is not None or example.value is not None:
        return _name(example.label or example.value)
    return _name(sorted(example.label_names))


def _name(cell: object) -> str:
    if isinstance(cell, list | tuple):  # a table of words has it on each one
        return ", ".join(dict.fromkeys(map(_name, cell))) or EMPTY
    if cell is None or cell != cell:  # NaN
        return EMPTY
    # pandas has 1 as 1.0 in a column with gaps.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip() or EMPTY
