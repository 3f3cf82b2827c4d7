"""The table of the kinds of model. A kind's module is imported only when it is used."""

from typing import Literal, NamedTuple

TaskName = Literal["classification", "multilabel", "regression", "ner", "pos"]

TEXTS: tuple[TaskName, ...] = ("classification", "multilabel", "regression")
TAGS: tuple[TaskName, ...] = ("ner", "pos")
ENCODER, EXPORTED = "encoder", "onnx"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS_FILE, VOCABULARY_FILE, TOKENIZER_FILE = "model.safetensors", "vocabulary.json", "tokenizer.json"
CRF_FILE = "crf.safetensors"  # beside the weights, where extra keys would make plain transformers warn
_BAG = ("features", "word_ngrams", "character_ngrams", "min_count")
_HARDWARE = ("precision", "device", "fast_paths", "disable_fast_path")
_SMALL = "baselines.small_networks:load_small_model", "baselines.small_networks:fit"
YAML_LOADER = "labelling.loading:load_yaml_model"  # of a file of rules or of a prompt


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
        "baselines.bag_of_words:load_bag_of_words",
        "baselines.bag_of_words:fit_naive_bayes",
        ("classification", "multilabel"),
        (*_BAG, "smoothing"),
        VOCABULARY_FILE,
    ),
    "logistic": Kind(
        "A linear model on words and n-grams",
        "baselines.bag_of_words:load_bag_of_words",
        "baselines.bag_of_words:fit_logistic",
        TEXTS,
        (*_BAG, "regularisation", "class_weights"),
        VOCABULARY_FILE,
    ),
    "hmm": Kind(
        "A hidden Markov model",
        "baselines.taggers:load_hmm",
        "baselines.taggers:fit_hmm",
        TAGS,
        ("scheme",),
        VOCABULARY_FILE,
    ),
    "feature-crf": Kind(
        "A CRF on features of words",
        "baselines.taggers:load_feature_crf",
        "baselines.taggers:fit_feature_crf",
        TAGS,
        ("regularisation", "scheme"),
        VOCABULARY_FILE,
    ),
    "fasttext": Kind("An average of word and n-gram embeddings", *_SMALL, TEXTS, vocabulary=TOKENIZER_FILE),
    "cnn": Kind("A convolutional network", *_SMALL, TEXTS, vocabulary=TOKENIZER_FILE),
    "bilstm": Kind("A bidirectional LSTM", *_SMALL, vocabulary=TOKENIZER_FILE),
    "embeddings": Kind(
        "A linear model on the vectors of a frozen sentence encoder",
        "baselines.sentence_embeddings:load",
        "baselines.sentence_embeddings:fit",
        TEXTS,
        ("sentence_encoder", "regularisation", "class_weights", "max_length", *_HARDWARE),
    ),
}
KINDS = SIMPLER | {
    ENCODER: Kind("An encoder", "models.encoder:load", "training.trainer:fit"),
    EXPORTED: Kind("An ONNX export", "onnx.runtime:load"),
}
