"""The settings as keywords, for editors and type checkers. `make generate` writes this from config.py."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict

from finetune.console import Progress

PathLike = str | os.PathLike[str]


class ProgressKeyword(TypedDict, total=False):
    progress: bool | Callable[[Progress], object]
    """False for silence, or a function that gets each message and update."""


class DataKeywords(ProgressKeyword, total=False):
    task: Literal["classification", "multilabel", "regression", "ner", "pos", "joint"] | None
    """What the labels are. Inferred where the data leaves no doubt."""
    text_column: int | str | Sequence[int | str] | None
    """The column of texts or words: a name, or a number from 1. Several are joined."""
    pair_column: int | str | None
    """The column of second texts, for pairs."""
    label_column: int | str | None
    """The column of labels, tags or spans."""
    document_column: str | None
    """The column that says which document a row is from, or `file`."""
    sheet: str | None
    """The sheet of a workbook to read."""
    encoding: str | None
    """The encoding of text files."""
    header: bool | None
    """Whether a table's first row names its columns. Inferred by default."""
    labels: PathLike | Sequence[str] | None
    """The labels' names, in order from 0: a file, or a list with commas."""
    partial: bool | None
    """Each file marks only the span types that occur in it, and others may be there."""
    data_config: str | None
    """The configuration of a hub data set."""
    data_revision: str | None
    """The branch, tag or commit of a hub data set."""


