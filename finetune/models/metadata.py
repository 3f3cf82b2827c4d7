"""finetune.json: what a model needs beyond the files of transformers. It holds no text, path or address."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import PROVENANCE, Precision
from finetune.data.types import Columns
from finetune.errors import UserError
from finetune.models.foreign import foreign_task
from finetune.registry import CRF_FILE, ENCODER, KINDS
from finetune.tasks.base import Task
from finetune.tasks.catalogue import TASKS
from finetune.tokenization.alignment import Sizes

FORMAT_VERSION = 2
FACTS_FILE = "finetune.json"
HEAD_FILE = "head.safetensors"  # of a model on a frozen encoder
MARK = "saved_by"  # the key in an encoder's config.json which shows that there should be facts beside it


class Facts(NamedTuple):
    task: Task[Any]
    sizes: Sizes | None = None  # unknown for someone else's model
    crf: bool = False
    precision: Precision = "auto"  # fp32 where the run asked for it, so that its scores are repeated
    columns: Columns | None = None  # of the training data, where the user had to name one
    kind: str = ENCODER  # a row of KINDS


def write_facts(folder: Path, facts: Facts) -> None:
    task, columns = facts.task, facts.columns
    details = {f.name: getattr(task, f.name) for f in dataclasses.fields(task) if getattr(task, f.name) != f.default}
    del details["outputs"]  # config.json holds the one label map
    written = {
        "format_version": FORMAT_VERSION,
        "kind": facts.kind,
        "task": task.name,
        "details": details,
        "sizes": facts.sizes and facts.sizes._asdict(),
        "crf": facts.crf,
        "precision": facts.precision,
        "columns": columns and {field.name: getattr(columns, field.name) for field in dataclasses.fields(Columns)},
    }
    (folder / FACTS_FILE).write_text(json.dumps(written, indent=2) + "\n", encoding="utf-8")


def read_facts(folder: Path) -> Facts | None:
    """Our own facts, or what config.json shows of someone else's model. None for an encoder with no head of use."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        names = config.get("id2label") or {str(n): f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
        outputs = tuple(str(names[str(number)]) for number in range(len(names)))
        if not (folder / FACTS_FILE).is_file():
            require_foreign(folder, config)
            task = foreign_task(folder, config, outputs)
            return Facts(task) if task else None
        facts = json.loads((folder / FACTS_FILE).read_bytes())
        if facts["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was saved by a newer finetune, in format {facts['format_version']}. Upgrade.")
        task = TASKS[facts["task"]](outputs, **facts["details"])
        columns = facts["columns"] and Columns(**facts["columns"] | {"labels": tuple(facts["columns"]["labels"])})
        kind = facts["kind"] if facts["format_version"] > 1 else ENCODER
        if kind not in KINDS:
            raise UserError(f"{folder} holds a kind of model that this finetune does not know, {kind}. Upgrade.")
        return Facts(task, facts["sizes"] and Sizes(**facts["sizes"]), facts["crf"], facts["precision"], columns, kind)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"config.json or {FACTS_FILE} in {folder} is damaged ({error!r}). Copy it again.") from error


def require_foreign(folder: Path, config: dict[str, Any]) -> None:
    """A folder without facts is a plain transformers model, or else one of ours that would be misread."""
    is_plain = "model_type" in config
    if (not is_plain and "id2label" in config) or _was_ours(folder, config):
        further = (
            " If you have trained it further in transformers, save it to a new folder, and delete any "
            f'"{MARK}" from the config.json there: it is then read as anyone\'s checkpoint.'
        )
        raise UserError(
            f"{folder} lacks {FACTS_FILE}, which says how to run it. Copy the model's whole folder again."
            + further * (is_plain and "sentence_pooling" not in config)
        )
    if not is_plain:
        raise UserError(
            f"{folder} is not a model: its config.json has no model_type. Give a run's or a model's folder."
        )


def _was_ours(folder: Path, config: dict[str, Any]) -> bool:
    """Encoders that were saved before there was a mark are known by their card, or by their run's recipe."""
    card, recipe = folder / "README.md", folder.resolve().parent / "recipe.yaml"
    return (
        not config.keys().isdisjoint((MARK, "sentence_pooling"))
        or (folder / CRF_FILE).is_file()
        or _has_line(card, "- finetune-encoders")
        or (folder.resolve().name == "model" and _has_line(recipe, f"{PROVENANCE}:"))
    )


def _has_line(path: Path, line: str) -> bool:
    return path.is_file() and line.encode() in path.read_bytes().splitlines()
