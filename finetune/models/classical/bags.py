"""A text as a bag of words, word n-grams and character n-grams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from finetune.data.words import words_of
from finetune.decoding.chain import Floats
from finetune.errors import UserError
from finetune.messages import say
from finetune.models.classical import storage
from finetune.models.classical.counting import Counts, Matrix, Vocabulary
from finetune.models.classical.linear import Features, LinearModel, by_example, texts_of
from finetune.models.facts import Facts
from finetune.models.job import Job
from finetune.running import Running
from finetune.tasks.texts import Classification, TextTask

MOST_WEIGHTS = 20_000_000  # fitting holds about twenty copies of them


class Choices(NamedTuple):
    """The settings of the same names."""

    features: str
    word_ngrams: int
    character_ngrams: int
    min_count: int


def _word_ngrams(words: list[str], longest: int) -> Iterator[str]:
    yield from words
    for size in range(2, longest + 1):
        yield from map(" ".join, zip(*(words[start:] for start in range(size)), strict=False))


def _character_ngrams(word: str, longest: int) -> list[str]:
    """A space marks the word's edge. The whole word is a feature already."""
    edged = f" {word} "
    sizes = range(min(2, longest), min(longest, len(edged) - 1) + 1) if longest else ()
    return [edged[start : start + size] for size in sizes for start in range(len(edged) - size + 1)]


def _count(texts: Sequence[str], choices: Choices) -> list[Counts]:
    """Of word n-grams and of character n-grams. Each distinct word is cut into characters once."""
    grams = Counts.of(_word_ngrams(words_of(text.lower()), choices.word_ngrams) for text in texts)
    pieces = Counts.of(() if " " in gram else _character_ngrams(gram, choices.character_ngrams) for gram in grams.names)
    return [grams, Counts(grams.matrix @ pieces.matrix, pieces.names)]


@dataclass(eq=False)
class Bag(Features):
    choices: Choices
    vocabularies: list[Vocabulary]  # of word n-grams and of character n-grams
    rarities: list[Floats]  # the inverse document frequencies of each

    @cached_property
    def names(self) -> list[str]:
        words, pieces = self.vocabularies
        return [*words.names, *(f"…{piece}…".replace("… ", "").replace(" …", "") for piece in pieces.names)]

    def __call__(self, texts: Sequence[str]) -> Matrix:
        return self.weighed(_count(texts, self.choices))

    def weighed(self, counts: list[Counts]) -> Matrix:
        blocks = [found.within(known) for found, known in zip(counts, self.vocabularies, strict=True)]
        for block, rarity in zip(blocks, self.rarities, strict=True):
            if self.choices.features == "binary":
                block.data[:] = 1
            elif self.choices.features == "tfidf":
                block.data = (1 + np.log(block.data)) * rarity[block.indices]
                block.data /= np.sqrt(block.power(2).sum(axis=1)).repeat(np.diff(block.indptr))
        return sparse.hstack(blocks, "csr")

    def save(self, folder: Path, outputs: Sequence[str], head: storage.Arrays) -> None:
        names = {block: vocabulary.names for block, vocabulary in zip(_BLOCKS, self.vocabularies, strict=True)}
        rarities = {f"{block}_idf": rarity for block, rarity in zip(_BLOCKS, self.rarities, strict=True)}
        storage.write(folder, outputs, storage.Saved({**head, **rarities}, names, {"bag": self.choices._asdict()}))


_BLOCKS = ("words", "characters")


def learn_bag(job: Job, task: TextTask, usual: Choices) -> tuple[Bag, Matrix]:
    """The bag of the training text, and the training examples' features."""
    given = {name: getattr(job.recipe, name) for name in Choices._fields}
    choices = usual._replace(**{name: value for name, value in given.items() if value is not None})
    texts = texts_of(job.train.examples)
    counts = _count(texts, choices)
    frequencies = [found.rows_with for found in counts]
    room = MOST_WEIGHTS // len(task.outputs) // (4 if task.pairs else 1)
    ranked = np.sort(np.concatenate(frequencies))[::-1]
    if job.recipe.min_count is None and len(ranked) > room and ranked[room] >= choices.min_count:
        choices = choices._replace(min_count=int(ranked[room]) + 1)
        say(f"To fit in memory, only words and n-grams that {choices.min_count} texts have are kept.")
    kept = [np.flatnonzero(frequency >= choices.min_count) for frequency in frequencies]
    if not any(map(len, kept)):
        raise UserError(f"No word is in {choices.min_count} or more training texts. Check the texts and min_count.")
    vocabularies, rarities = [], []
    for found, frequency, columns in zip(counts, frequencies, kept, strict=True):
        # In the order in which they were met, the n-grams would spell the training texts out.
        ordered = sorted(columns.tolist(), key=found.names.__getitem__)
        vocabularies.append(Vocabulary(found.names[column] for column in ordered))
        rarities.append((1 + np.log((1 + len(texts)) / (1 + frequency[ordered]))).astype(np.float32))
    bag = Bag(choices, vocabularies, rarities)
    return bag, by_example(bag.weighed(counts), len(job.train.examples))


class BagModel(LinearModel):
    def strongest(self, count: int) -> dict[str, list[tuple[str, float]]]:
        """For each label, the features that speak for it most. A class is set against the mean of the others."""
        weights, classes, names = self.weights, len(self.job.outputs), self.columns_named
        if isinstance(self.job, Classification):
            weights = weights - (weights.sum(axis=1, keepdims=True) - weights) / (classes - 1)
        weights = weights * self.job.affine[0]
        return {
            label: [(names[row], float(column[row])) for row in np.argsort(-column, kind="stable")[:count]]
            for label, column in zip(self.job.outputs, weights.T, strict=True)
        }


def load(folder: Path, facts: Facts, running: Running) -> BagModel:
    with storage.opened(folder) as saved:
        known = [Vocabulary(storage.names_in(saved, block)) for block in _BLOCKS]
        rarities: list[Any] = [
            storage.shaped(saved.arrays[f"{block}_idf"], len(names))
            for block, names in zip(_BLOCKS, known, strict=True)
        ]
        return BagModel.from_head(facts.task, Bag(Choices(**saved.config["bag"]), known, rarities), saved.arrays)
