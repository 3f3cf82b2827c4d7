"""Multinomial naive Bayes.

scikit-learn's takes a second to import, which makes `train` 2.1 times as slow on 3,000 texts of Banking77.
"""

import numpy as np

from finetune.baselines.bag_of_words import BagOfWordsModel, VectorizerConfig, fit_vectorizer
from finetune.decoding.chain import Floats
from finetune.models.classical.counting import Matrix
from finetune.models.classical.fitting import Fitted, fitting
from finetune.models.job import Job
from finetune.tasks.sequence_classification import Classification, TextTask

DEFAULTS = VectorizerConfig("count", word_ngrams=2, character_ngrams=5, min_count=1)


@fitting
def fit(job: Job, task: TextTask) -> Fitted:
    # What is added to the counts of many rare features would drown a rare label's own.
    sparing = DEFAULTS._replace(character_ngrams=0, min_count=1 + len(job.train.examples) // 2000)
    vectorizer, matrix = fit_vectorizer(job, task, DEFAULTS if isinstance(task, Classification) else sparing)
    smoothing, targets = job.recipe.smoothing or 1.0, task.targets(job.train.examples)
    if isinstance(task, Classification):
        weights, bias = _log_probabilities(matrix, np.eye(len(task.outputs), dtype=np.float32)[targets], smoothing)
        weights -= weights.mean(axis=1, keepdims=True)  # changes no answer, and keeps a long text's scores small
    else:  # each label against its absence
        present, absent = (_log_probabilities(matrix, side, smoothing) for side in (targets, 1 - targets))
        weights, bias = present[0] - absent[0], present[1] - absent[1]
    model = BagOfWordsModel(task, vectorizer, weights.astype(np.float32), bias.astype(np.float32))
    model.tune(job.dev)
    return model, vectorizer.config._asdict() | {"smoothing": smoothing}


def _log_probabilities(matrix: Matrix, members: Matrix, smoothing: float) -> tuple[Floats, Floats]:
    """Of each feature within each group (features, groups), and of the groups, from members (examples, groups)."""
    counts = (matrix.T @ members).astype(np.float64) + smoothing
    sizes = np.maximum(members.sum(axis=0, dtype=np.float64), 0.5)  # a label may be on every example
    return np.log(counts / counts.sum(axis=0)), np.log(sizes / len(members))
