"""Typed settings, of which one declaration gives the recipe key, the flag, the keyword and the help."""

import dataclasses
import difflib
import math
import os
import re
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from finetune.errors import UserError
from finetune.registry import BASELINES, TaskName

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Metric = Literal[
    "accuracy",
    "precision",
    "recall",
    "f1",
    "macro_f1",
    "exact_match",
    "roc_auc",
    "average_precision",
    "pearson",
    "spearman",
    "rmse",
]
DateOrder = Literal["dmy", "mdy", "ymd"]
FastPath = Literal[
    "packing",
    "bf16_weights",
    "fused_adamw",
    "strip_dropout",
    "onednn",
    "flash_attention",
    "triton_crf",
    "triton_viterbi",
    "compile",
    "cuda_graphs",
]
AUTO = "auto"  # the model that is chosen by the text, from these two
ENGLISH_ENCODER, MULTILINGUAL_ENCODER = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
SOURCE_SETTINGS = (*SPLITS, "unlabelled")  # those that name data
PROVENANCE = "provenance"  # the key under which a run's recipe.yaml records what is not a setting
REVISION = "model revision"  # its key in a run's identity: a commit on the hub, or the SHA-256 of local weights
SCHEDULE = ("epochs", "batch_size", "learning_rate")


class Sources(list[str]):
    """Several files, folders, addresses or hub ids, which are read as one split."""


def as_sources(data: object) -> object:
    """A list of paths as `Sources`. Any other data, such as a list of texts, comes back as it is."""
    if not isinstance(data, list | tuple) or not data or not (isinstance(data, Sources) or all(map(_is_path, data))):
        return data
    return os.fspath(data[0]) if len(data) == 1 else Sources(map(os.fspath, data))


def named_sources(data: object) -> list[str]:
    """The paths, addresses or hub ids that a split was given as. Data from Python has none."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(map(str, items)) if all(isinstance(item, str | os.PathLike) for item in items) else []


def _is_path(name: object) -> bool:
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    return bool(re.fullmatch(r"\S*[./]\w\S*", name[:999])) or Path(name).exists()


def setting(default: Any, about: str, *, min: float | None = None, max: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"about": about, "min": min, "max": max})


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or the one that it abbreviates, as lr does; or nothing."""
    bare = {name.lstrip("-"): name for name in known}  # any two flags are alike in their dashes
    short = [name for name in bare if "".join(part[:1] for part in re.split("[-_]", name)) == word.lstrip("-")]
    matches = short or difflib.get_close_matches(word.lstrip("-"), bare, n=1)
    return f" Did you mean {bare[matches[0]]}?" if matches else ""


def allowed_types(field: dataclasses.Field[Any]) -> tuple[Any, ...]:
    """The types that a setting's annotation allows, None aside."""
    allowed = typing.get_args(field.type) if typing.get_origin(field.type) is typing.Union else [field.type]
    return tuple(annotation for annotation in allowed if annotation is not type(None))


