"""The revision of the encoder that a run was trained on."""

import re
from typing import Any

from finetune.registry import SENTENCE_ENCODER

REVISION = "model revision"  # its key in a run's identity: a commit on the hub, or the SHA-256 of local weights


def is_commit(revision: object) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", str(revision)))


def pin_revision(settings: dict[str, Any], provenance: Any) -> dict[str, Any]:
    """The settings of a run's recipe.yaml, with the encoder at its recorded revision unless another is edited in."""
    identity = provenance.get("identity") if isinstance(provenance, dict) else None
    if not isinstance(identity, dict) or not is_commit(identity.get(REVISION)):
        return settings
    key, default = ("sentence_encoder", SENTENCE_ENCODER) if settings.get("model") == "embeddings" else ("model", None)
    name = settings.get(key) or default
    is_same = name and name == identity.get(key, default) and settings["model"] == identity.get("model")
    return settings | {key: f"{name}@{identity[REVISION]}"} if is_same else settings
