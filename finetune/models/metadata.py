"""finetune.json: what a model needs beyond the files of transformers. It holds no text, path or address."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import PROVENANCE, Precision, Recipe
from finetune.data.tag_schemes import OUTSIDE, has_prefix
from finetune.data.types import Columns
from finetune.errors import UserError
from finetune.registry import BASELINES, CRF_FILE, ENCODER, FEW_LABEL_METHODS, MODELS, SENTENCE, SEQUENCE_TASKS
from finetune.tasks import TASKS
from finetune.tasks.base import Task
from finetune.tasks.ner import Ner
from finetune.tasks.sequence_classification import Classification, Multilabel, Regression
from finetune.tasks.token_classification import Pos
from finetune.tokenization.alignment import WindowConfig

FORMAT_VERSION = 3
_SAVED_AS = {"outside_bias": "leaning"}  # a task's fields that have another key in the file
METADATA_FILE = "finetune.json"
HEAD_FILE = "head.safetensors"  # of a model on a frozen encoder
TUNED = "tuned_on_labels"  # a key in the config.json of a sentence encoder
MARK = "saved_by"  # the key in an encoder's config.json which shows that there should be metadata beside it

# Where sentence-transformers has kept a cross-encoder's activation, from the newest place to the oldest.
_SETTINGS_FILE = "config_sentence_transformers.json"
ACTIVATION_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")


class ModelMetadata(NamedTuple):
    task: Task[Any]
    window_config: WindowConfig | None = None  # unknown for someone else's model
    crf: bool = False
    precision: Precision = "auto"  # fp32 where the run asked for it, so that its scores are repeated
    columns: Columns | None = None  # of the training data. Before format 3, only where the user had named one
    kind: str = ENCODER  # a row of MODELS


def write_metadata(folder: Path, metadata: ModelMetadata) -> None:
    task, columns = metadata.task, metadata.columns
    details = {f.name: getattr(task, f.name) for f in dataclasses.fields(task) if getattr(task, f.name) != f.default}
    del details["outputs"]  # config.json holds the one label map
    details = {_SAVED_AS.get(name, name): value for name, value in details.items()}
    written = {
        "format_version": FORMAT_VERSION,
        "kind": metadata.kind,
        "task": task.name,
        "details": details,
        "sizes": metadata.window_config and metadata.window_config._asdict(),
        "crf": metadata.crf,
        "precision": metadata.precision,
        "columns": columns and {field.name: getattr(columns, field.name) for field in dataclasses.fields(Columns)},
    }
    (folder / METADATA_FILE).write_text(json.dumps(written, indent=2) + "\n", encoding="utf-8")


def read_metadata(folder: Path) -> ModelMetadata | None:
    """Our own metadata, or what config.json shows of someone else's model. None for an encoder with no head of use."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        names = config.get("id2label") or {str(n): f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
        outputs = tuple(str(names[str(number)]) for number in range(len(names)))
        if not (folder / METADATA_FILE).is_file():
            require_foreign(folder, config)
            task = foreign_task(folder, config, outputs)
            return ModelMetadata(task) if task else None
        metadata = json.loads((folder / METADATA_FILE).read_bytes())
        if metadata["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was saved by a newer finetune, in format {metadata['format_version']}. Upgrade.")
        fields = {key: name for name, key in _SAVED_AS.items()}
        details = {fields.get(key, key): value for key, value in metadata["details"].items()}
        task = TASKS[metadata["task"]](outputs, **details)
        columns = metadata["columns"] and Columns.from_json(metadata["columns"])
        kind = metadata["kind"] if metadata["format_version"] > 1 else ENCODER
        if kind not in MODELS:
            raise UserError(f"{folder} holds a kind of model that this finetune does not know, {kind}. Upgrade.")
        return ModelMetadata(
            task,
            metadata["sizes"] and WindowConfig(**metadata["sizes"]),
            metadata["crf"],
            metadata["precision"],
            columns,
            kind,
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"config.json or {METADATA_FILE} in {folder} is damaged ({error!r}). Copy it again.") from error


