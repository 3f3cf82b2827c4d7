"""Naive Bayes and logistic regression on words, word n-grams and character n-grams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from finetune.baseline_models.base import Arrays, Fitted, Saved, best_l2, fitting, open_model, save_model, shaped
from finetune.baseline_models.features import Counts, Matrix, Vocabulary
from finetune.baseline_models.linear import OBJECTIVES, Features, L2Problem, LinearModel, by_example, texts_of
from finetune.config import InferenceConfig
from finetune.console import log
from finetune.data.types import Example
from finetune.data.words import words_of
from finetune.errors import UserError
from finetune.metrics.selection import dev_score
from finetune.models.metadata import ModelMetadata
from finetune.models.train_records import TrainInputs
from finetune.tasks.sequence_classification import Classification, SequenceClassification
from finetune.tokenization.packing import Floats

MAX_WEIGHTS = 20_000_000  # fitting takes about 200 bytes for each
L2_GRID = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]
MANY_EXAMPLES = 5000  # from here on, a feature of just one text costs more than it tells
_BLOCKS = ("words", "characters")  # of features, as the saved files name them


class VectorizerConfig(NamedTuple):
    """The settings of the same names, which are also keys of a saved config.json."""

    features: str
    word_ngrams: int
    character_ngrams: int
    min_count: int


def _word_ngrams(words: list[str], max_n: int) -> Iterator[str]:
    yield from words
    for size in range(2, max_n + 1):
        yield from map(" ".join, zip(*(words[start:] for start in range(size)), strict=False))


def _character_ngrams(word: str, max_n: int) -> list[str]:
    """A space marks the word's edge. The whole word is a feature already."""
    edged = f" {word} "
    sizes = range(min(2, max_n), min(max_n, len(edged) - 1) + 1) if max_n else ()
    return [edged[start : start + size] for size in sizes for start in range(len(edged) - size + 1)]


def _count(texts: Sequence[str], config: VectorizerConfig) -> list[Counts]:
    """Of word n-grams and of character n-grams. Each distinct word is cut into characters once."""
    grams = Counts.of(_word_ngrams(words_of(text.lower()), config.word_ngrams) for text in texts)
    pieces = Counts.of(() if " " in gram else _character_ngrams(gram, config.character_ngrams) for gram in grams.names)
    return [grams, Counts(grams.matrix @ pieces.matrix, pieces.names)]


@dataclass(eq=False)
class Vectorizer(Features):
    config: VectorizerConfig
    vocabularies: list[Vocabulary]  # of word n-grams and of character n-grams
    idfs: Sequence[Floats]  # the inverse document frequencies of each

    @cached_property
    def names(self) -> list[str]:
        words, pieces = self.vocabularies
        return [*words.names, *(f"…{piece}…".replace("… ", "").replace(" …", "") for piece in pieces.names)]

    def __call__(self, texts: Sequence[str]) -> Matrix:
        return self.weighted(_count(texts, self.config))

    def weighted(self, counts: list[Counts]) -> Matrix:
        blocks = [found.within(known) for found, known in zip(counts, self.vocabularies, strict=True)]
        for block, idf in zip(blocks, self.idfs, strict=True):
            if self.config.features == "binary":
                block.data[:] = 1
            elif self.config.features == "tfidf":
                block.data = (1 + np.log(block.data)) * idf[block.indices]
                block.data /= np.sqrt(block.power(2).sum(axis=1)).repeat(np.diff(block.indptr))
        return sparse.hstack(blocks, "csr")

    def save(self, folder: Path, outputs: Sequence[str], head: Arrays) -> None:
        names = {block: vocabulary.names for block, vocabulary in zip(_BLOCKS, self.vocabularies, strict=True)}
        idfs = {f"{block}_idf": idf for block, idf in zip(_BLOCKS, self.idfs, strict=True)}
        save_model(folder, outputs, Saved({**head, **idfs}, names, {"bag": self.config._asdict()}))


def _fit_vectorizer(
    inputs: TrainInputs, task: SequenceClassification, defaults: VectorizerConfig
) -> tuple[Vectorizer, Matrix]:
    """The vectorizer of the training text, and the training examples' features."""
    given = {name: getattr(inputs.recipe, name) for name in VectorizerConfig._fields}
    config = defaults._replace(**{name: value for name, value in given.items() if value is not None})
    texts = texts_of(inputs.train.examples)
    counts = _count(texts, config)
    frequencies = [found.document_frequencies for found in counts]
    max_features = MAX_WEIGHTS // len(task.outputs) // (4 if task.pairs else 1)
    ranked = np.sort(np.concatenate(frequencies))[::-1]
    if inputs.recipe.min_count is None and len(ranked) > max_features and ranked[max_features] >= config.min_count:
        config = config._replace(min_count=int(ranked[max_features]) + 1)
        log(f"To fit in memory, only words and n-grams that {config.min_count} texts have are kept.")
    kept = [np.flatnonzero(frequency >= config.min_count) for frequency in frequencies]
    if not any(map(len, kept)):
        raise UserError(f"No word is in {config.min_count} or more training texts. Check the texts and min_count.")
    vocabularies, idfs = [], []
    for found, frequency, columns in zip(counts, frequencies, kept, strict=True):
        # In the order in which they were met, the n-grams would spell the training texts out.
        ordered = sorted(columns.tolist(), key=found.names.__getitem__)
        vocabularies.append(Vocabulary(found.names[column] for column in ordered))
        idfs.append((1 + np.log((1 + len(texts)) / (1 + frequency[ordered]))).astype(np.float32))
    vectorizer = Vectorizer(config, vocabularies, idfs)
    return vectorizer, by_example(vectorizer.weighted(counts), len(inputs.train.examples))


