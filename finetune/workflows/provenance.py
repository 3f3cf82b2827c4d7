"""What a run records of where it came from."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from finetune.config import PARTS, Recipe
from finetune.data.types import Corpus
from finetune.models.fetch import Fetched
from finetune.registry import SENTENCE_ENCODER, SIMPLER
from finetune.revisions import REVISION

# These change nothing in the weights, so they may differ when a run is resumed.
INCIDENTAL = (
    *("out", "overwrite", "checkpoint_seconds", "trackers", "push_to", "public", "sample"),
    *("device", "fast_paths", "disable_fast_path"),
)
# These change only how the same updates are computed, which a run that moves to another machine must be free to do.
RESUMABLE = (*INCIDENTAL, "precision", "accumulation", "gradient_checkpointing")
LIBRARIES = ("finetune-encoders", "torch", "transformers", "accelerate", "tokenizers")


def provenance(recipe: Recipe, encoder: Fetched | None, parts: dict[str, Corpus]) -> dict[str, Any]:
    return {"identity": _identity(recipe, encoder, parts), "versions": {name: version(name) for name in LIBRARIES}}


def _identity(recipe: Recipe, encoder: Fetched | None, parts: dict[str, Corpus]) -> dict[str, Any]:
    settings = {key: value for key, value in recorded(recipe, encoder).items() if key not in PARTS}
    hashes = {f"{name} data": fingerprint(corpus) for name, corpus in parts.items()}
    revision = {REVISION: encoder.revision or _digest(encoder.folder)} if encoder else {}
    return comparable(settings | revision | hashes)


def comparable(identity: dict[str, Any]) -> dict[str, Any]:
    """Without what may differ between a run and its resumption, such as whether the default encoder was named."""
    default = ("sentence_encoder", SENTENCE_ENCODER)
    return {key: value for key, value in identity.items() if key not in RESUMABLE and (key, value) != default}


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def recorded(recipe: Recipe, encoder: Fetched | None) -> dict[str, Any]:
    """A recipe that trains the same model again, from any folder, and neither replaces nor pushes anything."""
    settings = {
        key: value for key, value in vars(recipe).items() if key not in ("out", "overwrite", "push_to", "public")
    }
    for part in (*PARTS, "sentence_encoder"):
        source = settings[part] if isinstance(settings[part], str) else None  # data from Python has only its hash
        path = os.path.expanduser(source or "")  # noqa: PTH111
        settings[part] = os.path.realpath(path) if os.path.exists(path) else source  # noqa: PTH110  (a URL may be too long for Path)
    if encoder and recipe.model not in SIMPLER:
        settings["model"] = encoder.hub_path or str(encoder.folder.resolve())
    elif encoder and encoder.hub_path and recipe.sentence_encoder:
        settings["sentence_encoder"] = encoder.hub_path  # its revision is in the provenance
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in settings.items() if value is not None
    }


def fingerprint(corpus: Corpus) -> str:
    """A hash of what was read, and not of where it lay or how it was spelled."""
    rows = [(e.text, e.pair, e.tokens, e.label, e.labels, e.value, e.spans, e.tags) for e in corpus.examples]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
