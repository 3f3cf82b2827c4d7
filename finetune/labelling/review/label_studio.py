"""A review as Label Studio's tasks, out and back."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO
from xml.etree import ElementTree

from finetune.data.columns import CLASSES, as_list, as_string
from finetune.data.spans import read_spans
from finetune.data.types import Corpus, Example, Notes, Row, excerpt
from finetune.data.write import WRITERS
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, ID
from finetune.labelling.review.answers import CELL_FORMATS, ReviewItem
from finetune.labelling.review.merge import Reply, ReviewResult
from finetune.registry import TaskName

_TASK = "finetune_task"


def write_tasks(ranked: Sequence[ReviewItem], task: TaskName, labels: Sequence[str], file: BinaryIO) -> None:
    """Suggestions go out as predictions: only what a person submits becomes an annotation."""
    examples = [
        replace(suggestion, tokens=None, extra={ID: item.key, CERTAINTY: certainty, _TASK: task})
        for item, suggestion, certainty, _ in ranked
    ]
    tasks = json.loads("".join(WRITERS["label-studio"].write(Corpus(examples, task), "bio", Notes())))
    for one, entry in zip(tasks, ranked, strict=True):
        one["predictions"] = [_prediction(found["result"], entry.certainty) for found in one.pop("annotations")]
    file.write(json.dumps(tasks, ensure_ascii=False, indent=1).encode())


def _prediction(results: list[dict[str, Any]], certainty: float | None) -> dict[str, Any]:
    filled = (result for result in results if result["value"] != {"choices": []})
    numbered = [result | {"id": f"suggestion{number}"} for number, result in enumerate(filled)]
    return {"model_version": "finetune", "result": numbered} | ({} if certainty is None else {"score": certainty})


def labelling_config(task: TaskName, labels: Sequence[str], has_pairs: bool) -> bytes:
    view = ElementTree.Element("View")
    for name in ["text", "pair"] if has_pairs else ["text"]:
        ElementTree.SubElement(view, "Text", name=name, value=f"${name}")
    if task == "ner":
        control = ElementTree.Element("Labels", name="label", toName="text")
        view.insert(0, control)
    else:
        choice = "multiple" if task == "multilabel" else "single"
        control = ElementTree.SubElement(view, "Choices", name=CELL_FORMATS[task].column, toName="text", choice=choice)
    for label in labels:
        ElementTree.SubElement(control, "Label" if task == "ner" else "Choice", value=label)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode() + b"\n"


def is_label_studio_export(rows: Sequence[Row]) -> bool:
    return _TASK in rows[0].cells


def read_tasks(rows: Sequence[Row], notes: Notes) -> ReviewResult:
    task = rows[0].cells[_TASK]
    if task not in CELL_FORMATS or any("annotation_id" in row.cells for row in rows):
        raise UserError(
            f"{rows[0].file} does not hold the whole tasks. Export the project as JSON, not JSON-MIN or CSV."
        )
    replies, offered = [], []
    for row in rows:
        cells = row.cells
        choices = [as_string(choice) for name in cells if _holds_choices(name) for choice in as_list(cells[name]) or ()]
        offered += choices + [as_string(label) for span in cells.get("spans", ()) for label in span["labels"]]
        # The reader gives `spans` to every task with an annotation that was not cancelled.
        is_reviewed = "spans" in cells and (bool(choices) or task != "classification")
        answer = partial(_answer, task, row, choices, notes) if is_reviewed else None
        key, text, pair = (as_string(cells.get(name)) for name in (ID, "text", "pair"))
        replies.append(Reply(row.where, key, text, pair, answer, {}))
    return ReviewResult(task, replies, offered)


def _holds_choices(name: str) -> bool:
    return name in CLASSES or name.endswith("_label")


def _answer(task: TaskName, row: Row, choices: list[str], notes: Notes, item: Example, known: Collection[str]) -> Any:
    if task == "ner":
        return read_spans(row.cells["spans"], item.text, row, notes)
    if task == "classification" and len(choices) > 1:
        raise UserError(f"several classes are chosen, {excerpt(choices)}. Choose one.")
    return choices[0] if task == "classification" else tuple(choices)