def require_foreign(folder: Path, config: dict[str, Any]) -> None:
    """A folder without metadata is a plain transformers model, or else one of ours that would be misread."""
    is_plain = "model_type" in config
    if (not is_plain and "id2label" in config) or _was_ours(folder, config):
        further = (
            " If you have trained it further in transformers, save it to a new folder, and delete any "
            f'"{MARK}" from the config.json there: it is then read as anyone\'s checkpoint.'
        )
        raise UserError(
            f"{folder} lacks {METADATA_FILE}, which says how to run it. Copy the model's whole folder again."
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


def foreign_task(folder: Path, config: dict[str, Any], outputs: tuple[str, ...]) -> Task[Any] | None:
    """None where there is no head, or one that fits none of our tasks."""
    architecture = (config.get("architectures") or [""])[0]
    if architecture.endswith("ForTokenClassification"):
        return _tagging(outputs)
    if not architecture.endswith("ForSequenceClassification"):
        return None
    if config.get("problem_type") == Multilabel.problem_type:
        return Multilabel(outputs)
    is_regression = config.get("problem_type") == Regression.problem_type
    if len(outputs) > 1:
        return None if is_regression else Classification(outputs)
    # Told nothing, `pipeline` and sentence-transformers both apply a sigmoid. STS-B's scale runs to 5.
    is_plain = is_regression or config.get("finetuning_task") in ("stsb", "sts-b")
    activation = _activation(folder, config) or ("Identity" if is_plain else "Sigmoid")
    return Regression(outputs, sigmoid=activation == "Sigmoid") if activation in ("Identity", "Sigmoid") else None


def _activation(folder: Path, config: dict[str, Any]) -> str:
    """The name of its class in torch, or nothing."""
    path, (newer, older) = folder / _SETTINGS_FILE, map(config.get, ACTIVATION_KEYS)
    newest = json.loads(path.read_bytes()) if path.is_file() else {}
    return str(newest.get("activation_fn") or (newer or {}).get("activation_fn") or older or "").rpartition(".")[2]


def _tagging(outputs: tuple[str, ...]) -> Task[Any]:
    """Tags of spans are respelled as ours are: PER-B as B-PER, and the outside tag as O, whatever its name."""
    tags = [tag if has_prefix(tag) else re.sub(r"^(.+)[-_]([BIES])$", r"\2-\1", tag) for tag in outputs]
    bare = [tag for tag in tags if not has_prefix(tag)]
    outside = {tag for tag in bare if tag.lower() in ("o", "0")}
    if len(bare) <= len(tags) / 2:
        # Beside typed tags, a lone bare one is the outside tag. Of several, it takes a name to tell which.
        names = ("out", "outside", "other", "none", "-", "_")
        outside = outside or {tag for tag in bare if len(bare) == 1 or tag.lower() in names}
        marks_spans = bool(outside) or not bare
    else:
        has_types = len(bare) < len(tags) or all(tag.isupper() for tag in bare if tag not in outside)
        marks_spans = OUTSIDE in outside or (bool(outside) and has_types)
    if not marks_spans:
        return Pos(outputs, ignores_layout=True)
    spare = "o" if OUTSIDE in outside else OUTSIDE  # which keeps the names apart
    return Ner(tuple(spare if tag in outside - {OUTSIDE} else tag for tag in tags), ignores_layout=True, multiline=())


def has_learned_labels(folder: Path | None) -> bool:
    """Whether a run of ours has tuned this encoder, so that it may know any example that is to be held out."""
    metadata = read_metadata(folder) if folder and (folder / METADATA_FILE).is_file() else None
    if not folder or not metadata:
        return False
    return metadata.kind == ENCODER or not {TUNED, MARK}.isdisjoint(json.loads((folder / "config.json").read_bytes()))


def kind_of(recipe: Recipe) -> str:
    """The kind that the settings `model` and `method` ask for."""
    if recipe.model in BASELINES:
        return recipe.model
    return SENTENCE if recipe.method in FEW_LABEL_METHODS else ENCODER


def training_vocabulary(kind: str, task: str | None) -> str | None:
    """The model's file that holds words of the training text, if it has one."""
    return None if kind == "majority" and task in SEQUENCE_TASKS else MODELS[kind].vocabulary