class BagOfWordsModel(LinearModel):
    def strongest(self, count: int) -> dict[str, list[tuple[str, float]]]:
        """For each label, the features that speak for it most. A class is set against the mean of the others."""
        weights, classes, names = self.weights, len(self.task_spec.outputs), self.feature_names
        if isinstance(self.task_spec, Classification):
            weights = weights - (weights.sum(axis=1, keepdims=True) - weights) / (classes - 1)
        weights = weights * self.task_spec.calibration[0]
        return {
            label: [(names[row], float(column[row])) for row in np.argsort(-column, kind="stable")[:count]]
            for label, column in zip(self.task_spec.outputs, weights.T, strict=True)
        }


def load_bag_of_words(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> BagOfWordsModel:
    with open_model(folder) as saved:
        known = [Vocabulary(saved.names(block)) for block in _BLOCKS]
        idfs: list[Any] = [
            shaped(saved.arrays[f"{block}_idf"], len(names)) for block, names in zip(_BLOCKS, known, strict=True)
        ]
        vectorizer = Vectorizer(VectorizerConfig(**saved.config["bag"]), known, idfs)
        return BagOfWordsModel.from_head(metadata.task, vectorizer, saved.arrays)


@fitting
def fit_naive_bayes(inputs: TrainInputs, task: SequenceClassification) -> Fitted:
    defaults = VectorizerConfig("count", word_ngrams=2, character_ngrams=5, min_count=1)
    if not isinstance(task, Classification):  # smoothing many rare features would drown a rare label's own counts
        defaults = defaults._replace(character_ngrams=0, min_count=1 + len(inputs.train.examples) // 2000)
    vectorizer, matrix = _fit_vectorizer(inputs, task, defaults)
    smoothing, targets = inputs.recipe.smoothing or 1.0, task.labels_of(inputs.train.examples)
    if isinstance(task, Classification):
        weights, bias = _log_probabilities(matrix, np.eye(len(task.outputs), dtype=np.float32)[targets], smoothing)
        weights -= weights.mean(axis=1, keepdims=True)  # changes no answer, and keeps a long text's scores small
    else:  # each label against its absence
        present, absent = (_log_probabilities(matrix, side, smoothing) for side in (targets, 1 - targets))
        weights, bias = present[0] - absent[0], present[1] - absent[1]
    model = BagOfWordsModel(task, vectorizer, weights.astype(np.float32), bias.astype(np.float32))
    model.calibrate(inputs.dev)
    return model, vectorizer.config._asdict() | {"smoothing": smoothing}


def _log_probabilities(matrix: Matrix, members: Matrix, smoothing: float) -> tuple[Floats, Floats]:
    """Of each feature within each group (features, groups), and of the groups, from members (examples, groups)."""
    counts = (matrix.T @ members).astype(np.float64) + smoothing
    sizes = np.maximum(members.sum(axis=0, dtype=np.float64), 0.5)  # a label may be on every example
    return np.log(counts / counts.sum(axis=0)), np.log(sizes / len(members))


@fitting
def fit_logistic(inputs: TrainInputs, task: SequenceClassification) -> Fitted:
    defaults = VectorizerConfig("tfidf", 2, 5, min_count=2 if len(inputs.train.examples) >= MANY_EXAMPLES else 1)
    vectorizer, matrix = _fit_vectorizer(inputs, task, defaults)
    model, l2 = fit_head(BagOfWordsModel, inputs, task, vectorizer, matrix)
    return model, vectorizer.config._asdict() | {"regularisation": l2}


def fit_head(
    model_class: type[LinearModel],
    inputs: TrainInputs,
    task: SequenceClassification,
    features: Features,
    matrix: Matrix,
) -> tuple[LinearModel, float]:
    """The calibrated model for the training examples' features, and its L2 penalty."""
    objective, targets = OBJECTIVES[task.name], task.labels_of(inputs.train.examples)
    class_weights = np.ones(len(task.outputs), np.float32)
    if inputs.recipe.class_weights:
        class_weights = task.class_weights(targets).astype(np.float32)
    problem = L2Problem(matrix, objective.loss(targets, class_weights))
    solved: dict[float, Floats] = {}

    def model_at(l2: float) -> LinearModel:
        nearest = min(solved, key=lambda other: abs(np.log(other / l2)), default=None)
        start = solved[nearest] if nearest else np.zeros((matrix.shape[1] + 1, len(task.outputs)), np.float32)
        solved[l2] = problem.solve(l2, start)
        return model_class(task, features, *problem.weights_and_bias(solved[l2]))

    dev = _answerable(inputs.dev, task)
    if not dev:
        l2 = inputs.recipe.regularisation or objective.default_l2
        return model_at(l2), l2
    dev_matrix = by_example(features(texts_of(dev)), len(dev))
    dev_loss = objective.loss(task.labels_of(dev), class_weights)

    def attempt(l2: float) -> tuple[tuple[float, ...], LinearModel]:
        model = model_at(l2)
        scored = dev, task.whole_texts(dev), model.scores_of(dev_matrix)
        loss, _ = dev_loss(scored[2].logits)
        if not inputs.recipe.select_by:
            return (loss,), model
        return (-dev_score(task.name, dev, task.calibrate(*scored).decode(*scored), inputs.recipe), loss), model

    given = inputs.recipe.regularisation
    l2, model = (given, model_at(given)) if given else best_l2(attempt, L2_GRID, objective.first_l2)
    model.task_spec = task.calibrate(dev, task.whole_texts(dev), model.scores_of(dev_matrix))
    return model, l2


def _answerable(examples: Sequence[Example], task: SequenceClassification) -> list[Example]:
    """A class that training lacks has no loss."""
    return [example for example in examples if example.label is None or example.label in task.outputs]
