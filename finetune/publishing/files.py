"""Which files make a model, and what of them may leave the machine."""

import importlib.util
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from finetune.console import log
from finetune.display import Tabular
from finetune.errors import UserError
from finetune.models.loading import load_model, model_folder, nearest_model
from finetune.models.metadata import HEAD_FILE, METADATA_FILE, require_foreign, training_vocabulary
from finetune.publishing.model_card import with_repository
from finetune.registry import (
    CRF_FILE,
    ENCODER,
    EXPORTED,
    EXTRA_HEADS_FILE,
    MODELS,
    MODULES_FILE,
    SENTENCE,
    SENTENCE_FILES,
    TOKENIZER_FILE,
    VOCABULARY_FILE,
)

_CONFIGS = ("config.json", "tokenizer_config.json")
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_TOKENIZER_EXTRAS = (
    "added_tokens.json",
    "special_tokens_map.json",
    "merges.txt",
    "bpe.codes",
    "dict.txt",
    "entity_vocab.json",
    "word_shape.json",
    "word_pronunciation.json",
)
_BESIDE_WEIGHTS = (*_CONFIGS, *_VOCABULARIES, *_TOKENIZER_EXTRAS, METADATA_FILE, CRF_FILE, EXTRA_HEADS_FILE)
_ONNX_FILE, _ONNX_DATA = "model.onnx", "model.onnx.data"  # the second holds weights past 2 GB
_SHARD_INDEX = "model.safetensors.index.json"
_ANY_WEIGHTS = (
    r"(model|pytorch_model|tf_model|flax_model|adapter_model)(-\d+-of-\d+)?"
    r"\.(safetensors|bin|h5|msgpack)(\.index\.json)?"
)


@dataclass(frozen=True)
class Upload(Tabular):
    """The files of one push by name: a path when sent as it is, or else the bytes to send."""

    files: dict[str, Path | bytes]
    left_out: list[str]  # the rest of the model's folder
    vocabulary: str | None = None  # the file that holds words of the training text
    url: str | None = None  # of the repository, once they are sent

    def _records(self) -> list[Mapping[str, Any]]:
        return [{"file": name, "bytes": self.size(name)} for name in self.files]

    def size(self, name: str) -> int:
        content = self.files[name]
        return len(content) if isinstance(content, bytes) else content.stat().st_size

    def stale(self, remote: Collection[str]) -> list[str]:
        """The repository's files that belong to an earlier model, and that this one does not replace."""
        names = {*_BESIDE_WEIGHTS, "adapter_config.json", "training_args.bin"}
        if METADATA_FILE in remote:
            names |= {
                "README.md",
                VOCABULARY_FILE,
                HEAD_FILE,
                *SENTENCE_FILES,
            }  # the card holds the earlier model's scores
            if not any(re.fullmatch(_ANY_WEIGHTS, name) for name in remote):
                names.add(_ONNX_FILE)  # the earlier model itself, and no export that lies beside it
        if _ONNX_FILE in names or _ONNX_FILE in self.files:
            names.add(_ONNX_DATA)
        earlier = {name for name in remote if name in names or re.fullmatch(_ANY_WEIGHTS, name)}
        return sorted(earlier - self.files.keys())


