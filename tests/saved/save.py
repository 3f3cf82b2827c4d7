"""Saves a tiny model of each kind in today's format, with its answers: python -m tests.saved.save

Run it once for each new format version. What is already there is never replaced.
"""

import dataclasses
import json
import shutil
import tempfile
from pathlib import Path

import finetune
from finetune.baseline_models.small_networks import DEFAULTS
from finetune.cli.main import main as command
from finetune.models.metadata import FORMAT_VERSION
from finetune.registry import MODELS
from tests import tiny, toys

HERE = Path(__file__).parent
TASKS = {
    "majority": "pos",
    "random": "classification",
    "naive-bayes": "classification",
    "logistic": "multilabel",
    "hmm": "pos",
    "feature-crf": "ner",
    "fasttext": "regression",
    "cnn": "classification",
    "bilstm": "ner",
    "embeddings": "classification",
    "encoder": "ner",
    "sentence": "classification",
}


def answers(folder, task):
    texts = [row.get("text") or " ".join(row["tokens"]) for row in toys.rows(task, 5, seed=9)]
    return json.loads(json.dumps([dataclasses.asdict(answer) for answer in finetune.load(folder).predict(texts)]))


def keep(source, target, task):
    shutil.copytree(source, target / "model", ignore=shutil.ignore_patterns("README.md"))
    (target / "answers.json").write_text(json.dumps(answers(target, task)) + "\n", encoding="utf-8")


def main():
    assert {*TASKS, "onnx"} == MODELS.keys()
    for key, defaults in DEFAULTS.items():  # the sizes are saved with a model, so narrow ones show as much
        DEFAULTS[key] = defaults._replace(small_config=defaults.small_config._replace(width=16, size=16))
    with tempfile.TemporaryDirectory() as scratch:
        scratch, target = Path(scratch), HERE / f"format-{FORMAT_VERSION}"
        encoder = tiny.save_encoder(scratch / "bert", "bert", hidden_size=16, num_hidden_layers=1)
        own = {
            "encoder": {"model": encoder, "learning_rate": 5e-3, "epochs": 12, "precision": "fp32"},
            "sentence": {"model": encoder, "method": "frozen", "precision": "fp32"},
            "embeddings": {"sentence_encoder": encoder, "precision": "fp32"},
        }
        for kind, task in TASKS.items():
            if (target / kind).exists():
                continue
            parts = {"train": toys.rows(task, 160, 1), "dev": toys.rows(task, 60, 2)}
            finetune.train(**{"model": kind, "task": task, "out": scratch / kind} | parts | own.get(kind, {}))
            keep(scratch / kind / "model", target / kind, task)
        if not (target / "onnx").exists():
            assert command(["export", str(target / "encoder"), str(scratch / "onnx")]) == 0
            keep(scratch / "onnx", target / "onnx", "ner")


if __name__ == "__main__":
    main()
