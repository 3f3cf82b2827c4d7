"""Answers and cells as Arrow columns."""

import datetime
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from finetune.data.formats.tables import to_plain
from finetune.data.types import SOURCE, UNKNOWN
from finetune.data.write import spelled
from finetune.errors import UserError, first_line
from finetune.models.base import Model

_LABEL_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), None: pa.string()}
_CELL_TYPES = {
    frozenset({"bool"}): pa.bool_(),
    frozenset({"int"}): pa.int64(),
    frozenset({"int", "long"}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"int", "float"}): pa.float64(),
    frozenset({"timestamp"}): pa.timestamp("us"),
    frozenset({"strings"}): pa.list_(pa.string()),
}


def answer_types(model: Model) -> dict[str, Any]:
    """The type of each key that a record may have. It depends on the model alone."""
    text, number, offset = pa.string(), pa.float64(), pa.int64()
    label = number if model.task == "regression" else _LABEL_TYPES[model.columns.label_type if model.columns else None]
    span = [("start", offset), ("end", offset), ("label", text), ("text", text)]
    return {
        **dict.fromkeys(("text", "pair", SOURCE, f"gold_{SOURCE}"), text),
        **dict.fromkeys(("label", "gold_label"), label),
        **dict.fromkeys(("labels", "gold_labels"), pa.list_(label)),
        **dict.fromkeys(("tokens", "tags", "gold_tags"), pa.list_(text)),
        **dict.fromkeys(("score", "certainty"), number),
        **dict.fromkeys(("fallback", "abstained"), pa.bool_()),
        "top_k": pa.list_(pa.struct([("label", label), ("score", number)])),
        "spans": pa.list_(pa.struct([*span, ("score", number)])),
        "gold_spans": pa.list_(pa.struct(span)),
        f"gold_{UNKNOWN}": pa.list_(pa.list_(offset)),
    }


def kind_of(cell: object) -> str:
    if type(cell) is int:  # a float holds 53 bits
        return "int" if cell.bit_length() <= 53 else "long" if cell.bit_length() < 64 else "str"
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return "strings"
    return "timestamp" if isinstance(cell, datetime.datetime) else type(cell).__name__


def cell_type(kinds: Collection[str]) -> Any:
    """A column of mixed or nested values is text."""
    return _CELL_TYPES.get(frozenset(kinds) - {"NoneType"}, pa.string())


def as_array(values: Sequence[Any], field: Any) -> Any:
    if field.type == pa.string():
        values = [value if value is None else spelled(to_plain(value)) for value in values]
    try:
        return pa.array(values, field.type)
    except (pa.ArrowException, OverflowError) as error:
        raise UserError(
            f"Column {field.name} has a value that is not of the model's type, {field.type} ({first_line(error)})."
            " Give --out a .csv or .jsonl file."
        ) from None
