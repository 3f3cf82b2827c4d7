"""The whole `predict` command in one process and in several, with a model that uses one core.

python -m benchmarks.processes [ROWS] [PROCESSES]
"""

import csv
import filecmp
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import finetune

SAMPLE = Path(__file__).parents[1] / "recipes/samples/classifier/train.csv"


def write_texts(path: Path, rows: int) -> None:
    """Each is two of the sample's texts."""
    with SAMPLE.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    draw = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        writer.writerows((number, " ".join(draw.sample(texts, 2))) for number in range(rows))


def main(rows: int = 500_000, processes: int = 2) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, source = Path(scratch, "run"), Path(scratch, "texts.csv")
        finetune.train(train=SAMPLE, model="logistic", out=run, progress=False)
        write_texts(source, rows)
        print("| Processes | Rows | Time | Rows a second | Speed-up |\n|---|---|---|---|---|")
        times, outputs = [], []
        for count in (1, processes):
            outputs.append(Path(scratch, f"{count}.jsonl"))
            words = "predict", run, source, "--out", outputs[-1], "--processes", count
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "finetune", *map(str, words)], check=True)
            times.append(seconds := time.perf_counter() - start)
            print(f"| {count} | {rows:,} | {seconds:.1f} s | {rows / seconds:,.0f} | {times[0] / seconds:.2f}x |")
        if not filecmp.cmp(*outputs, shallow=False):
            sys.exit("The outputs differ.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
