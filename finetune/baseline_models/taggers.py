"""Taggers that are a table of emissions and the transitions: a hidden Markov model, and a CRF on features of words."""

import tempfile
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from finetune.baseline_models.base import (
    Fitted,
    Saved,
    WholeTextModel,
    best_l2,
    fitting,
    open_model,
    save_model,
    shaped,
)
from finetune.baseline_models.features import Counts, Matrix, Vocabulary, all_words, counts_by_tag, features_of, shape
from finetune.config import InferenceConfig
from finetune.crf.viterbi import Transitions, edges
from finetune.data.store import even_sample, total_characters
from finetune.data.types import Example
from finetune.metrics.selection import dev_score
from finetune.models.metadata import ModelMetadata
from finetune.models.train_records import TrainInputs
from finetune.tasks.base import Scores
from finetune.tasks.token_classification import TokenClassification
from finetune.tokenization.alignment import WordWindows
from finetune.tokenization.packing import IGNORE_INDEX, Floats, Ints

MAX_RARE_COUNT = 10  # words that are no more frequent than this stand in for unknown ones
TAG_SMOOTHING = 0.1
ANY = "any"  # the row that counts all words
# For each of a word's descriptions, how many words the guess from the vaguer ones counts as.
BACKOFF_COUNTS = (5.0, 5.0, 5.0, 5.0, 5.0, 0.5, 0.5)
L2_GRID = [0.02, 0.2, 2.0]
DEFAULT_L2 = 0.2
SEARCH_CHARACTERS = 150_000  # with over three times as much text, the penalty is chosen on a sample of this size
L1 = 0.05  # drops most features
MAX_ITERATIONS = 60
UNSEEN = -50.0  # the score of a tag that training lacks


@dataclass(repr=False, eq=False)
class ChainTagger(WholeTextModel):
    vocabulary: Vocabulary
    table: Floats  # (vocabulary, tags)
    chain: Transitions  # as learned, without the scheme's constraints

    @abstractmethod
    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        """(words, tags)"""

    def counts_at(self, rows: Ints) -> Floats:
        """(rows, tags), with zeros for the row -1 of an unknown name."""
        return np.where(rows[:, None] >= 0, self.table[rows], np.float32(0))

    def scores(self, examples: Sequence[Example], windows: WordWindows) -> Scores:
        assert self.task_spec.allowed
        return Scores(self.emissions(examples, windows).astype(np.float32), self.chain + self.task_spec.allowed)

    def save(self, folder: Path) -> None:
        saved = Saved({"table": self.table, **vars(self.chain)}, {"rows": self.vocabulary.names})
        save_model(folder, self.task_spec.outputs, saved)

    @classmethod
    def load(cls, folder: Path, metadata: ModelMetadata) -> Self:
        with open_model(folder) as saved:
            rows, tags = Vocabulary(saved.names("rows")), len(metadata.task.outputs)
            shapes = {"table": (len(rows), tags), "start": (tags,), "transitions": (tags, tags), "end": (tags,)}
            table, *links = (shaped(saved.arrays[name], *shape) for name, shape in shapes.items())
            return cls(metadata.task, rows, table, Transitions(*links))


def _descriptions(word: str) -> list[str]:
    """From the vaguest to the word itself."""
    lower, outline = word.lower(), shape(word)
    suffixes = [f"suffix{size}={outline} {lower[-size:]}" for size in (1, 2, 3, 4)]
    return [f"shape={outline}", *suffixes, f"lower={lower}", f"word={word}"]


@dataclass(repr=False, eq=False)
class Hmm(ChainTagger):
    """Its table counts the tags of the words that fit each description."""

    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        """P(tag | word) / P(tag), which is P(word | tag) but for a factor that all tags share."""
        words = all_words(examples, windows)
        distinct = Vocabulary(dict.fromkeys(words))
        rows = self.vocabulary.ids(name for word in distinct.names for name in _descriptions(word))
        totals = self.table[self.vocabulary.ids([ANY])[0]].astype(np.float64) + TAG_SMOOTHING
        probabilities = prior = totals / totals.sum()
        for row, backoff in zip(rows.reshape(-1, len(BACKOFF_COUNTS)).T, BACKOFF_COUNTS, strict=True):
            counts = self.counts_at(row)  # (distinct words, tags)
            probabilities = (counts + backoff * probabilities) / (counts.sum(axis=1, keepdims=True) + backoff)
        emissions: Floats = np.log(probabilities / prior)[distinct.ids(words)]
        return emissions


@fitting
def fit_hmm(inputs: TrainInputs, task: TokenClassification) -> Fitted:
    windows = task.whole_texts(inputs.train.examples)
    words, tags = all_words(inputs.train.examples, windows), task.labels_of(inputs.train.examples, windows)
    described = {}
    for word, count in Counter(words).items():
        descriptions = _descriptions(word)
        described[word] = [ANY, *(descriptions if count <= MAX_RARE_COUNT else descriptions[-2:])]
    vocabulary, table = counts_by_tag([described[word] for word in words], tags, len(task.outputs))
    model = Hmm(task, vocabulary, table, _transitions(tags, windows.first_subwords.lengths, len(task.outputs)))
    model.calibrate(inputs.dev)
    return model, {}


