"""A CRF on features of words. CRFsuite fits it; its weights are then arrays, decoded like any other tagger's."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from finetune.baselines.features import features_of
from finetune.data.types import Example
from finetune.decoding.chain import Chain, Floats
from finetune.encoding.ragged import Ints
from finetune.models.classical.counting import Counts, Matrix, Vocabulary
from finetune.models.classical.fitting import Fitted, best_l2, fitting
from finetune.models.classical.tagger import ChainTagger
from finetune.models.job import Job
from finetune.models.metadata import Facts
from finetune.running import Running
from finetune.scoring.scorers import score
from finetune.tasks.token_classification import Tagging
from finetune.tokenization.alignment import WordWindows

L2_GRID = [0.02, 0.2, 2.0]
DEFAULT_L2 = 0.2
L1 = 0.05  # drops most features
MAX_ITERATIONS = 60
UNSEEN = -50.0  # the score of a tag that training lacks


@dataclass(repr=False, eq=False)
class FeatureCrf(ChainTagger):
    """Its table holds the weight of each feature for each tag."""

    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        emissions: Floats = Counts.of(features_of(examples, windows)).within(self.vocabulary) @ self.table
        return emissions


@fitting
def fit(job: Job, task: Tagging) -> Fitted:
    windows = task.whole(job.train.examples)
    counts, tags = Counts.of(features_of(job.train.examples, windows)), task.targets(job.train.examples, windows)
    trainer = loaded_trainer(counts.matrix, tags, windows.picks.bounds)

    def model_at(l2: float) -> FeatureCrf:
        with tempfile.TemporaryDirectory() as folder:
            trainer.set_params(parameters(l2))
            trainer.train(str(Path(folder, "crf")))
            return as_arrays(Path(folder, "crf"), counts.names, task)

    def attempt(l2: float) -> tuple[float, FeatureCrf]:
        model = model_at(l2)
        return -score(task.name, job.dev, list(model.stream(job.dev))).headline[1], model

    if job.dev and not job.recipe.regularisation:
        l2, model = best_l2(attempt, L2_GRID, DEFAULT_L2)
    else:
        l2 = job.recipe.regularisation or DEFAULT_L2
        model = model_at(l2)
    model.tune(job.dev)
    return model, {"regularisation": l2}


def loaded_trainer(features: Matrix, tags: Ints, bounds: Ints) -> Any:
    """CRFsuite knows features and tags by their numbers, since it reports its weights as lines of text."""
    import pycrfsuite

    trainer = pycrfsuite.Trainer(verbose=False)
    names = np.array([b"%d" % number for number in range(features.shape[1])], object)[features.indices].tolist()
    words = [names[start:end] for start, end in pairwise(features.indptr.tolist())]
    for start, end in pairwise(bounds.tolist()):
        if start < end:
            trainer.append(words[start:end], list(map(str, tags[start:end].tolist())))
    return trainer


def parameters(l2: float) -> dict[str, Any]:
    return {"c1": L1, "c2": l2 / 2, "max_iterations": MAX_ITERATIONS, "feature.possible_transitions": True}


def as_arrays(path: Path, features: list[str], task: Tagging) -> FeatureCrf:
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
    return FeatureCrf(task, Vocabulary(features[row] for row in kept), table[kept], Chain(edge, transitions, edge))


def load(folder: Path, facts: Facts, running: Running) -> FeatureCrf:
    return FeatureCrf.load(folder, facts)
