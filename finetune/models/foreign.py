"""The task of someone else's checkpoint, as its configuration shows it."""

import json
import re
from pathlib import Path
from typing import Any

from finetune.data.tag_schemes import OUTSIDE, has_prefix
from finetune.tasks.base import Task
from finetune.tasks.sequence_classification import Classification, Multilabel, Regression
from finetune.tasks.token_classification import Ner, Pos

# Where sentence-transformers has kept a cross-encoder's activation, from the newest place to the oldest.
_SETTINGS_FILE = "config_sentence_transformers.json"
ACTIVATION_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")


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
        return Pos(outputs)
    spare = "o" if OUTSIDE in outside else OUTSIDE  # which keeps the names apart
    return Ner(tuple(spare if tag in outside - {OUTSIDE} else tag for tag in tags))
