"""Logistic regression, or ridge regression for a number, on any features."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.data.records import Example
from finetune.decoding.chain import Floats
from finetune.models.classical.bags import BagModel, Choices, learn_bag
from finetune.models.classical.counting import Matrix
from finetune.models.classical.fitting import Fitted, best_strength, fitting
from finetune.models.classical.linear import Features, LinearModel, by_example, texts_of
from finetune.models.classical.solver import Loss, Problem, sigmoid_loss, softmax_loss, squared_loss
from finetune.models.job import Job
from finetune.tasks.texts import TextTask

STRENGTHS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]
MANY_EXAMPLES = 5000  # from here on, a feature of just one text costs more than it tells


class _Way(NamedTuple):
    loss: Callable[[Any, Floats], Loss]
    start: float  # where the search begins
    blind: float  # the strength where there is no dev data


_WAYS = {
    "classification": _Way(softmax_loss, 0.1, 0.03),
    "multilabel": _Way(sigmoid_loss, 1.0, 0.01),  # a weak penalty lets a rare label reach the threshold of a half
    "regression": _Way(squared_loss, 3.0, 1.0),
}


@fitting
def fit(job: Job, task: TextTask) -> Fitted:
    usual = Choices("tfidf", 2, 5, min_count=2 if len(job.train.examples) >= MANY_EXAMPLES else 1)
    bag, matrix = learn_bag(job, task, usual)
    model, strength = fit_head(BagModel, job, task, bag, matrix)
    return model, bag.choices._asdict() | {"regularisation": strength}


def fit_head(
    kind: type[LinearModel], job: Job, task: TextTask, features: Features, matrix: Matrix
) -> tuple[LinearModel, float]:
    """The tuned model for the training examples' features, and the strength of its penalty."""
    way, targets = _WAYS[task.name], task.targets(job.train.examples)
    even = np.ones(len(task.outputs))
    balance = (task.class_weights(targets) if job.recipe.class_weights else even).astype("f")
    problem = Problem(matrix, way.loss(targets, balance))
    solved: dict[float, Floats] = {}

    def model_at(strength: float) -> LinearModel:
        nearest = min(solved, key=lambda other: abs(np.log(other / strength)), default=None)
        start = solved[nearest] if nearest else np.zeros((matrix.shape[1] + 1, len(task.outputs)), np.float32)
        solved[strength] = problem.solve(strength, start)
        return kind(task, features, *problem.weights_and_bias(solved[strength]))

    dev = _answerable(job.dev, task)
    if not dev:
        strength = job.recipe.regularisation or way.blind
        return model_at(strength), strength
    dev_matrix, dev_loss = by_example(features(texts_of(dev)), len(dev)), way.loss(task.targets(dev), balance)

    def attempt(strength: float) -> tuple[float, LinearModel]:
        model = model_at(strength)
        loss, _ = dev_loss(model.scores_of(dev_matrix).logits)
        return loss, model

    given = job.recipe.regularisation
    strength, model = (given, model_at(given)) if given else best_strength(attempt, STRENGTHS, way.start)
    model.job = task.tuned(dev, task.whole(dev), model.scores_of(dev_matrix))
    return model, strength


def _answerable(examples: Sequence[Example], task: TextTask) -> list[Example]:
    """A class that training lacks has no loss."""
    return [example for example in examples if example.label is None or example.label in task.outputs]
