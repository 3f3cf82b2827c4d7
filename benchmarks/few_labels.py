"""Classifiers from few labels at the default settings, beside SetFit.

Usage: python -m benchmarks.few_labels DATA [--sets banking77] [--sizes 0 1 5 10] [--setfit PYTHON]
DATA holds the public data sets, and PYTHON is the interpreter of an environment that has setfit.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import finetune
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.registry import SENTENCE_ENCODER

MAX_UNLABELLED = 10_000
SETFIT = """
import json, sys, time
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
train, test = (Dataset.from_list(rows) for rows in json.load(sys.stdin))
started, model = time.process_time(), SetFitModel.from_pretrained(sys.argv[1])
arguments = TrainingArguments(num_iterations=20, output_dir=sys.argv[2], save_strategy="no", report_to="none")
Trainer(model=model, args=arguments, train_dataset=train).train()
right = [answer == gold for answer, gold in zip(model.predict(list(test["text"])), test["label"])]
print(json.dumps([float(sum(right) / len(right)), time.process_time() - started]))
"""


def read(data, name, split):
    """Of GoEmotions, the rows that have one label."""
    settings = {"task": "classification"}
    if name == "goemotions":
        settings = {"task": "multilabel", "labels": (str(data / name / "labels.txt"),)}
    examples = read_corpus(data / name, DataConfig(**settings), split).examples
    return [{"text": e.text, "label": min(e.label_names)} for e in examples if len(e.label_names) == 1]


def draw(rows, size, seed):
    """That many of each class, and the other texts."""
    shuffled, taken, chosen, rest = random.Random(seed).sample(rows, len(rows)), defaultdict(int), [], []
    for row in shuffled:
        taken[row["label"]] += 1
        (chosen if taken[row["label"]] <= size else rest).append(row)
    return chosen, [row["text"] for row in rest[:MAX_UNLABELLED]]


def ours(rows, test, size, seed, has_unlabelled):
    chosen, unlabelled = draw(rows, size, seed)
    settings = {"train": chosen} if size else {"labels": sorted({row["label"] for row in rows})}
    settings |= {"unlabelled": unlabelled} if has_unlabelled else {}
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        finetune.train(model=SENTENCE_ENCODER, test=test, seed=seed, out=out, **settings)
        seconds, metrics = time.process_time() - started, json.loads(Path(out, "metrics.json").read_text())
    accuracy = metrics["test"]["accuracy"]
    found = {"accuracy": 100 * accuracy, "calibration error": metrics["test"]["calibration_error"], "seconds": seconds}
    recalls = [scores["recall"] for scores in metrics["test"]["per_label"].values() if scores["support"]]
    found["mean recall"] = 100 * statistics.fmean(recalls)
    if own := metrics.get("cross_validation"):
        found |= {
            "own score": 100 * own["accuracy"],
            "within": own["interval"]["low"] <= accuracy <= own["interval"]["high"],
            "mean recall within": own["interval"]["low"] <= statistics.fmean(recalls) <= own["interval"]["high"],
        }
    return found


def setfit(python, rows, test, size, seed):
    with tempfile.TemporaryDirectory() as out:
        data = json.dumps([draw(rows, size, seed)[0], test])
        done = subprocess.run(
            [python, "-c", SETFIT, SENTENCE_ENCODER, out], input=data, text=True, stdout=subprocess.PIPE, check=True
        )
    accuracy, seconds = json.loads(done.stdout.splitlines()[-1])
    return {"accuracy": 100 * accuracy, "seconds": seconds}


def show(title, draws):
    means = (f"{key} {statistics.fmean(found[key] for found in draws):.4g}" for key in draws[0])
    print(f"{title}: {', '.join(means)}; each: {[round(found['accuracy'], 1) for found in draws]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["banking77", "snips", "goemotions"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[0, 1, 5, 10])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave out the runs with unlabelled texts")
    parser.add_argument("--setfit", metavar="PYTHON")
    arguments = parser.parse_args()
    for name in arguments.sets:
        rows, test = (read(arguments.data, name, split) for split in ("train", "test"))
        for size in arguments.sizes:
            seeds = range(arguments.draws if size else 1)
            for title, has_unlabelled in [("alone", False), ("with unlabelled texts", True)][: 2 - arguments.alone]:
                show(
                    f"{name}, {size} a class, {title}", [ours(rows, test, size, seed, has_unlabelled) for seed in seeds]
                )
            if arguments.setfit and size > 1:
                show(
                    f"{name}, {size} a class, SetFit",
                    [setfit(arguments.setfit, rows, test, size, seed) for seed in seeds],
                )


if __name__ == "__main__":
    main()
