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
    """The kind of labels. By default, inferred from the data."""
    text_column: int | str | Sequence[int | str] | None
    """The column of texts or words: a name, or a number from 1. Several are joined."""
    pair_column: int | str | None
    """The column of second texts, for pairs."""
    label_column: int | str | None
    """The column of labels, tags or spans."""
    document_column: str | None
    """The column that says which document a row is from, or `file`."""
    sheet: str | None
    """The Excel sheet to read: a name or a number."""
    encoding: str | None
    """The encoding of text files."""
    header: bool | None
    """Whether a table's first row names its columns. Inferred by default."""
    labels: PathLike | Sequence[str] | None
    """The labels' names, in order from 0: a file, or a list with commas."""
    partial: bool | None
    """Each file labels only the span types that occur in it; other types may be unlabelled."""
    data_config: str | None
    """The configuration of a hub data set."""
    data_revision: str | None
    """The branch, tag or commit of a hub data set."""


class DeviceKeywords(ProgressKeyword, total=False):
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None
    """The floating-point precision. auto picks the fastest for the device."""
    device: str | None
    """Where a network runs: cpu, cuda, cuda:N or mps. By default, a GPU if one works."""
    fast_paths: bool | None
    """Use the speed optimisations that pass a self-check on this device."""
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
    """The most requests in flight at once."""
    max_requests: int | None
    """Send no more requests than this, retries included."""
    retries: int | None
    """Retries after a timeout, a rate limit or a server error."""
    request_timeout: float | None
    """Seconds to wait for an answer."""
    cache: PathLike | None
    """The folder that caches the answers. By default, ~/.cache/finetune/answers."""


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
    """A column, such as the author, whose equal values stay in one split."""
    time: str | None
    """A column of dates or times. The latest rows are test."""
    date_order: Literal["dmy", "mdy", "ymd"] | None
    """How to read 01/02/03, where the other dates do not settle it."""
    duplicates: Literal["near", "exact", "ignore"] | None
    """Which duplicates stay in one split."""
    seed: int | None
    """The seed of the random choices."""


class BaselineKeywords(DataKeywords, total=False):
    device: str | None
    """Where a network runs: cpu, cuda, cuda:N or mps. By default, a GPU if one works."""
    fast_paths: bool | None
    """Use the speed optimisations that pass a self-check on this device."""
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
    """Validation data, which picks the best model. May be repeated. By default, split off."""
    test: object
    """Data that is scored once, at the end. May be repeated."""
    sample: bool | None
    """Marks a demo recipe: a new `train` also resets its encoder and schedule."""
    out: PathLike | None
    """The run's folder. By default, runs/NAME-N."""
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
    """The dev metric that picks weights and settings. By default, the task's main one."""


class RecipeKeywords(DataKeywords, DeviceKeywords, total=False):
    train: object
    """The training data: a file, a folder, a URL or a hub data set. May be repeated."""
    dev: object
    """Validation data, which picks the best model. May be repeated. By default, split off."""
    test: object
    """Data that is scored once, at the end. May be repeated."""
    unlabelled: object
    """Unlabelled texts, for self-training or distillation. May be repeated."""
    teacher: PathLike | None
    """A model to distil: its predictions are learned, with any labels."""
    folds: int | None
    """Cross-validate in this many folds; 0 for none. By default, on where data is too small for dev."""
    sample: bool | None
    """Marks a demo recipe: a new `train` also resets its encoder and schedule."""
    model: PathLike | None
    """An encoder (hub id, folder or earlier run); auto, for roberta-base or xlm-roberta-base by language; or a
    baseline: majority, random, naive-bayes, logistic, hmm, feature-crf, fasttext, cnn, bilstm, embeddings."""
    method: Literal["auto", "finetune", "frozen", "contrastive"] | None
    """How an encoder learns classes. By default, chosen by the examples per class."""
    drop_labels: bool | None
    """Remove an earlier run's labels that the training data lacks; false keeps them. By default, an error."""
    out: PathLike | None
    """The run's folder. By default, runs/NAME-N."""
    overwrite: bool | None
    """Replace the run that is at `out`."""
    epochs: int | None
    """Passes over the training data. By default, more for less data."""
    max_steps: int | None
    """The number of updates, in place of epochs."""
    batch_size: int | None
    """Examples in an update, over all processes. By default, 8 to 32."""
    learning_rate: float | None
    """The top layer's peak learning rate. By default, set by the model."""
    lowest_rate: float | None
    """Layer-wise decay: the lowest layer's learning rate over the top one's."""
    warmup: float | None
    """The share of updates for learning rate warm-up; decay follows."""
    weight_decay: float | None
    """AdamW's weight decay, on matrices other than embeddings."""
    max_grad_norm: float | None
    """Gradients are clipped to this norm; 0 for no clipping."""
    dropout: float | None
    """Replaces every dropout rate of the network. By default, its own; for an encoder's regression, 0."""
    label_smoothing: float | None
    """The share of each target that is spread over all labels."""
    class_weights: bool | None
    """Weigh the loss so that rare and frequent classes count alike."""
    frozen_layers: int | None
    """Freeze an encoder's embeddings and this many lower layers."""
    lora: int | None
    """Train an encoder through LoRA adapters of this rank, such as 16."""
    patience: int | None
    """Stop after this many dev evaluations with no gain; 0 for never. By default, a third of them, at least 3; 0
    for a small network."""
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
    """The dev metric that picks weights and settings. By default, the task's main one."""
    positive: str | float | None
    """The label that matters most. It gets a threshold, chosen on held-out data."""
    min_precision: float | None
    """The precision that `positive` must keep on new data. By default, its F1 is maximised."""
    max_length: int | None
    """Subwords in a window; words for a small network. By default, 256 for taggers, the encoder's own for
    embeddings, and else 512."""
    crf: bool | None
    """Put a CRF on an encoder or bilstm that tags. By default, on for ner and off for pos."""
    scheme: Literal["bio", "bioes"] | None
    """The tag scheme for ner. Plain transformers reads only bio."""
    context: bool | None
    """Tag each sentence with its neighbours as context. By default, on where the data has documents."""
    nested: bool | None
    """Learn nested spans, with an encoder. By default, on where the data has them."""
    augment: bool | None
    """Swap mentions and mask words as an encoder trains. By default, on for small ner data sets."""
    label_all_subwords: bool | None
    """Copy a word's tag to its later subwords, which are otherwise ignored."""
    features: Literal["binary", "count", "tfidf"] | None
    """How n-grams are weighted. By default, count for naive-bayes and tfidf for logistic."""
    word_ngrams: int | None
    """The longest word n-gram. By default, 2."""
    character_ngrams: int | None
    """The longest character n-gram; 0 for none. By default, 5."""
    min_count: int | None
    """Keep a word or n-gram that this many training texts have. By default, 1; more for much data or many labels."""
    smoothing: float | None
    """What naive-bayes adds to every count. By default, 1."""
    regularisation: float | None
    """The L2 penalty of logistic, embeddings and feature-crf, which is 1/C. By default, chosen on dev."""
    sentence_encoder: PathLike | None
    """The frozen encoder of the model embeddings. By default, sentence-transformers/all-MiniLM-L6-v2."""
    processes: int | None
    """Processes on this machine, one for each GPU."""
    accumulation: int | None
    """Gradient accumulation: divide each batch into at least this many passes."""
    gradient_checkpointing: bool | None
    """Recompute an encoder's activations, to save memory."""
    checkpoint_seconds: float | None
    """Seconds between checkpoints."""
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
