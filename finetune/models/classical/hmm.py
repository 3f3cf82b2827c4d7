"""A first-order hidden Markov model, which guesses a rare word's tags from its shape and suffix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from finetune.baselines.features import shape
from finetune.data.types import Example
from finetune.decoding.chain import Chain, Floats
from finetune.decoding.packing import edges
from finetune.encoding.ragged import Ints
from finetune.models.classical.counting import Vocabulary, counts_by_tag
from finetune.models.classical.fitting import Fitted, fitting
from finetune.models.classical.tagger import ChainTagger
from finetune.models.classical.whole import spelled
from finetune.models.job import Job
from finetune.models.metadata import Facts
from finetune.running import Running
from finetune.tasks.token_classification import Tagging
from finetune.tokenization.alignment import WordWindows

RARE = 10  # words that are no more frequent than this stand in for unknown ones
TAG_SMOOTHING = 0.1
ANY = "any"
# For each of a word's descriptions, how many words the guess from the vaguer ones counts as.
BACKOFF_COUNTS = (5.0, 5.0, 5.0, 5.0, 5.0, 0.5, 0.5)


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
        words = spelled(examples, windows)
        distinct = Vocabulary(dict.fromkeys(words))
        rows = self.vocabulary.ids(name for word in distinct.names for name in _descriptions(word))
        totals = self.table[self.vocabulary.ids([ANY])[0]].astype(np.float64) + TAG_SMOOTHING
        probabilities = prior = totals / totals.sum()
        for row, backoff in zip(rows.reshape(-1, len(BACKOFF_COUNTS)).T, BACKOFF_COUNTS, strict=True):
            counts = self.table[row] * (row >= 0)[:, None]  # (distinct words, tags)
            probabilities = (counts + backoff * probabilities) / (counts.sum(axis=1, keepdims=True) + backoff)
        emissions: Floats = np.log(probabilities / prior)[distinct.ids(words)]
        return emissions


@fitting
def fit(job: Job, task: Tagging) -> Fitted:
    windows = task.whole(job.train.examples)
    words, tags = spelled(job.train.examples, windows), task.targets(job.train.examples, windows)
    described = {word: [ANY, *_descriptions(word)[0 if n <= RARE else -2 :]] for word, n in Counter(words).items()}
    vocabulary, table = counts_by_tag([described[word] for word in words], tags, len(task.outputs))
    model = Hmm(task, vocabulary, table, _transitions(tags, windows.picks.lengths, len(task.outputs)))
    model.tune(job.dev)
    return model, {}


def _transitions(tags: Ints, lengths: Ints, size: int) -> Chain:
    """Log probabilities. The edge of a text is one more state."""
    firsts, lasts = edges(lengths)
    before = np.roll(tags, 1)
    before[firsts] = size
    counts = np.full((size + 1, size + 1), TAG_SMOOTHING)
    counts[size, size] = 0  # no text is empty
    np.add.at(counts, (before, tags), 1)
    np.add.at(counts[:, size], tags[lasts], 1)
    probs = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    return Chain(np.log(probs[size, :size]), np.log(probs[:size, :size]), np.log(probs[:size, size]))


def load(folder: Path, facts: Facts, running: Running) -> Hmm:
    return Hmm.load(folder, facts)