def is_saved_by_training(name: str) -> bool:
    """Whether some kind of model is saved with a file of this name. Any other in a run's model/ is the user's."""
    names = (
        *_BESIDE_WEIGHTS,
        VOCABULARY_FILE,
        HEAD_FILE,
        *SENTENCE_FILES,
        _SHARD_INDEX,
        "README.md",
        "chat_template.jinja",
    )
    return name in names or bool(re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", name))


def gather_upload(model: Path, repo: str) -> Upload:
    if not model.is_dir():
        raise UserError(f"{model} is not a folder. Give a run's folder, or a model's.{nearest_model(model)}")
    folder = model_folder(model)
    names = _own_files(folder)
    for name in names:
        _require_whole(folder / name)
    if _ONNX_FILE in names:
        _require_whole_graph(folder)
    files = {name: _shareable_config(folder / name) if name in _CONFIGS else folder / name for name in names}
    if (folder / "README.md").is_file():
        files["README.md"] = _shareable_card(folder / "README.md", repo)
    left_out = sorted(
        path.name for path in folder.iterdir() if path.name not in {Path(name).parts[0] for name in files}
    )
    return Upload(dict(sorted(files.items())), left_out, _vocabulary(folder))


def _vocabulary(folder: Path) -> str | None:
    saved = _read_json(folder / METADATA_FILE) if (folder / METADATA_FILE).is_file() else {}
    return training_vocabulary(saved.get("kind", ENCODER), saved.get("task"))


def _model_kind(folder: Path) -> str:
    if not (folder / METADATA_FILE).is_file():
        require_foreign(folder, _read_json(folder / "config.json"))
        return ENCODER
    name: str = _read_json(folder / METADATA_FILE).get("kind", ENCODER)
    if name not in MODELS:
        raise UserError(f"{folder} holds a kind of model that this finetune does not know, {name}. Upgrade.")
    return name


def _own_files(folder: Path) -> list[str]:
    kind = _model_kind(folder)
    if MODELS[kind].is_classical:
        vocabulary = _vocabulary(folder)
        return [*_weights(folder), "config.json", METADATA_FILE, *(_required(folder, vocabulary) if vocabulary else [])]
    names = [name for name in _BESIDE_WEIGHTS if (folder / name).is_file()]
    names += _required(folder, _ONNX_FILE) if kind == EXPORTED else _weights(folder)
    names += [_ONNX_DATA] if _ONNX_FILE in names and (folder / _ONNX_DATA).is_file() else []
    names += _required(folder, HEAD_FILE) if kind in ("embeddings", SENTENCE) else []
    names += [name for file in SENTENCE_FILES for name in _required(folder, file)] if kind == SENTENCE else []
    if not set(names) & set(_VOCABULARIES):
        raise UserError(f"{folder} has no tokenizer. Add it with `tokenizer.save_pretrained`, then push again.")
    if (folder / METADATA_FILE).is_file():
        is_small = MODELS[kind].vocabulary == TOKENIZER_FILE  # such a network keeps its CRF among its weights
        _required(folder, TOKENIZER_FILE if is_small or kind == EXPORTED else "tokenizer_config.json")
        saved = _read_json(folder / METADATA_FILE)
        if saved.get("crf") and not is_small:
            _required(folder, CRF_FILE)
        if kind == ENCODER and {"inner_layers", "intents"} & saved.get("details", {}).keys():
            _required(folder, EXTRA_HEADS_FILE)
    return names


def _require_whole(path: Path) -> None:
    if path.name == MODULES_FILE:  # which holds a list
        if not path.read_bytes().rstrip().endswith(b"]"):
            raise UserError(f"{path} is cut short. Copy it again, then push again.")
    elif path.suffix == ".json":
        _read_json(path)
    elif path.suffix == ".safetensors":
        try:
            safe_open(path, "numpy")  # holds the header against the file's length, and reads no tensor
        except SafetensorError as error:
            raise UserError(f"{path} is cut short or damaged ({error}). Copy it again, then push again.") from None
    elif not path.stat().st_size:
        raise UserError(f"{path} is empty. Copy it again, then push again.")


def _require_whole_graph(folder: Path) -> None:
    if importlib.util.find_spec("onnxruntime"):
        load_model(folder)
    else:
        log(f"{_ONNX_FILE} is not checked, since ONNX Runtime is not installed.")


def _required(folder: Path, name: str) -> list[str]:
    if not (folder / name).is_file():
        raise UserError(f"{folder} has no {name}. Copy the model again, then push again.")
    return [name]


def _weights(folder: Path) -> list[str]:
    """The files that transformers would load."""
    if (folder / "model.safetensors").is_file():
        return ["model.safetensors"]
    if not (folder / _SHARD_INDEX).is_file():
        raise UserError(
            f"{folder} has no model.safetensors, and weights in other formats are never sent. "
            "Save the model with `model.save_pretrained`, then push again."
        )
    shards = set(_read_json(folder / _SHARD_INDEX).get("weight_map", {}).values())
    if not shards or not shards <= {path.name for path in folder.glob("*.safetensors")}:
        raise UserError(f"{folder} lacks shards that {_SHARD_INDEX} should list. Save the model again.")
    return [_SHARD_INDEX, *shards]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object ({error}). Save the model again.") from None


def _shareable_config(path: Path) -> Path | bytes:
    config = _read_json(path)
    shareable = _without_local_metadata(config)
    return path if shareable == config else json.dumps(shareable, indent=2).encode() + b"\n"


def _without_local_metadata(config: dict[str, Any]) -> dict[str, Any]:
    """Drop what transformers records of where a model was loaded from, and with which access token."""
    kept = {}
    for key, value in config.items():
        # A label such as /person/artist only looks like a path.
        if re.search(r"label|(?<!auth)_token", key):
            kept[key] = value
        elif isinstance(value, dict):
            kept[key] = _without_local_metadata(value)
        elif not _is_local(key, value):
            kept[key] = value
    return kept


def _is_local(key: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(_is_local("", item) for item in value)
    return isinstance(value, str) and bool(
        re.search(r"(^|_)(path|file|dir|folder|token)$", key) or re.match(r"(~|\.{1,2}|[A-Za-z]:)?[/\\].", value)
    )


def _shareable_card(path: Path, repo: str) -> bytes:
    """The card is the user's to edit, so a leak in it is refused and not rewritten."""
    try:
        card = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8. Save it as UTF-8, then push again.") from None
    places = "|".join(re.escape(str(place)) for place in (path.parent.resolve(), Path.home()) if place.name)
    leaks = {"an access token": r"\bhf_[A-Za-z0-9]{30,}", "a local path": rf"""(?<![^\s"'`(\[=])({places})(?![\w-])"""}
    for what, pattern in leaks.items():
        if leak := re.search(pattern, card):
            line = card.count("\n", 0, leak.start()) + 1
            raise UserError(f"{path}, line {line} holds {what}. Remove it, then push again.")
    return with_repository(card, repo).encode()
