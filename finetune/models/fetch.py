"""A model's name to a folder on this machine."""

import difflib
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import Recipe
from finetune.errors import UserError
from finetune.models.metadata import FACTS_FILE
from finetune.registry import SENTENCE_ENCODER, SIMPLER
from finetune.revisions import is_commit
from finetune.settings import nearest

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "README.md"]
# The first kind that is there.
_WEIGHTS = (["model*.safetensors", "crf.safetensors", "head.safetensors"], ["pytorch_model*.bin"], ["model.onnx*"])
POOLING_FILE = "1_Pooling/config.json"  # where sentence-transformers says how an encoder pools
_PART = r"\w[\w.-]*"
_HUB_NAME = rf"(?P<repo>{_PART}(/{_PART})?)(/(?P<subfolder>{_PART}(/{_PART})*))?(@(?P<revision>[^@\s]+))?"


class Fetched(NamedTuple):
    folder: Path
    hub_id: str | None = None
    revision: str | None = None
    subfolder: str | None = None

    @property
    def hub_path(self) -> str | None:
        return f"{self.hub_id}/{self.subfolder}" if self.subfolder else self.hub_id


def fetch(name: str | Path, *, pooling: bool = False) -> Fetched:
    """Find a run, a model's folder or a model on the hub: OWNER/NAME[/SUBFOLDER][@REVISION]."""
    path = Path(name).expanduser()
    if path.exists():
        # Training scores its model's folder before the run is finished.
        return Fetched(path if (path / "config.json").is_file() else model_folder(path))
    if name in SIMPLER:
        raise UserError(f"{name} is a kind of model. Train one first: finetune train --model {name} --train FILE")
    if isinstance(name, Path) or name.startswith("runs/") or not (match := re.fullmatch(_HUB_NAME, name)):
        raise UserError(f"There is no folder {name}.{nearest_model(path)}")
    repo, subfolder, revision = match.group("repo", "subfolder", "revision")
    _require_not_local(name, subfolder, revision)
    snapshot = _download(name, repo, subfolder, revision, pooling)
    return Fetched(model_folder(snapshot / (subfolder or "")), repo, snapshot.name, subfolder)


def _require_not_local(name: str, subfolder: str | None, revision: str | None) -> None:
    """A mistyped path must never be answered by a stranger's model. A name with a revision is no mistyped path."""
    path = Path(name.partition("@")[0])
    if revision and path.exists() and not is_commit(revision):
        raise UserError(f"{path} is a folder here, which has no revisions. Leave out @{revision}.")
    # A folder may well be named after an owner on the hub, so OWNER/NAME is a path only beside models of ours.
    first = Path(path.parts[0])
    if not revision and first.is_dir() and (subfolder or _models_in(first)):
        raise UserError(f"There is no folder {name}.{nearest_model(path)} For a model on the hub, give {name}@main.")


def fetch_encoder(recipe: Recipe) -> Fetched | None:
    """The pretrained model that the recipe builds on, if any."""
    if recipe.model == "embeddings":
        return fetch(recipe.sentence_encoder or SENTENCE_ENCODER, pooling=True)
    try:
        return None if recipe.model in SIMPLER else fetch(recipe.model)
    except UserError as error:
        raise UserError(f"{error}{'' if '/' in recipe.model else nearest(recipe.model.lower(), SIMPLER)}") from error


def model_folder(path: Path) -> Path:
    """The model in a finished run's folder, or the folder itself."""
    if path.is_file():
        raise UserError(f"{path} is a file, and not a model. Give a run's folder or a hub id, and any data after it.")
    folder = path if (path / "config.json").is_file() else path / "model"
    run = folder.resolve().parent
    if folder.resolve().name == "model" and (run / "recipe.yaml").is_file() and not (run / "metrics.json").is_file():
        raise UserError(f"The run in {run} has not finished. Give its training command again to finish it.")
    if not (folder / "config.json").is_file():
        inside = sorted(map(str, _models_in(path)))
        example = f", such as {inside[-1]}" if inside else ""
        raise UserError(f"{path} is not a model. Give a run's folder{example}, or a folder with a config.json.")
    return folder


def nearest_model(path: Path) -> str:
    """A sentence that suggests a model beside the missing one, or in runs/; or nothing."""
    found = {model.name: model for folder in (Path("runs"), path.parent) for model in _models_in(folder)}
    matches = difflib.get_close_matches(path.name, found, n=1)
    return f" Did you mean {found[matches[0]]}?" if matches else ""


def _models_in(folder: Path) -> list[Path]:
    return [path.parent for name in (FACTS_FILE, "metrics.json") for path in folder.glob(f"*/{name}")]


def hub_outage(repo: str) -> Exception | None:
    """What keeps the hub from answering at all. Its client would wait for ever behind a firewall that drops calls."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(f"{constants.ENDPOINT}/api/models/{repo}", timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # the client's errors, and its HTTP library's, share no base class
        return error
    return None


def _download(name: str, repo: str, subfolder: str | None, revision: str | None, pooling: bool) -> Path:
    """The repository's snapshot, which is named by its commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing for a model that is in the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, delay=1)  # type: ignore[no-untyped-call]

    outage, prefix = hub_outage(repo), f"{subfolder}/" if subfolder else ""
    download: Any = partial(
        snapshot_download, repo, revision=revision, local_files_only=outage is not None, tqdm_class=LateBar
    )
    try:
        for weights in _WEIGHTS:
            patterns = [prefix + pattern for pattern in _SMALL_FILES + weights]
            snapshot = Path(download(allow_patterns=patterns, ignore_patterns=f"{prefix}*/*"))
            if any(snapshot.glob(prefix + weights[0])):
                if pooling and (snapshot / prefix / "modules.json").is_file():
                    download(revision=snapshot.name, allow_patterns=prefix + POOLING_FILE)
                return snapshot
    except Exception as error:
        cause = str(outage or error).strip().partition("\n")[0].removeprefix("Got: ").rstrip(".")
        newest = f" If that revision is gone, {name.partition('@')[0]} names the newest." if revision else ""
        raise UserError(
            f"{name} is not a folder here, and the hub did not give it ({cause}). Check the name and the network; "
            f"for a private model, run `hf auth login`.{newest}{nearest_model(Path(name))}"
        ) from error
    raise UserError(f"{name} on the hub holds no weights for transformers. Check the name, and any subfolder in it.")
