"""Any model by its name: a run, a folder or a hub id."""

import difflib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from finetune.config import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, InferenceConfig, Recipe, did_you_mean
from finetune.console import has_listener, log
from finetune.data.types import Example
from finetune.errors import UserError, first_line
from finetune.models.base import Model
from finetune.models.metadata import METADATA_FILE, kind_of, read_metadata
from finetune.models.saved import SavedModel
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.recipe_files import is_commit
from finetune.registry import (
    BASELINES,
    MODELS,
    MODULES_FILE,
    POOLING_FILE,
    SENTENCE,
    SENTENCE_ENCODER,
    SMALL_FILES,
    TOKENIZER_FILE,
    WEIGHT_FILES,
    YAML_LOADER,
    TaskName,
)
from finetune.tasks.sequence_classification import Regression
from finetune.tokenization.tokenizer import (
    MAX_FRAGMENTATION,
    Encode,
    fragmentation,
    plain_encoder,
    plain_words,
    sample_texts,
    subwords_per_byte,
)

_PART = r"\w[\w.-]*"
_HUB_NAME = rf"(?P<repo>{_PART}(/{_PART})?)(/(?P<subfolder>{_PART}(/{_PART})*))?(@(?P<revision>[^@\s]+))?"
MIN_SAVING = 1.1  # What both tokenizers shred alike, such as chemical names, is no other language.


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
    if name in BASELINES:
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
        return None if recipe.model in BASELINES else fetch(recipe.model, pooling=kind_of(recipe) == SENTENCE)
    except UserError as error:
        raise UserError(
            f"{error}{'' if '/' in recipe.model else did_you_mean(recipe.model.lower(), BASELINES)}"
        ) from error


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
    return [path.parent for name in (METADATA_FILE, "metrics.json") for path in folder.glob(f"*/{name}")]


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

    is_quiet = has_listener()

    class LateBar(tqdm):
        """Shows nothing for a model that is in the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options |= {"disable": True} if is_quiet else {"delay": 1}  # a notebook's bar ignores a delay
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

    outage, prefix = hub_outage(repo), f"{subfolder}/" if subfolder else ""
    download: Any = partial(
        snapshot_download, repo, revision=revision, local_files_only=outage is not None, tqdm_class=LateBar
    )
    try:
        for weights in WEIGHT_FILES:
            patterns = [prefix + pattern for pattern in SMALL_FILES + weights]
            snapshot = Path(download(allow_patterns=patterns, ignore_patterns=f"{prefix}*/*"))
            if any(snapshot.glob(prefix + weights[0])):
                if pooling and (snapshot / prefix / MODULES_FILE).is_file():
                    download(revision=snapshot.name, allow_patterns=prefix + POOLING_FILE)
                return snapshot
    except Exception as error:
        raise _download_error(name, repo, revision, outage or error) from error
    raise UserError(f"{name} on the hub holds no weights for transformers. Check the name, and any subfolder in it.")


def _download_error(name: str, repo: str, revision: str | None, error: Exception) -> UserError:
    from huggingface_hub import constants, get_token
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    # The client reports some refusals as a lost connection, with the refusal as their cause.
    refusal = next((one for one in (error, error.__cause__) if isinstance(one, HfHubHTTPError)), None)
    cause = first_line(error).removeprefix("Got: ").rstrip(".")
    if refusal is not None and refusal.server_message:
        cause = f"{refusal.response.status_code}: {' '.join(refusal.server_message.split()).rstrip('.')[:300]}"
    cause = cause.replace(token, "***") if (token := get_token()) else cause
    if isinstance(refusal, GatedRepoError) or re.match(r"403: .*\bgated repo", cause):
        return UserError(
            f"{repo} is a gated model ({cause}). Ask for access at {constants.ENDPOINT}/{repo}, then run "
            "`hf auth login` with a token that may read gated repositories."
        )
    newest = f" If that revision is gone, {name.partition('@')[0]} names the newest." if revision else ""
    return UserError(
        f"{name} is not a folder here, and the hub did not give it ({cause}). Check the name and the network; "
        f"for a private model, run `hf auth login`.{newest}{nearest_model(Path(name))}"
    )


def load_model(name: str | Path, config: InferenceConfig | None = None) -> Model:
    path = Path(name).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        written: Model = resolve(YAML_LOADER)(name, config or InferenceConfig())
        return written
    folder = fetch(name).folder
    metadata = read_metadata(folder)
    if metadata is None:
        raise UserError(
            f"{name} has no head for classes, tags, or one number or probability; a head for several numbers cannot be "
            f"run. Train it first: finetune train --model {name} --train FILE"
        )
    config = config or InferenceConfig()
    saved = SavedModel.of(folder, config, load_model)
    model: Model = resolve(MODELS[metadata.kind].load)(folder, metadata, config)
    model.columns, model.saved = metadata.columns, saved
    if isinstance(metadata.task, Regression) and metadata.task.sigmoid:
        model.probability_of = metadata.task.outputs[0]
    return model


def default_encoder(examples: Sequence[Example], *, is_quiet: bool = False) -> str:
    words, english = plain_words(sample_texts(examples)), _tokenizer(ENGLISH_ENCODER)
    if english is None or (times := fragmentation(words, english)) <= MAX_FRAGMENTATION:
        return ENGLISH_ENCODER
    other = _tokenizer(MULTILINGUAL_ENCODER)
    if other and subwords_per_byte(words, english) < MIN_SAVING * subwords_per_byte(words, other):
        return ENGLISH_ENCODER
    if not is_quiet:
        log(
            f"The encoder is {MULTILINGUAL_ENCODER}, since {ENGLISH_ENCODER} would cut this text {times:.1f} times as "
            "finely as English. --model chooses another."
        )
    return MULTILINGUAL_ENCODER


def _tokenizer(hub_id: str) -> Encode | None:
    """Without the weights. None where the hub does not give it: fetching that encoder will then say why."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tokenizers import Tokenizer

    path = try_to_load_from_cache(hub_id, TOKENIZER_FILE)
    with suppress(Exception):  # the client's errors, and its HTTP library's, share no base class
        if not isinstance(path, str):
            path = hf_hub_download(hub_id, TOKENIZER_FILE, local_files_only=hub_outage(hub_id) is not None)
        return plain_encoder(Tokenizer.from_file(path))
    return None


def baselines_for(task: TaskName) -> list[str]:
    return [name for name, kind in BASELINES.items() if task in kind.tasks]


def require_supported(model: str, task: TaskName) -> None:
    if model in BASELINES and task not in BASELINES[model].tasks:
        others = f", or one of: {', '.join(names)}" if (names := baselines_for(task)) else ""
        raise UserError(f"{model} cannot do {task}. Give --model an encoder{others}.")


def resolve(name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = resolve_name(f"finetune.{name}")
    return found


def fit_model(inputs: TrainInputs) -> TrainResult:
    fit = MODELS[kind_of(inputs.recipe)].fit
    assert fit
    result: TrainResult = resolve(fit)(inputs)
    return result