@dataclass(frozen=True, kw_only=True)
class Settings:
    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check and convert values from YAML, flags or keywords. None leaves a setting at its default."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in values:
            if name not in fields:
                raise UserError(f"There is no setting named {name}.{did_you_mean(str(name), fields)}")
        return cls(**{name: _convert(fields[name], value) for name, value in values.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class DataConfig(Settings):
    task: TaskName | None = setting(None, "The kind of labels. By default, inferred from the data.")
    text_column: int | str | tuple[int | str, ...] | None = setting(
        None, "The column of texts or words: a name, or a number from 1. Several are joined.", min=1
    )
    pair_column: int | str | None = setting(None, "The column of second texts, for pairs.", min=1)
    label_column: int | str | None = setting(None, "The column of labels, tags or spans.", min=1)
    document_column: str | None = setting(None, "The column that says which document a row is from, or `file`.")
    sheet: str | None = setting(None, "The Excel sheet to read: a name or a number.")
    encoding: str = setting("utf-8", "The encoding of text files.")
    header: bool | None = setting(None, "Whether a table's first row names its columns. Inferred by default.")
    labels: tuple[str, ...] = setting((), "The labels' names, in order from 0: a file, or a list with commas.")
    partial: bool | None = setting(
        None, "Each file labels only the span types that occur in it; other types may be unlabelled."
    )
    data_config: str | None = setting(None, "The configuration of a hub data set.")
    data_revision: str | None = setting(None, "The branch, tag or commit of a hub data set.")

    @property
    def names_a_column(self) -> bool:
        return (self.text_column, self.pair_column, self.label_column) != (None, None, None)


# What `baselines` takes from a recipe, whose other settings were chosen for its own model; and what it can be given.
SHARED_SETTINGS = (*SPLITS, "sample", "seed", "select_by", *(field.name for field in dataclasses.fields(DataConfig)))
BASELINE_SETTINGS = (*SHARED_SETTINGS, "out", "overwrite", "device", "fast_paths", "disable_fast_path")


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Settings):
    """The settings of every command that runs a model."""

    precision: Precision = setting("auto", "The floating-point precision. auto picks the fastest for the device.")
    device: str | None = setting(
        None, "Where a network runs: cpu, cuda, cuda:N or mps. By default, a GPU if one works."
    )
    fast_paths: bool = setting(True, "Use the speed optimisations that pass a self-check on this device.")
    disable_fast_path: tuple[FastPath, ...] = setting((), "A fast path to leave off. May be repeated.")


@dataclass(frozen=True, kw_only=True)
class Recipe(DeviceConfig, DataConfig):
    train: object = setting(None, "The training data: a file, a folder, a URL or a hub data set. May be repeated.")
    dev: object = setting(None, "Validation data, which picks the best model. May be repeated. By default, split off.")
    test: object = setting(None, "Data that is scored once, at the end. May be repeated.")
    unlabelled: object = setting(None, "Unlabelled texts, for self-training or distillation. May be repeated.")
    teacher: str | None = setting(None, "A model to distil: its predictions are learned, with any labels.")
    folds: int | None = setting(
        None, "Cross-validate in this many folds; 0 for none. By default, on where data is too small for dev.", min=0
    )
    sample: bool = setting(False, "Marks a demo recipe: a new `train` also resets its encoder and schedule.")
    model: str = setting(
        AUTO,
        "An encoder (hub id, folder or earlier run); auto, for roberta-base or xlm-roberta-base by language; "
        f"or a baseline: {', '.join(BASELINES)}.",
    )
    method: Literal["auto", "finetune", "frozen", "contrastive"] | None = setting(
        None, "How an encoder learns classes. By default, chosen by the examples per class."
    )
    drop_labels: bool | None = setting(
        None,
        "Remove an earlier run's labels that the training data lacks; false keeps them. By default, an error.",
    )
    out: str | None = setting(None, "The run's folder. By default, runs/NAME-N.")
    overwrite: bool = setting(False, "Replace the run that is at `out`.")

    epochs: int | None = setting(None, "Passes over the training data. By default, more for less data.", min=1)
    max_steps: int | None = setting(None, "The number of updates, in place of epochs.", min=1)
    batch_size: int | None = setting(None, "Examples in an update, over all processes. By default, 8 to 32.", min=1)
    learning_rate: float | None = setting(
        None, "The top layer's peak learning rate. By default, set by the model.", min=0
    )
    lowest_rate: float = setting(0.25, "Layer-wise decay: the lowest layer's learning rate over the top one's.", min=0)
    warmup: float = setting(0.1, "The share of updates for learning rate warm-up; decay follows.", min=0, max=1)
    weight_decay: float = setting(0.01, "AdamW's weight decay, on matrices other than embeddings.", min=0)
    max_grad_norm: float = setting(1.0, "Gradients are clipped to this norm; 0 for no clipping.", min=0)
    dropout: float | None = setting(
        None,
        "Replaces every dropout rate of the network. By default, its own; for an encoder's regression, 0.",
        min=0,
        max=0.9,
    )
    label_smoothing: float = setting(0.1, "The share of each target that is spread over all labels.", min=0, max=0.9)
    class_weights: bool = setting(False, "Weigh the loss so that rare and frequent classes count alike.")
    frozen_layers: int = setting(0, "Freeze an encoder's embeddings and this many lower layers.", min=0)
    lora: int | None = setting(None, "Train an encoder through LoRA adapters of this rank, such as 16.", min=1)
    patience: int | None = setting(
        None,
        "Stop after this many dev evaluations with no gain; 0 for never. "
        "By default, a third of them, at least 3; 0 for a small network.",
        min=0,
    )
    seed: int = setting(0, "Decides the dev split, the new weights, the order and dropout.", min=0, max=2**32 - 1)
    seeds: int = setting(1, "Train this many runs, from `seed` upward, for a score's mean and spread.", min=1)

    select_by: Metric | None = setting(
        None, "The dev metric that picks weights and settings. By default, the task's main one."
    )
    positive: str | None = setting(None, "The label that matters most. It gets a threshold, chosen on held-out data.")
    min_precision: float | None = setting(
        None, "The precision that `positive` must keep on new data. By default, its F1 is maximised.", min=0, max=1
    )

    max_length: int | None = setting(
        None,
        "Subwords in a window; words for a small network. "
        "By default, 256 for taggers, the encoder's own for embeddings, and else 512.",
        min=8,
    )
    crf: bool | None = setting(
        None, "Put a CRF on an encoder or bilstm that tags. By default, on for ner and off for pos."
    )
    scheme: Literal["bio", "bioes"] = setting("bio", "The tag scheme for ner. Plain transformers reads only bio.")
    context: bool | None = setting(
        None, "Tag each sentence with its neighbours as context. By default, on where the data has documents."
    )
    nested: bool | None = setting(None, "Learn nested spans, with an encoder. By default, on where the data has them.")
    augment: bool | None = setting(
        None, "Swap mentions and mask words as an encoder trains. By default, on for small ner data sets."
    )
    label_all_subwords: bool = setting(False, "Copy a word's tag to its later subwords, which are otherwise ignored.")

    features: Literal["binary", "count", "tfidf"] | None = setting(
        None, "How n-grams are weighted. By default, count for naive-bayes and tfidf for logistic."
    )
    word_ngrams: int | None = setting(None, "The longest word n-gram. By default, 2.", min=1, max=5)
    character_ngrams: int | None = setting(
        None, "The longest character n-gram; 0 for none. By default, 5.", min=0, max=8
    )
    min_count: int | None = setting(
        None,
        "Keep a word or n-gram that this many training texts have. By default, 1; more for much data or many labels.",
        min=1,
    )
    smoothing: float | None = setting(None, "What naive-bayes adds to every count. By default, 1.", min=1e-10)
    regularisation: float | None = setting(
        None,
        "The L2 penalty of logistic, embeddings and feature-crf, which is 1/C. By default, chosen on dev.",
        min=1e-10,
    )
    sentence_encoder: str | None = setting(
        None, "The frozen encoder of the model embeddings. By default, sentence-transformers/all-MiniLM-L6-v2."
    )

    processes: int = setting(1, "Processes on this machine, one for each GPU.", min=1)
    accumulation: int = setting(1, "Gradient accumulation: divide each batch into at least this many passes.", min=1)
    gradient_checkpointing: bool = setting(False, "Recompute an encoder's activations, to save memory.")
    checkpoint_seconds: float = setting(120.0, "Seconds between checkpoints.", min=0)
    trackers: tuple[str, ...] = setting((), "An Accelerate tracker to log to, such as tensorboard. May be repeated.")
    push_to: str | None = setting(None, "A hub repository that gets the finished model.")
    public: bool = setting(False, "Let `push_to` create or change a public repository.")


@dataclass(frozen=True, kw_only=True)
class LLMConfig(Settings):
    """What only the caller may decide for a prompt file: where the text goes, and what that may cost."""

    endpoint: str | None = setting(None, "The address of an OpenAI-compatible server, with its /v1.")
    key_env: str | None = setting(None, "The name of the environment variable that holds the endpoint's key.")
    llm_model: str | None = setting(None, "The model to ask for, in place of the one that the prompt file names.")
    concurrency: int = setting(4, "The most requests in flight at once.", min=1, max=256)
    max_requests: int = setting(10_000, "Send no more requests than this, retries included.", min=0)
    retries: int = setting(5, "Retries after a timeout, a rate limit or a server error.", min=0, max=100)
    request_timeout: float = setting(300.0, "Seconds to wait for an answer.", min=0.1, max=86_400)
    cache: str | None = setting(None, "The folder that caches the answers. By default, ~/.cache/finetune/answers.")


@dataclass(frozen=True, kw_only=True)
class InferenceConfig(LLMConfig, DeviceConfig):
    @classmethod
    def after(cls, recipe: DeviceConfig, failed: Iterable[FastPath] = ()) -> Self:
        """For the model that a recipe has trained: the same device and fast paths, and the precision that it saved."""
        disabled = (*recipe.disable_fast_path, *failed)
        return cls(device=recipe.device, fast_paths=recipe.fast_paths, disable_fast_path=disabled)


@dataclass(frozen=True, kw_only=True)
class SplitConfig(Settings):
    dev: float = setting(0.1, "The size of the dev split: a share below 1, or a number of rows.", min=0)
    test: float = setting(0.1, "The size of the test split: a share below 1, or a number of rows.", min=0)
    group: str | None = setting(None, "A column, such as the author, whose equal values stay in one split.")
    time: str | None = setting(None, "A column of dates or times. The latest rows are test.")
    date_order: DateOrder | None = setting(None, "How to read 01/02/03, where the other dates do not settle it.")
    duplicates: Literal["near", "exact", "ignore"] = setting("near", "Which duplicates stay in one split.")
    seed: int = setting(0, "The seed of the random choices.", min=0)

    def __post_init__(self) -> None:
        if self.group and self.time:
            raise UserError("A split is by --group or by --time. Give one of them.")
        if not self.dev and not self.test:
            raise UserError("With --dev 0 and --test 0 there is nothing to split off. Give one of them a size.")
        if any(size > 1 and size % 1 for size in (self.dev, self.test)):
            raise UserError("--dev and --test take a share below 1, such as 0.125, or a whole number of rows.")

    def shares(self, rows: int) -> list[float]:
        """Of train, dev and test. Each makes a whole number of rows."""
        dev, test = (size if size >= 1 or not size else max(1, round(size * rows)) for size in (self.dev, self.test))
        if dev + test >= rows:
            raise UserError(
                f"Of {rows:,} rows, {dev:,.0f} for dev and {test:,.0f} for test leave none to train on."
                " Give a smaller --dev and --test, or more rows."
            )
        return [(rows - dev - test) / rows, dev / rows, test / rows]


def _convert(field: dataclasses.Field[Any], value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if field.type is object:
        return as_sources(value)
    if field.name == "positive":  # a label may be a number or a boolean
        return str(value)
    if field.name == "text_column" and isinstance(value, list | tuple):
        columns = tuple(dict.fromkeys(_convert(field, str(column)) for column in value))
        return columns if len(columns) > 1 else next(iter(columns), None)
    for annotation in allowed_types(field):
        with suppress(ValueError, TypeError):
            return _within_bounds(field, _as_type(annotation, value))
    expected = " or ".join(map(_describe_type, allowed_types(field)))
    raise UserError(f"The setting {field.name} takes {expected}, not {value!r}.")


def _as_type(annotation: Any, value: Any) -> Any:
    if annotation in (bool, str) and isinstance(value, annotation):
        return value
    if typing.get_origin(annotation) is Literal and str(value).lower() in typing.get_args(annotation):
        return str(value).lower()
    if typing.get_origin(annotation) is tuple:
        items = [value] if isinstance(value, str) else value
        return tuple(_as_type(typing.get_args(annotation)[0], str(item)) for item in items)
    # YAML reads 2e-5 as text, so numbers go through their spelling.
    if annotation in (int, float) and math.isfinite(number := annotation(str(value))):
        return number
    raise ValueError


def _within_bounds(field: dataclasses.Field[Any], value: Any) -> Any:
    low, high = field.metadata["min"], field.metadata["max"]
    if isinstance(value, int | float):
        if low is not None and value < low:
            raise UserError(f"The setting {field.name} must be at least {low}, not {value}.")
        if high is not None and value > high:
            raise UserError(f"The setting {field.name} must be at most {high}, not {value}.")
    return value


def _describe_type(annotation: Any) -> str:
    if typing.get_origin(annotation) is Literal:
        return "one of " + ", ".join(typing.get_args(annotation))
    if typing.get_origin(annotation) is tuple and typing.get_origin(typing.get_args(annotation)[0]) is Literal:
        return _describe_type(typing.get_args(annotation)[0])
    return {bool: "true or false", int: "a whole number", float: "a number", str: "text"}.get(annotation, "a list")
