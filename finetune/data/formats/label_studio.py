"""Label Studio's exports: whole tasks in JSON, and the flat records of JSON-MIN and CSV."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from finetune.data.columns import LABELS, as_list, is_blank, plain_name
from finetune.data.formats.offsets import spread
from finetune.data.types import ReadContext, Row, excerpt
from finetune.errors import UserError

_ANSWERS = ("choices", "taxonomy", "rating", "number")
_STORED_FILE = r"(?:/data/(?:upload|local-files)/|upload/\d+/|(?:s3|gs|azure-blob)://).*|https?://\S+\.txt(?:\?\S*)?"


def task_cells(task: dict[str, Any], where: str, context: ReadContext) -> dict[str, Any]:
    annotations = dicts(task.get("annotations", task.get("completions")))
    if "annotations" not in task and "completions" not in task:
        return {**task["data"], **{name: cell for name, cell in task.items() if name != "data"}}
    _require_text(task["data"], context)
    ours = ("label", "labels", "spans")  # what was imported under these names is not an annotation
    cells = {f"input_{name}" if name in ours else name: cell for name, cell in task["data"].items()}
    done = [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]
    if not done:
        context.notes.count("Tasks skipped in Label Studio, left without a label", where, bool(annotations))
        return cells
    if len(done) > 1:
        context.notes.count("Tasks with several annotations, of which the ground truth or last is read", where)
    chosen = next((one for one in done if one.get("ground_truth")), done[-1])
    regions = []
    cells["spans"] = []
    for result in dicts(chosen.get("result")):
        value = result["value"] if isinstance(result.get("value"), dict) else {}
        if "start" in value and value.keys() & {"labels", "taxonomy"}:
            regions.append(value)
        elif "start" not in value and (answer := _answer(value)) is not None:
            name = str(result.get("from_name", "label"))
            name = "label" if "taxonomy" in value and "label" not in cells and name not in LABELS else name
            cells[name if name in LABELS else f"{name}_label"] = answer
        else:
            context.notes.count("Relations and other results that are neither spans nor choices, set aside", where)
    return cells | {"spans": _labelled(regions, where, context)}


def mend_flat_export(rows: list[Row], names: Collection[str], context: ReadContext) -> None:
    """One choice is exported bare, and several in an object. An annotation with no regions leaves no cell."""
    is_export = "annotator" in names and ("annotation_id" in names or "lead_time" in names)
    sample = rows if is_export else spread(rows, context)
    kinds = {name: kind for row in sample for name, cell in row.cells.items() if (kind := _kind(cell))}
    if not is_export and not {"choices", "taxonomy"} & {*kinds.values()}:
        if "regions" not in kinds.values():
            return
        kinds = {name: kind for name, kind in kinds.items() if kind == "regions"}
    config = context.config
    chosen = {context.split_by, *(plain_name(str(name)) for name in (config.label_column, config.document_column))}
    about = {"lead_time", *(() if context.by_rater or not is_export else ("annotator",))} - chosen
    for row in rows:
        try:
            _require_text(row.cells, context)
        except UserError as error:
            raise UserError(f"{row.where}: {error}") from None
        for name, kind in kinds.items():
            _mend_cell(row, name, kind, context)
        # In a cell of their own they are kept, and cannot be taken for labels.
        if context.needs_labels and (found := [name for name in row.cells if name in about]):
            row.cells["annotation"] = {name: row.cells.pop(name) for name in found}


def dicts(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _require_text(cells: dict[str, Any], context: ReadContext) -> None:
    column = str(context.config.text_column or "text")
    texts = [cells[column]] if column in cells else [cell for cell in cells.values() if isinstance(cell, str)]
    if texts and all(isinstance(text, str) and re.fullmatch(_STORED_FILE, text) for text in texts):
        raise UserError(
            f"the export has no texts, only the addresses of files, such as {excerpt(texts[0])}. Put each file's"
            " content in place of its address."
        )


def _answer(value: dict[str, Any]) -> Any:
    """A choice in a taxonomy is named by its whole path."""
    if paths := as_list(value.get("taxonomy")):
        return [" / ".join(map(str, path)) if isinstance(path, list) else path for path in paths]
    return next((value[key] for key in _ANSWERS if key in value), None)


def _labelled(regions: list[dict[str, Any]], where: str, context: ReadContext) -> list[dict[str, Any]]:
    named = (region | {"labels": _answer(region)} if "taxonomy" in region else region for region in regions)
    kept = [region for region in named if region.get("labels") or region.get("label")]
    context.notes.count("Regions without a label, set aside", where, len(regions) - len(kept))
    return kept


def _values(cell: object) -> list[dict[str, Any]]:
    """The results in a cell. A table has them as JSON."""
    if isinstance(cell, str) and cell.startswith(("{", "[{")):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return [cell] if isinstance(cell, dict) else dicts(cell)


def _kind(cell: object) -> str | None:
    for value in _values(cell)[:1]:
        if "start" in value:
            return "regions" if "labels" in value or "taxonomy" in value else None
        return next((key for key in _ANSWERS if value.keys() == {key}), None)
    return None


def _mend_cell(row: Row, name: str, kind: str, context: ReadContext) -> None:
    cell = row.cells.get(name)
    values = _values(cell)
    if kind == "regions":
        if values or (is_blank(cell) and not is_blank(row.cells.get("annotation_id"))):
            row.cells[name] = _labelled(values, row.where, context)
    elif len(values) == 1:
        row.cells[name] = _answer(values[0])
    elif kind == "choices" and isinstance(cell, str) and cell.strip():
        row.cells[name] = [cell]