class DeviceKeywords(ProgressKeyword, total=False):
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None
    """Arithmetic. auto is the fastest that the hardware does well."""
    device: str | None
    """Where a network runs: cpu, cuda, cuda:N or mps. Unset, the best that works."""
    fast_paths: bool | None
    """Use the fast paths that pass their check against the plain path."""
    disable_fast_path: (
        Literal[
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
        | Sequence[
            Literal[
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
        ]
        | None
    )
    """A fast path to leave off. May be repeated."""


class LLMKeywords(ProgressKeyword, total=False):
    endpoint: str | None
    """The address of an OpenAI-compatible server, with its /v1."""
    key_env: str | None
    """The name of the environment variable that holds the endpoint's key."""
    llm_model: str | None
    """The model to ask for, in place of the one that the prompt file names."""
    concurrency: int | None
    """Requests that are open at one time."""
    max_requests: int | None
    """Send no more requests than this, retries included."""
    retries: int | None
    """Further tries of a request that meets a passing fault."""
    request_timeout: float | None
    """Seconds to wait for an answer."""
    cache: PathLike | None
    """The folder that keeps the answers. Unset, ~/.cache/finetune/answers."""


class InferenceKeywords(DeviceKeywords, LLMKeywords, total=False):
    pass


class RunKeywords(DataKeywords, InferenceKeywords, total=False):
    pass


class SplitKeywords(DataKeywords, total=False):
    dev: float | None
    """The size of the dev split: a share below 1, or a number of rows."""
    test: float | None
    """The size of the test split: a share below 1, or a number of rows."""
    group: str | None
    """A column, such as the author, whose equal values stay on one side."""
    time: str | None
    """A column of dates or times. The latest rows are test."""
    date_order: Literal["dmy", "mdy", "ymd"] | None
    """How to read 01/02/03, where the other dates do not settle it."""
    duplicates: Literal["near", "exact", "ignore"] | None
    """Which duplicates stay on one side."""
    seed: int | None
    """The seed of the random choices."""


class BaselineKeywords(DataKeywords, total=False):
    device: str | None
    """Where a network runs: cpu, cuda, cuda:N or mps. Unset, the best that works."""
    fast_paths: bool | None
    """Use the fast paths that pass their check against the plain path."""
    disable_fast_path: (
        Literal[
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
        | Sequence[
            Literal[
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
        ]
        | None
    )
    """A fast path to leave off. May be repeated."""
    train: object
    """The training data: a file, a folder, a URL or a hub data set. May be repeated."""
    dev: object
    """Data that picks the weights or the penalty. May be repeated. Unset, it is split off."""
    test: object
    """Data that is scored once, at the end. May be repeated."""
    sample: bool | None
    """The data is a demonstration: a new `train` also drops the encoder and schedule."""
    out: PathLike | None
    """The run's folder. Unset, runs/NAME-N."""
    overwrite: bool | None
    """Replace the run that is at `out`."""
    seed: int | None
    """Decides the dev split, the new weights, the order and dropout."""
    select_by: (
        Literal[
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
        | None
    )
    """The dev score that picks weights and settings. Unset, the task's main one."""


class RecipeKeywords(DataKeywords, DeviceKeywords, total=False):
    train: object
    """The training data: a file, a folder, a URL or a hub data set. May be repeated."""
    dev: object
    """Data that picks the weights or the penalty. May be repeated. Unset, it is split off."""
    test: object
    """Data that is scored once, at the end. May be repeated."""
    unlabelled: object
    """Texts without labels, for few labels or a teacher. May be repeated."""
    teacher: PathLike | None
    """A model whose answers are learned, beside any labels."""
    folds: int | None
    """Cross-validate in this many folds; 0 for none. Unset, where little data has no other score."""
    sample: bool | None
    """The data is a demonstration: a new `train` also drops the encoder and schedule."""
    model: PathLike | None
    """An encoder (hub id, folder or earlier run); auto, for roberta-base or xlm-roberta-base by the text; or one
    of: majority, random, naive-bayes, logistic, hmm, feature-crf, fasttext, cnn, bilstm, embeddings."""
    method: Literal["auto", "finetune", "frozen", "contrastive"] | None
    """How an encoder learns classes. Unset or auto, by how many examples each has."""
    drop_labels: bool | None
    """Remove an earlier run's labels that the training data lacks; false keeps them. Unset, such data is refused."""
    out: PathLike | None
    """The run's folder. Unset, runs/NAME-N."""
    overwrite: bool | None
    """Replace the run that is at `out`."""
    epochs: int | None
    """Passes over the training data. Unset, more for less data."""
    max_steps: int | None
    """The number of updates, in place of epochs."""
    batch_size: int | None
    """Examples in an update, over all processes. Unset, by the data."""
    learning_rate: float | None
    """The top layer's peak rate. Unset, by the model and its size."""
    lowest_rate: float | None
    """An encoder's lowest rate over its top one; those between fall evenly."""
    warmup: float | None
    """The share of updates over which the rate rises; it then falls."""
    weight_decay: float | None
    """AdamW's decay, on matrices other than embeddings."""
    max_grad_norm: float | None
    """Gradients are clipped to this norm; 0 for no clipping."""
    dropout: float | None
    """Replaces every dropout rate of the network. Unset, its own; for an encoder's regression, 0."""
    label_smoothing: float | None
    """The share of a class's or tag's target that goes to all."""
    class_weights: bool | None
    """Weigh the loss so that rare and frequent classes count alike."""
    frozen_layers: int | None
    """Leave an encoder's embeddings and this many lower layers as they are."""
    lora: int | None
    """Train an encoder through LoRA adapters of this rank, such as 16."""
    patience: int | None
    """Stop after this many dev scores with no gain; 0 for never. Unset, a third of them, at least 3; 0 for a
    small network."""
    seed: int | None
    """Decides the dev split, the new weights, the order and dropout."""
    seeds: int | None
    """Train this many runs, from `seed` upward, for a score's mean and spread."""
    select_by: (
        Literal[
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
        | None
    )
    """The dev score that picks weights and settings. Unset, the task's main one."""
    positive: str | float | None
    """The label that matters most. It gets a threshold, chosen on held-out answers."""
    min_precision: float | None
    """The precision that `positive` must keep on new data. Unset, its F1 is maximised."""
    max_length: int | None
    """Subwords in a window; words for a small network. Unset, 256 for taggers, the encoder's own for embeddings,
    and else 512."""
    crf: bool | None
    """Put a CRF on an encoder or bilstm that tags. Unset, on for ner and off for pos."""
    scheme: Literal["bio", "bioes"] | None
    """The tags that ner trains on. Plain transformers reads only bio."""
    context: bool | None
    """An encoder that tags reads a sentence with its neighbours. Unset, on where the data has documents."""
    nested: bool | None
    """An encoder learns spans inside spans. Unset, on where the data has them."""
    augment: bool | None
    """Swap mentions and mask words as an encoder trains. Unset, on for little ner data."""
    label_all_subwords: bool | None
    """Copy a word's tag to its later subwords, which are otherwise ignored."""
    features: Literal["binary", "count", "tfidf"] | None
    """What a word or n-gram weighs. Unset, count for naive-bayes and tfidf for logistic."""
    word_ngrams: int | None
    """The most words in a feature. Unset, 2."""
    character_ngrams: int | None
    """The most characters in a feature from inside a word; 0 for none. Unset, 5."""
    min_count: int | None
    """Keep a word or n-gram that this many training texts have. Unset, 1, or more for much data or many labels."""
    smoothing: float | None
    """What naive-bayes adds to every count. Unset, 1."""
    regularisation: float | None
    """The L2 penalty of logistic, embeddings and feature-crf, which is 1/C. Unset, chosen on dev."""
    sentence_encoder: PathLike | None
    """The frozen encoder of the model embeddings. Unset, sentence-transformers/all-MiniLM-L6-v2."""
    processes: int | None
    """Processes on this machine, one for each GPU."""
    accumulation: int | None
    """Divide each update into at least this many passes."""
    gradient_checkpointing: bool | None
    """Recompute an encoder's activations, to save memory."""
    checkpoint_seconds: float | None
    """The time between checkpoints."""
    trackers: str | Sequence[str] | None
    """An Accelerate tracker to log to, such as tensorboard. May be repeated."""
    push_to: str | None
    """A hub repository that gets the finished model."""
    public: bool | None
    """Let `push_to` create or change a public repository."""


class ExportKeywords(DataKeywords, DeviceKeywords, total=False):
    pass


class PromptKeywords(DataKeywords, LLMKeywords, total=False):
    pass


class DistilKeywords(RecipeKeywords, LLMKeywords, total=False):
    pass
