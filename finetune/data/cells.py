"""One cell's value as a string, a number or a list."""

import ast
import json
import math
import re
import warnings
from collections.abc import Collection
from typing import Any

from finetune.data.limits import MAX_EXAMPLE_CHARACTERS
from finetune.data.rows import excerpt
from finetune.errors import UserError

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_TAGS_WITH_COMMAS = r"(?:O|[BI]-\w+)(?:, ?(?:O|[BI]-\w+))+"
_QUOTED = r"""(?:'[^'\\]*'|"[^"\\]*")"""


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
    except (ValueError, RecursionError):
        parsed = _python_list(cell)
    return parsed if isinstance(parsed, list) else None


def _python_list(cell: str) -> object:
    if re.fullmatch(rf"\[\s*(?:{_QUOTED}\s*)+\]", cell):  # NumPy writes no commas, and Python would join the strings
        return [item[1:-1] for item in re.findall(_QUOTED, cell)]
    if re.fullmatch(r"\[[\d\s]+\]", cell):
        return cell[1:-1].split()
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell) if len(cell) < MAX_EXAMPLE_CHARACTERS else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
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
        return re.findall(r"[^ ,]+" if re.fullmatch(_TAGS_WITH_COMMAS, text) else r"[^ \t\r\n]+", text)
    return items if set(map(type, items)) == {str} else [as_string(item) for item in items]
