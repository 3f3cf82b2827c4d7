"""What the user may have meant by a command that failed. Nothing here refuses a command."""

import argparse
import shlex
from pathlib import Path

from finetune.errors import UserError

# The two arguments that are easily swapped: the model, and what follows it.
_PAIRS = {
    "evaluate": ("model", "data"),
    "predict": ("model", "file"),
    "redact": ("model", "file"),
    "export": ("model", "out"),
    "push": ("model", "repo"),
    "label rules": ("rules", "file"),
    "label llm": ("prompt", "file"),
}


def explained(error: UserError, words: list[str], arguments: argparse.Namespace) -> UserError:
    """`words` are those after `finetune`."""
    command = words[0] if words[0] in _PAIRS else " ".join(words[:2])
    if command in _PAIRS:
        first, second = (str(getattr(arguments, name) or "") for name in _PAIRS[command])
        if _is_model(second) and not _is_model(first):
            return UserError(f"The model comes first: finetune {command} {shlex.join([second, first])}")
        if command == "predict" and " " in second and f"no file or folder {second}" in str(error):
            return UserError(f"{error} To label those words, give --text {shlex.quote(second)}.")
    if words[0] == "score" and _is_model(arguments.gold):
        return UserError(f"{arguments.gold} is a model. To score it, give: finetune evaluate MODEL DATA")
    return error


def _is_model(name: str) -> bool:
    """As far as a glance shows. An export is not counted, since an earlier one may be what `export` was refused for."""
    folders = (Path(name[:200]), Path(name[:200], "model")) if name else ()
    is_saved = any((folder / "config.json").is_file() and not (folder / "model.onnx").exists() for folder in folders)
    return is_saved or name.lower().endswith((".yaml", ".yml"))
