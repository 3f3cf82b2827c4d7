"""A record as plain cells, whether it is one already or comes from Label Studio, Prodigy or spaCy."""

from typing import Any

from finetune.data.names import LABELS
from finetune.data.rows import Context, excerpt
from finetune.errors import UserError

RATER, TASK = "rater", "task_id"

_POSITIONS = {2: ("text", "label"), 3: ("text", "pair", "label")}


def record_cells(record: Any, where: str, context: Context) -> dict[str, Any]:
    if isinstance(record, dict):
        if isinstance(record.get("data"), dict):
            return _label_studio(record, where, context)
        if record.get("answer") in ("accept", "reject", "ignore"):
            return _prodigy(record, where, context)
        return _spacy(record)
    if isinstance(record, str):
        return {"text": record}
    if isinstance(record, list | tuple) and len(record) in _POSITIONS:
        if isinstance(record[-1], dict):  # spaCy's (text, {"entities": [...]})
            return _spacy({"text": record[0], **record[-1]})
        return dict(zip(_POSITIONS[len(record)], record, strict=True))
    raise UserError(f'{excerpt(record)} is not a record. Give one such as {{"text": "...", "label": "..."}}.')


def each_annotation(record: Any) -> list[Any]:
    """A record for each rater's work on it, with the columns `rater` and `task_id` where a tool recorded them."""
    if not isinstance(record, dict):
        return [record]
    if not isinstance(record.get("data"), dict):
        rater = record.get("_annotator_id") or record.get("_session_id")  # Prodigy's
        return [record | {RATER: rater} if rater else record]
    copies = []
    for position, annotation in enumerate(_records(record.get("annotations", record.get("completions"))), 1):
        rater = annotation.get("completed_by", position)
        rater = rater.get("email") or rater.get("id") if isinstance(rater, dict) else rater
        marks = {RATER: rater, TASK: record.get("id", record["data"].get("id"))}
        copies.append({"data": record["data"] | marks, "annotations": [annotation]})
    return copies


def _spacy(record: dict[str, Any]) -> dict[str, Any]:
    """Its classes are {"cats": {"spam": 1, "ham": 0}}."""
    cats = record.get("cats")
    if not isinstance(cats, dict) or not cats or "label" in record or any(v not in (0, 1) for v in cats.values()):
        return record
    others = {name: cell for name, cell in record.items() if name != "cats"}
    return others | {"label": [name for name, is_set in cats.items() if is_set]}


def _prodigy(record: dict[str, Any], where: str, context: Context) -> dict[str, Any]:
    if not record.keys() & {"_task_hash", "_input_hash", "spans", "accept", "label"}:
        return record
    cells = {name: cell for name, cell in record.items() if name not in ("tokens", "options", "answer", "accept")}
    cells = {name: cell for name, cell in cells.items() if not name.startswith("_")}
    if "accept" in record:
        cells["label"] = record["accept"]
    elif "label" not in record:
        cells.setdefault("spans", [])
    if record["answer"] != "accept":
        context.notes.count("Items rejected or skipped in Prodigy, left without a label", where)
        cells |= dict.fromkeys(cells.keys() & {"label", "spans"})
    return cells


def _label_studio(task: dict[str, Any], where: str, context: Context) -> dict[str, Any]:
    annotations = _records(task.get("annotations", task.get("completions")))
    if "annotations" not in task and "completions" not in task:
        return {**task["data"], **{name: cell for name, cell in task.items() if name != "data"}}
    ours = ("label", "labels", "spans")  # what was imported under these names is not an annotation
    cells = {f"input_{name}" if name in ours else name: cell for name, cell in task["data"].items()}
    done = [one for one in annotations if not one.get("was_cancelled") and not one.get("skipped")]
    if not done:
        context.notes.count("Tasks skipped in Label Studio, left without a label", where, bool(annotations))
        return cells
    context.notes.count(
        "Tasks with several annotations, of which the ground truth or last is read", where, len(done) > 1
    )
    chosen = next((one for one in done if one.get("ground_truth")), done[-1])
    cells["spans"] = []
    for result in _records(chosen.get("result")):
        value = result["value"] if isinstance(result.get("value"), dict) else {}
        answer = next((value[kind] for kind in ("choices", "rating", "number") if kind in value), None)
        if "start" in value and "labels" in value:
            cells["spans"].append(value)
        elif answer is not None and "start" not in value:
            name = str(result.get("from_name", "label"))
            cells[name if name in LABELS else f"{name}_label"] = answer
        else:
            context.notes.count("Relations and other results that are neither spans nor choices, set aside", where)
    return cells


def _records(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
