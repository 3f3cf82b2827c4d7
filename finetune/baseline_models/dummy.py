"""The floor that any model should beat: the most frequent answer, and a random one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from finetune.baseline_models.base import Fitted, Saved, WholeTextModel, fitting, open_model, save_model, shaped
from finetune.baseline_models.features import all_words, counts_by_tag
from finetune.baseline_models.taggers import ANY, ChainTagger
from finetune.config import InferenceConfig
from finetune.crf.viterbi import Transitions
from finetune.data.types import Example
from finetune.models.metadata import ModelMetadata
from finetune.models.train_records import TrainInputs
from finetune.tasks.base import Scores, Task
from finetune.tasks.sequence_classification import Classification, Multilabel, Regression
from finetune.tasks.token_classification import TokenClassification
from finetune.tokenization.alignment import WordWindows
from finetune.tokenization.packing import Floats, Windows

EPSILON = 1e-3  # enough to break a tie, and too little to show in a probability


@dataclass(repr=False, eq=False)
class Constant(WholeTextModel):
    logits: Floats  # (outputs,)

    def scores(self, examples: Sequence[Example], windows: Windows) -> Scores:
        return Scores(np.tile(self.logits.astype(np.float32), (len(examples), 1)))

    def save(self, folder: Path) -> None:
        save_model(folder, self.task_spec.outputs, Saved({"logits": self.logits}))


@dataclass(repr=False, eq=False)
class FrequentTag(ChainTagger):
    """Its table counts the tags of each word. An unknown word, and a tie, go by the counts of all words."""

    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        rows = self.vocabulary.ids(f"word={word}" for word in all_words(examples, windows))
        totals = self.table[self.vocabulary.ids([ANY])[0]] + EPSILON
        emissions: Floats = np.log(self.counts_at(rows) + totals / totals.sum())
        return emissions


@fitting
def fit_majority(inputs: TrainInputs, task: Task[Any]) -> Fitted:
    examples, size = inputs.train.examples, len(task.outputs)
    if isinstance(task, TokenClassification):
        windows, edge = task.whole_texts(examples), np.zeros(size, np.float32)
        rows = [(ANY, f"word={word}") for word in all_words(examples, windows)]
        vocabulary, table = counts_by_tag(rows, task.labels_of(examples, windows), size)
        return FrequentTag(task, vocabulary, table, Transitions(edge, np.zeros((size, size), np.float32), edge)), {}
    if isinstance(task, Classification):
        return Constant(task, np.log(np.bincount(task.labels_of(examples)))), {}
    if isinstance(task, Multilabel):
        positives = task.labels_of(examples).sum(axis=0)
        return Constant(task, np.log(positives / (len(examples) - positives + EPSILON))), {}
    return Constant(task, np.zeros(1)), {}  # the standard score of the mean


def load_majority(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> WholeTextModel:
    if metadata.task.per_token:
        return FrequentTag.load(folder, metadata)
    with open_model(folder) as saved:
        return Constant(metadata.task, shaped(saved.arrays["logits"], len(metadata.task.outputs)))


@dataclass(repr=False, eq=False)
class Random(WholeTextModel):
    """The seed and the text decide the answer, so it is the same in any batch."""

    seed: int

    def scores(self, examples: Sequence[Example], windows: Windows) -> Scores:
        rows = zip(examples, windows.first_subwords.lengths.tolist(), strict=True)
        noise = np.concatenate([self._noise(example, count) for example, count in rows])
        return Scores(noise if isinstance(self.task_spec, Regression) else noise * np.float32(EPSILON))

    def _noise(self, example: Example, rows: int) -> Any:
        digest = hashlib.sha256(ascii((self.seed, example.text, example.pair)).encode()).digest()
        generator = np.random.default_rng(int.from_bytes(digest))
        return generator.standard_normal((rows, len(self.task_spec.outputs)), np.float32)

    def save(self, folder: Path) -> None:
        save_model(folder, self.task_spec.outputs, Saved({"seed": np.array([self.seed])}))


@fitting
def fit_random(inputs: TrainInputs, task: Task[Any]) -> Fitted:
    return Random(task, inputs.recipe.seed), {}


def load_random(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> Random:
    with open_model(folder) as saved:
        return Random(metadata.task, int(shaped(saved.arrays["seed"], 1)[0]))
