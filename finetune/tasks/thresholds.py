"""Answers in which one label is given from a threshold of its own."""

from dataclasses import replace

from finetune.data.types import Prediction


def with_threshold(prediction: Prediction, label: str, threshold: float) -> Prediction:
    """For a class or one of several labels. A class below its threshold gives way to the best of the others."""
    probabilities = prediction.probabilities or {}
    is_given = probabilities[label] >= threshold
    if prediction.labels is not None:
        chosen = {*prediction.labels, label} if is_given else {*prediction.labels} - {label}
        return replace(prediction, labels=tuple(name for name in probabilities if name in chosen))
    best = label if is_given else max((name for name in probabilities if name != label), key=probabilities.__getitem__)
    return replace(prediction, label=best, score=probabilities[best])
