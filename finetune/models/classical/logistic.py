"""Logistic regression, or ridge regression for a number, on any features."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.baselines.bag_of_words import BagOfWordsModel, VectorizerConfig, fit_vectorizer
from finetune.baselines.linear import Loss, Problem, sigmoid_loss, softmax_loss, squared_loss
from finetune.data.types import Example
from finetune.decoding.chain import Floats
from finetune.models.classical.counting import Matrix
from finetune.models.classical.fitting import Fitted, best_l2, fitting
from finetune.models.classical.linear import Features, LinearModel, by_example, texts_of
from finetune.models.job import Job
from finetune.tasks.sequence_classification import TextTask

L2_GRID = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]
MANY_EXAMPLES = 5000  # from here on, a feature of just one text costs more than it tells


class _Objective(NamedTuple):
    loss: Callable[[Any, Floats], Loss]
    first_l2: float  # where the search begins
    default_l2: float  # the penalty where there is no dev data


_OBJECTIVES = {
    "classification": _Objective(softmax_loss, 0.1, 0.03),
    "multilabel": _Objective(sigmoid_loss, 1.0, 0.01),  # a weak penalty lets a rare label reach the threshold of a half
    "regression": _Objective(squared_loss, 3.0, 1.0),
}


@fitting
def fit(job: Job, task: TextTask) -> Fitted:
    defaults = VectorizerConfig("tfidf", 2, 5, min_count=2 if len(job.train.examples) >= MANY_EXAMPLES else 1)
    vectorizer, matrix = fit_vectorizer(job, task, defaults)
    model, l2 = fit_head(BagOfWordsModel, job, task, vectorizer, matrix)
    return model, vectorizer.config._asdict() | {"regularisation": l2}


def fit_head(
    kind: type[LinearModel], job: Job, task: TextTask, features: Features, matrix: Matrix
) -> tuple[LinearModel, float]:
    """The tuned model for the training examples' features, and its L2 penalty."""
    objective, targets = _OBJECTIVES[task.name], task.targets(job.train.examples)
    class_weights = np.ones(len(task.outputs), np.float32)
    if job.recipe.class_weights:
        class_weights = task.class_weights(targets).astype(np.float32)
    problem = Problem(matrix, objective.loss(targets, class_weights))
    solved: dict[float, Floats] = {}

    def model_at(l2: float) -> LinearModel:
        nearest = min(solved, key=lambda other: abs(np.log(other / l2)), default=None)
        start = solved[nearest] if nearest else np.zeros((matrix.shape[1] + 1, len(task.outputs)), np.float32)
        solved[l2] = problem.solve(l2, start)
        return kind(task, features, *problem.weights_and_bias(solved[l2]))

    dev = _answerable(job.dev, task)
    if not dev:
        l2 = job.recipe.regularisation or objective.default_l2
        return model_at(l2), l2
    dev_matrix = by_example(features(texts_of(dev)), len(dev))
    dev_loss = objective.loss(task.targets(dev), class_weights)

    def attempt(l2: float) -> tuple[float, LinearModel]:
        model = model_at(l2)
        loss, _ = dev_loss(model.scores_of(dev_matrix).logits)
        return loss, model

    given = job.recipe.regularisation
    l2, model = (given, model_at(given)) if given else best_l2(attempt, L2_GRID, objective.first_l2)
    model.job = task.tuned(dev, task.whole(dev), model.scores_of(dev_matrix))
    return model, l2


def _answerable(examples: Sequence[Example], task: TextTask) -> list[Example]:
    """A class that training lacks has no loss."""
    return [example for example in examples if example.label is None or example.label in task.outputs]