def _transitions(tags: Ints, lengths: Ints, size: int) -> Transitions:
    """Log probabilities. The edge of a text is one more state."""
    firsts, lasts = edges(lengths)
    before = np.roll(tags, 1)
    before[firsts] = size
    counts = np.full((size + 1, size + 1), TAG_SMOOTHING)
    counts[size, size] = 0  # no text is empty
    links = np.hstack([(before, tags), (tags[lasts], np.full_like(lasts, size))])  # (2, links): from and to
    np.add.at(counts, tuple(links[:, (links != IGNORE_INDEX).all(axis=0)]), 1)
    probs = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    return Transitions(np.log(probs[size, :size]), np.log(probs[:size, :size]), np.log(probs[:size, size]))


def load_hmm(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> Hmm:
    return Hmm.load(folder, metadata)


@dataclass(repr=False, eq=False)
class FeatureCrf(ChainTagger):
    """Its table holds the weight of each feature for each tag."""

    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        emissions: Floats = Counts.of(features_of(examples, windows)).within(self.vocabulary) @ self.table
        return emissions


@fitting
def fit_feature_crf(inputs: TrainInputs, task: TokenClassification) -> Fitted:
    examples, recipe = inputs.train.examples, inputs.recipe
    l2, model = recipe.regularisation or DEFAULT_L2, None
    if inputs.dev and not recipe.regularisation:
        is_large = total_characters(examples) > 3 * SEARCH_CHARACTERS
        model_at = _feature_crfs(even_sample(examples, SEARCH_CHARACTERS) if is_large else examples, task)

        def attempt(l2: float) -> tuple[float, FeatureCrf]:
            model = model_at(l2)
            return -dev_score(task.name, inputs.dev, list(model.stream(inputs.dev)), recipe), model

        l2, best = best_l2(attempt, L2_GRID, DEFAULT_L2)
        model = None if is_large else best
    model = model or _feature_crfs(examples, task)(l2)
    model.calibrate(inputs.dev)
    return model, {"regularisation": l2}


def _feature_crfs(examples: Sequence[Example], task: TokenClassification) -> Callable[[float], FeatureCrf]:
    """From a penalty to the model that is fitted with it."""
    windows = task.whole_texts(examples)
    counts = Counts.of(features_of(examples, windows))
    trainer = _crfsuite_trainer(counts.matrix, task.labels_of(examples, windows), windows.first_subwords.offsets)

    def model_at(l2: float) -> FeatureCrf:
        with tempfile.TemporaryDirectory() as folder:
            trainer.set_params(crfsuite_parameters(l2))
            trainer.train(str(Path(folder, "crf")))
            return _from_crfsuite(Path(folder, "crf"), counts.names, task)

    return model_at


def _crfsuite_trainer(features: Matrix, tags: Ints, offsets: Ints) -> Any:
    """CRFsuite knows features and tags by their numbers, since it reports its weights as lines of text."""
    import pycrfsuite

    trainer = pycrfsuite.Trainer(verbose=False)
    names = np.array([b"%d" % number for number in range(features.shape[1])], object)[features.indices].tolist()
    words = [names[start:end] for start, end in pairwise(features.indptr.tolist())]
    # It takes no unknown tag, so each stretch of known ones is a sequence. Their features still show the other words.
    unknown = np.flatnonzero(tags == IGNORE_INDEX)
    for start, end in pairwise(np.union1d(offsets, [unknown, unknown + 1]).tolist()):
        if tags[start] != IGNORE_INDEX:
            trainer.append(words[start:end], list(map(str, tags[start:end].tolist())))
    return trainer


def crfsuite_parameters(l2: float) -> dict[str, Any]:
    return {"c1": L1, "c2": l2 / 2, "max_iterations": MAX_ITERATIONS, "feature.possible_transitions": True}


def _from_crfsuite(path: Path, features: list[str], task: TokenClassification) -> FeatureCrf:
    import pycrfsuite

    with pycrfsuite.Tagger().open(str(path)) as tagger:
        learned = tagger.info()
    size = len(task.outputs)
    table, transitions = np.zeros((len(features), size), np.float32), np.zeros((size, size), np.float32)
    for array, weights in ((table, learned.state_features), (transitions, learned.transitions)):
        for (row, tag), weight in weights.items():
            array[int(row), int(tag)] = weight
    table[features.index("bias"), [tag for tag in range(size) if str(tag) not in learned.labels]] = UNSEEN
    # In the order in which they were met, the features would spell the training text out.
    kept = sorted(np.flatnonzero(table.any(axis=1)).tolist(), key=features.__getitem__)
    edge = np.zeros(size, np.float32)  # a sentence's edges are features of its first and last word
    vocabulary = Vocabulary(features[row] for row in kept)
    return FeatureCrf(task, vocabulary, table[kept], Transitions(edge, transitions, edge))


def load_feature_crf(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> FeatureCrf:
    return FeatureCrf.load(folder, metadata)
