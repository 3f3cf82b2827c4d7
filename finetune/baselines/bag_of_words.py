"""A text as a bag of words, word n-grams and character n-grams.

Prediction runs this too. Importing scikit-learn's vectorizers would make it 2.7 times as slow on Banking77's test set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from finetune.baselines.base import Arrays, Saved, names_in, opened, shaped, write
from finetune.console import say
from finetune.data.words import words_of
from finetune.decoding.chain import Floats
from finetune.errors import UserError
from finetune.models.classical.counting import Counts, Matrix, Vocabulary
from finetune.models.classical.linear import Features, LinearModel, by_example, texts_of
from finetune.models.job import Job
from finetune.models.metadata import Facts
from finetune.running import Running
from finetune.tasks.sequence_classification import Classification, TextTask

MAX_WEIGHTS = 20_000_000  # fitting takes about 200 bytes for each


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
    idfs: list[Floats]  # the inverse document frequencies of each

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
        write(folder, outputs, Saved({**head, **idfs}, names, {"bag": self.config._asdict()}))


_BLOCKS = ("words", "characters")


def fit_vectorizer(job: Job, task: TextTask, defaults: VectorizerConfig) -> tuple[Vectorizer, Matrix]:
    """The vectorizer of the training text, and the training examples' features."""
    given = {name: getattr(job.recipe, name) for name in VectorizerConfig._fields}
    config = defaults._replace(**{name: value for name, value in given.items() if value is not None})
    texts = texts_of(job.train.examples)
    counts = _count(texts, config)
    frequencies = [found.document_frequencies for found in counts]
    room = MAX_WEIGHTS // len(task.outputs) // (4 if task.pairs else 1)
    ranked = np.sort(np.concatenate(frequencies))[::-1]
    if job.recipe.min_count is None and len(ranked) > room and ranked[room] >= config.min_count:
        config = config._replace(min_count=int(ranked[room]) + 1)
        say(f"To fit in memory, only words and n-grams that {config.min_count} texts have are kept.")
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
    return vectorizer, by_example(vectorizer.weighted(counts), len(job.train.examples))


class BagOfWordsModel(LinearModel):
    def strongest(self, count: int) -> dict[str, list[tuple[str, float]]]:
        """For each label, the features that speak for it most. A class is set against the mean of the others."""
        weights, classes, names = self.weights, len(self.job.outputs), self.feature_names
        if isinstance(self.job, Classification):
            weights = weights - (weights.sum(axis=1, keepdims=True) - weights) / (classes - 1)
        weights = weights * self.job.affine[0]
        return {
            label: [(names[row], float(column[row])) for row in np.argsort(-column, kind="stable")[:count]]
            for label, column in zip(self.job.outputs, weights.T, strict=True)
        }


def load(folder: Path, facts: Facts, running: Running) -> BagOfWordsModel:
    with opened(folder) as saved:
        known = [Vocabulary(names_in(saved, block)) for block in _BLOCKS]
        idfs: list[Any] = [
            shaped(saved.arrays[f"{block}_idf"], len(names)) for block, names in zip(_BLOCKS, known, strict=True)
        ]
        vectorizer = Vectorizer(VectorizerConfig(**saved.config["bag"]), known, idfs)
        return BagOfWordsModel.from_head(facts.task, vectorizer, saved.arrays)
