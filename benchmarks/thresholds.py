"""How often a threshold keeps its precision on new data, on the rare labels of GoEmotions; and whether a tagger's
certainty is the probability that its whole answer is right, on SNIPS. Nothing is chosen on test.

python -m benchmarks.thresholds DATA_FOLDER
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import finetune
from finetune.config import DataConfig, Recipe
from finetune.data.labels import count_labels
from finetune.data.load import read_corpus
from finetune.metrics.decision import choose_threshold
from finetune.metrics.spans import span_matches
from finetune.models.loading import fit_model
from finetune.models.train_records import TrainInputs
from finetune.workflows.decisions import MIN_POSITIVES, out_of_fold_answers

PRECISIONS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def thresholds(folder: Path) -> None:
    """The steps of `train --positive`, with one set of models for all the labels and precisions."""
    names = str(folder / "labels.txt")
    config = DataConfig.parse(
        {"task": "multilabel", "header": False, "text_column": 1, "label_column": 2, "labels": names}
    )
    corpora = [read_corpus(folder / f"{split}.tsv", config) for split in ("train", "dev", "test")]
    rare = sorted(label for label, count in count_labels(corpora[1].examples).items() if count < MIN_POSITIVES)
    train, dev, test = (
        [replace(example, labels=tuple(sorted({*example.labels} & {*rare}))) for example in corpus.examples]
        for corpus in corpora
    )
    inputs = TrainInputs(Recipe(model="logistic"), None, replace(corpora[0], examples=train), dev, None)
    fitted = fit_model(inputs)
    inputs = replace(inputs, recipe=replace(inputs.recipe, regularisation=fitted.chosen["regularisation"]))
    on_dev, answers = list(zip(dev, fitted.model.stream(dev), strict=True)), list(fitted.model.stream(test))
    print(f"{len(rare)} labels: {', '.join(rare)}")
    for source, pairs in (("dev and folds", [*on_dev, *out_of_fold_answers(inputs, train)]), ("dev alone", on_dev)):
        print(f"\n{source}\nP, promised, reached; mean precision and recall: chosen, the usual answers, at 0.5")
        for wanted in PRECISIONS:
            rows = []
            for label in rare:
                threshold = choose_threshold(label, wanted, *zip(*pairs, strict=True), source).threshold
                if threshold is not None:
                    gold = np.array([label in example.labels for example in test])
                    scores = np.array([answer.probabilities[label] for answer in answers])
                    given = np.array([scores >= threshold, [label in a.labels for a in answers], scores >= 0.5])
                    right = (given & gold).sum(axis=1)
                    rows.append(np.ravel([right / given.sum(axis=1).clip(1), right / gold.sum()], "F"))
            means = np.round(100 * np.mean(rows, axis=0), 1) if rows else ""
            print(wanted, len(rows), sum(row[0] >= wanted for row in rows), means, flush=True)


def certainty(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        model = finetune.train(model="hmm", task="ner", train=folder / "train", dev=folder / "dev", out=f"{out}/run")
    test = model.labelled(folder / "test")
    for name, scale in (("calibrated", model.task_spec.certainty_scale), ("as it was", None)):
        model.task_spec = replace(model.task_spec, certainty_scale=scale)
        answers, sure = zip(*model.with_certainty(test), strict=True)
        right = np.array([span_matches(*pair).is_right for pair in zip(test, answers, strict=True)])
        bins = (np.arange(1, 15) / 15).searchsorted(sure)
        error = np.abs(np.bincount(bins, sure - right.astype(float))).sum() / len(test)
        print(f"{name}: certainty {np.mean(sure):.3f}, wholly right {right.mean():.3f}, calibration error {error:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds goemotions/ and snips/")
    data = parser.parse_args().data
    certainty(data / "snips")
    thresholds(data / "goemotions")
