"""The cross-validated score from a part of the labels, which shows whether more of them would pay."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from finetune.data.store import Indices
from finetune.data.types import Example, Prediction
from finetune.metrics.score import score
from finetune.registry import TaskName

SHARES = (0.25, 0.5, 1)


def learning_curve(
    task: TaskName,
    examples: Sequence[Example],
    folds: Indices,
    predict: Callable[[Indices, Indices], Sequence[Prediction]],
    from_all: Sequence[Prediction] = (),
) -> list[tuple[int, float]]:
    """The mean number of training examples, and the score. `predict` trains on some rows and answers for others.

    `from_all` has the answers of the last point, fold by fold, where they are known already.
    """
    held = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    gold, curve = [examples[number] for rows in held for number in rows.tolist()], {}
    for share in SHARES:
        trained = [_thinned(examples, np.flatnonzero(folds != fold), share) for fold in range(len(held))]
        if (size := round(sum(map(len, trained)) / len(held))) not in curve:
            answers = (answer for rows in zip(trained, held, strict=True) for answer in predict(*rows))
            curve[size] = score(task, gold, from_all if share == 1 and from_all else list(answers)).headline[1]
    return list(curve.items())


def error_ratio(share: float) -> float:
    """The errors of a model trained on all the labels, over those from this share. They seldom fall any faster."""
    return math.sqrt(share)


def _thinned(examples: Sequence[Example], rows: Indices, share: float) -> Indices:
    """That share of the rows with each set of labels, and at least one. A smaller share is part of a larger one."""
    groups = defaultdict(list)
    for row in np.random.default_rng(0).permutation(rows).tolist():
        groups[frozenset(examples[row].label_names)].append(row)
    return np.sort([row for group in groups.values() for row in group[: math.ceil(share * len(group))]])
