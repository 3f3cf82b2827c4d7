"""Taggers from 100 sentences, alone and with the other training sentences unlabelled.

Usage: python -m benchmarks.few_tags DATA [--sets snips-slots wnut17] [--draws 1]
DATA holds the public data sets.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import finetune
from benchmarks.time_to_score import SETS, write_splits
from benchmarks.workload import read
from finetune.registry import SENTENCE_ENCODER

LABELLED = 100


def run(folder, seed, has_unlabelled):
    """There is no dev data, as is usual with so few labels."""
    rows = read(folder / "train.jsonl")
    random.Random(seed).shuffle(rows)
    settings = {"unlabelled": [{"tokens": row["tokens"]} for row in rows[LABELLED:]]} if has_unlabelled else {}
    with tempfile.TemporaryDirectory() as out:
        started, test = time.process_time(), folder / "test.jsonl"
        finetune.train(model=SENTENCE_ENCODER, train=rows[:LABELLED], test=test, seed=seed, out=out, **settings)
        seconds, metrics = time.process_time() - started, json.loads(Path(out, "metrics.json").read_text())
    held_out = metrics["training"].get("self_training", "alone")
    return f"F1 {100 * metrics['test']['f1']:.1f} in {seconds:.0f} s, {held_out}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["snips-slots", "wnut17"])
    parser.add_argument("--draws", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as folder:
            write_splits(arguments.data, name, Path(folder))
            for seed in range(arguments.draws):
                for has_unlabelled in (False, True):
                    print(f"{name}, draw {seed}: {run(Path(folder), seed, has_unlabelled)}", flush=True)


if __name__ == "__main__":
    main()
