"""The table of the kinds of model. A kind's module is imported only when it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from finetune.errors import UserError
from finetune.reading import TaskName

TEXTS: tuple[TaskName, ...] = ("classification", "multilabel", "regression")
TAGS: tuple[TaskName, ...] = ("ner", "pos")
ENCODER, EXPORTED = "encoder", "onnx"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS_FILE, VOCABULARY_FILE, TOKENIZER_FILE = "model.safetensors", "vocabulary.json", "tokenizer.json"
CRF_FILE = "crf.safetensors"  # beside the weights, where extra keys would make plain transformers warn
_BAG = ("features", "word_ngrams", "character_ngrams", "min_count")
_HARDWARE = ("precision", "device", "fast_paths", "disable_fast_path")
_NEURAL = "models.neural.storage:load", "training.trainer:fit"


class Kind(NamedTuple):
    about: str  # for a model's card
    load: str  # a function (folder, Facts, Running) -> Model, under finetune
    fit: str | None = None  # a function (Job) -> Outcome, which saves the model
    tasks: tuple[TaskName, ...] = (*TEXTS, *TAGS)
    settings: tuple[str, ...] | None = None  # those of its own; None for those of the neural training loop
    vocabulary: str | None = None  # its file that holds words of the training text

    @property
    def is_classical(self) -> bool:
        return self.settings is not None and "device" not in self.settings


# By the name that `--model` takes, from the cheapest up.
SIMPLER = {
    "majority": Kind(
        "The most frequent answer",
        "baselines.dummy:load_majority",
        "baselines.dummy:fit_majority",
        settings=(),
        vocabulary=VOCABULARY_FILE,  # as a tagger
    ),
    "random": Kind("A random answer", "baselines.dummy:load_random", "baselines.dummy:fit_random", settings=()),
    "naive-bayes": Kind(
        "Multinomial naive Bayes on words and n-grams",
        "baselines.bag_of_words:load",
        "models.classical.bayes:fit",
        ("classification", "multilabel"),
        (*_BAG, "smoothing"),
        VOCABULARY_FILE,
    ),
    "logistic": Kind(
        "A linear model on words and n-grams",
        "baselines.bag_of_words:load",
        "models.classical.logistic:fit",
        TEXTS,
        (*_BAG, "regularisation", "class_weights"),
        VOCABULARY_FILE,
    ),
    "hmm": Kind(
        "A hidden Markov model",
        "models.classical.hmm:load",
        "models.classical.hmm:fit",
        TAGS,
        ("scheme",),
        VOCABULARY_FILE,
    ),
    "feature-crf": Kind(
        "A CRF on features of words",
        "baselines.taggers:load",
        "baselines.taggers:fit",
        TAGS,
        ("regularisation", "scheme"),
        VOCABULARY_FILE,
    ),
    "fasttext": Kind("An average of word and n-gram embeddings", *_NEURAL, TEXTS, vocabulary=TOKENIZER_FILE),
    "cnn": Kind("A convolutional network", *_NEURAL, TEXTS, vocabulary=TOKENIZER_FILE),
    "bilstm": Kind("A bidirectional LSTM", *_NEURAL, vocabulary=TOKENIZER_FILE),
    "embeddings": Kind(
        "A linear model on the vectors of a frozen sentence encoder",
        "baselines.sentence_embeddings:load",
        "baselines.sentence_embeddings:fit",
        TEXTS,
        ("sentence_encoder", "regularisation", "class_weights", "max_length", *_HARDWARE),
    ),
}
KINDS = SIMPLER | {ENCODER: Kind("An encoder", *_NEURAL), EXPORTED: Kind("An ONNX export", "onnx.runtime:load")}


def kind_of(model: str) -> str:
    """The kind that the setting `model` asks for."""
    return model if model in SIMPLER else ENCODER


def fitting(task: TaskName) -> list[str]:
    return [name for name, kind in SIMPLER.items() if task in kind.tasks]


def require_fitting(model: str, task: TaskName) -> None:
    if task not in KINDS[kind_of(model)].tasks:
        raise UserError(f"{model} cannot do {task}. Give --model an encoder, or one of: {', '.join(fitting(task))}.")


def function(name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = resolve_name(f"finetune.{name}")
    return found
