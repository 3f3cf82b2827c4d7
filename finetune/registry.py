"""The tasks, the model types and their files. A model type's module is imported only when it is used."""

from typing import Literal, NamedTuple, get_args

TaskName = Literal["classification", "multilabel", "regression", "ner", "pos", "joint"]

SEQUENCE_TASKS: tuple[TaskName, ...] = ("classification", "multilabel", "regression")
CLASS_TASKS: tuple[TaskName, ...] = ("classification", "multilabel", "joint")
TOKEN_TASKS: tuple[TaskName, ...] = ("ner", "pos")
SPAN_TASKS: tuple[TaskName, ...] = ("ner", "joint")
ENCODER, EXPORTED, SENTENCE = "encoder", "onnx", "sentence"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FEW_LABEL_METHODS = ("frozen", "contrastive")  # those that make a model of the kind SENTENCE
MODULES_FILE = "modules.json"  # which marks a model of sentence-transformers
POOLING_FILE = "1_Pooling/config.json"  # where it says how an encoder pools
SENTENCE_FILES = (
    *(MODULES_FILE, "sentence_bert_config.json", POOLING_FILE),
    *("3_Dense/config.json", "3_Dense/model.safetensors"),
)
WEIGHTS_FILE, VOCABULARY_FILE, TOKENIZER_FILE = "model.safetensors", "vocabulary.json", "tokenizer.json"
CRF_FILE = "crf.safetensors"  # beside the weights, where extra keys would make plain transformers warn
EXTRA_HEADS_FILE = "extra_heads.safetensors"  # likewise, for the heads after the stock one
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "README.md"]
# A model needs the first kind of weights that is there.
WEIGHT_FILES = (
    ["model*.safetensors", CRF_FILE, "*head*.safetensors"],
    ["pytorch_model*.bin"],
    ["model.onnx*", CRF_FILE],
)
_BAG_OF_WORDS_SETTINGS = ("features", "word_ngrams", "character_ngrams", "min_count")
_DEVICE_SETTINGS = ("precision", "device", "fast_paths", "disable_fast_path")
_SMALL_NETWORK = "baseline_models.small_networks:load_small_model", "baseline_models.small_networks:fit"
YAML_LOADER = "labelling.loading:load_yaml_model"  # of a file of rules or of a prompt


class ModelSpec(NamedTuple):
    about: str  # for a model's card
    load: str  # a function (folder, ModelMetadata, InferenceConfig) -> Model, under finetune
    fit: str | None = None  # a function (TrainInputs) -> TrainResult, which saves the model
    tasks: tuple[TaskName, ...] = (*SEQUENCE_TASKS, *TOKEN_TASKS)
    settings: tuple[str, ...] | None = None  # those of its own; None for those of the neural training loop
    vocabulary: str | None = None  # its file that holds words of the training text

    @property
    def is_classical(self) -> bool:
        return self.settings is not None and "device" not in self.settings


# By the name that `--model` takes, from the cheapest up.
BASELINES = {
    "majority": ModelSpec(
        "The most frequent answer",
        "baseline_models.dummy:load_majority",
        "baseline_models.dummy:fit_majority",
        settings=(),
        vocabulary=VOCABULARY_FILE,  # as a tagger
    ),
    "random": ModelSpec(
        "A random answer", "baseline_models.dummy:load_random", "baseline_models.dummy:fit_random", settings=()
    ),
    "naive-bayes": ModelSpec(
        "Multinomial naive Bayes on words and n-grams",
        "baseline_models.bag_of_words:load_bag_of_words",
        "baseline_models.bag_of_words:fit_naive_bayes",
        ("classification", "multilabel"),
        (*_BAG_OF_WORDS_SETTINGS, "smoothing"),
        VOCABULARY_FILE,
    ),
    "logistic": ModelSpec(
        "A linear model on words and n-grams",
        "baseline_models.bag_of_words:load_bag_of_words",
        "baseline_models.bag_of_words:fit_logistic",
        SEQUENCE_TASKS,
        (*_BAG_OF_WORDS_SETTINGS, "regularisation", "class_weights"),
        VOCABULARY_FILE,
    ),
    "hmm": ModelSpec(
        "A hidden Markov model",
        "baseline_models.taggers:load_hmm",
        "baseline_models.taggers:fit_hmm",
        TOKEN_TASKS,
        ("scheme",),
        VOCABULARY_FILE,
    ),
    "feature-crf": ModelSpec(
        "A CRF on features of words",
        "baseline_models.taggers:load_feature_crf",
        "baseline_models.taggers:fit_feature_crf",
        TOKEN_TASKS,
        ("regularisation", "scheme"),
        VOCABULARY_FILE,
    ),
    "fasttext": ModelSpec(
        "An average of word and n-gram embeddings", *_SMALL_NETWORK, SEQUENCE_TASKS, vocabulary=TOKENIZER_FILE
    ),
    "cnn": ModelSpec("A convolutional network", *_SMALL_NETWORK, SEQUENCE_TASKS, vocabulary=TOKENIZER_FILE),
    "bilstm": ModelSpec("A bidirectional LSTM", *_SMALL_NETWORK, vocabulary=TOKENIZER_FILE),
    "embeddings": ModelSpec(
        "A linear model on the vectors of a frozen sentence encoder",
        "baseline_models.sentence_embeddings:load",
        "baseline_models.sentence_embeddings:fit",
        SEQUENCE_TASKS,
        ("sentence_encoder", "regularisation", "class_weights", "max_length", *_DEVICE_SETTINGS),
    ),
}
MODELS = BASELINES | {
    ENCODER: ModelSpec("An encoder", "models.encoder:load", "training.trainer:fit", get_args(TaskName)),
    SENTENCE: ModelSpec(
        "A linear head on a sentence encoder",
        "models.sentence:load",
        "baseline_models.few_labels:fit",
        ("classification",),
        (
            "method",
            "unlabelled",
            "drop_labels",
            "max_length",
            "epochs",
            "max_steps",
            "batch_size",
            "learning_rate",
            *_DEVICE_SETTINGS,
        ),
    ),
    EXPORTED: ModelSpec("An ONNX export", "onnx.runtime:load"),
}
