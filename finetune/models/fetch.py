"""A model's name to a folder on this machine."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from finetune.errors import UserError

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes"]
_WEIGHTS = (["model*.safetensors", "crf.safetensors"], ["pytorch_model*.bin"])  # the first kind that is there


class Fetched(NamedTuple):
    folder: Path
    hub_id: str | None = None
    revision: str | None = None


def fetch(name: str | Path) -> Fetched:
    """Find a run, a model's folder or a hub id."""
    path = Path(name).expanduser()
    if path.exists():
        return Fetched(_model_folder(path))
    if isinstance(name, Path) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise UserError(f"There is no folder {name}.")
    folder = _download(name)
    return Fetched(_model_folder(folder), name, folder.name)


def _model_folder(path: Path) -> Path:
    if (path / "config.json").is_file():
        return path
    if (path / "recipe.yaml").is_file() and not (path / "metrics.json").is_file():
        raise UserError(f"The run in {path} has not finished. Give its training command again to finish it.")
    if (path / "model" / "config.json").is_file():
        return path / "model"
    raise UserError(f"{path} is not a model. Give a run's folder, a folder with a config.json, or a hub id.")


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing for a model that is in the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, delay=1)  # type: ignore[no-untyped-call]

    try:
        for weights in _WEIGHTS:
            wanted = _SMALL_FILES + weights
            folder = Path(snapshot_download(hub_id, allow_patterns=wanted, ignore_patterns="*/*", tqdm_class=LateBar))
            if any(folder.glob(weights[0])):
                return folder
    except Exception as error:  # the client's errors, and its HTTP library's, share no base class
        raise UserError(
            f"{hub_id} is not a folder here, and the hub did not give it ({str(error).strip().splitlines()[0]}). "
            "Check the name and the network; for a private model, run `hf auth login`."
        ) from error
    raise UserError(f"{hub_id} on the hub holds no weights for transformers.")
