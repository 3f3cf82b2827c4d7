"""Memory and time at scale: training on millions of rows, LoRA beside full tuning, and `tune` beside one run.

Usage: python -m benchmarks.scale DATA rows [--rows 100000 1000000 5000000]
       python -m benchmarks.scale DATA lora | large | tune
DATA holds the public data sets. Memory is summed over the command and its workers, on Linux.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.page import processor
from finetune.registry import SENTENCE_ENCODER


class Usage(NamedTuple):
    seconds: float
    resident: float  # the peak, in GB
    private: float  # the peak of what no file backs
    said_at: dict[str, float]  # when each line of progress came, by its first word


def measured(*words):
    started, said_at, lines, peaks = time.perf_counter(), {}, [], np.zeros(2)
    command = [sys.executable, "-m", "finetune", *map(str, words)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def listen():
        for line in process.stderr:
            lines.append(line)
            said_at.setdefault(line.partition(" ")[0], time.perf_counter() - started)

    listener = threading.Thread(target=listen)
    listener.start()
    while process.poll() is None:
        with suppress(psutil.Error):
            found = [own.memory_info() for own in (process, *process.children(recursive=True))]
            resident, shared = sum(own.rss for own in found), sum(own.shared for own in found)
            peaks = np.maximum(peaks, [resident, resident - shared])
        time.sleep(0.2)
    listener.join()
    if process.returncode:
        sys.exit("".join(lines))
    return Usage(time.perf_counter() - started, *peaks / 1e9, said_at)


def banking77(data):
    with (data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def write_rows(data, count, path):
    """Each is the first half of one Banking77 text and the second half of another, so few are alike."""
    rows = [(text.split(), label) for text, label in banking77(data)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for first, second in np.random.default_rng(0).integers(len(rows), size=(count, 2)).tolist():
            (start, label), (end, _) = rows[first], rows[second]
            writer.writerow([" ".join(start[: len(start) // 2 + 1] + end[len(end) // 2 :]), label])


def rows(arguments, folder):
    print("| Rows | Before the first update | Rows a second | Peak resident | Peak private |\n|--:|--:|--:|--:|--:|")
    for count in arguments.rows:
        write_rows(arguments.data, count, folder / "rows.csv")
        words = "--train", folder / "rows.csv", "--model", SENTENCE_ENCODER, "--max-steps", 30
        usage = measured("train", *words, "--out", folder / str(count))
        ready = usage.said_at["Settings:"]
        cells = f"{ready:.0f} s | {count / ready:,.0f} | {usage.resident:.2f} GB | {usage.private:.2f} GB"
        print(f"| {count:,} | {cells} |", flush=True)


def random_encoder(folder, **sizes):
    """Random weights take the time and memory of trained ones."""
    import transformers

    config = transformers.AutoConfig.from_pretrained("FacebookAI/roberta-base", **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base").save_pretrained(folder)
    return folder


def adapted(arguments, folder, model, choices, steps):
    """On NCBI disease, with a dev split so small that it takes no time."""
    train, dev = folder / "train.conll", folder / "dev.conll"
    sentences = (arguments.data / "ncbi_disease_iobes" / "train.tsv").read_text(encoding="utf-8").split("\n\n")
    train.write_text("\n\n".join(sentences[8:]), encoding="utf-8")
    dev.write_text("\n\n".join(sentences[:8]), encoding="utf-8")
    print("| Training | An update | Peak resident | Peak private |\n|---|--:|--:|--:|")
    for number, choice in enumerate(choices):
        out = folder / str(number)
        usage = measured(
            "train",
            "--train",
            train,
            "--dev",
            dev,
            "--model",
            model,
            "--max-steps",
            steps,
            "--out",
            out,
            "--drop-labels",
            *choice,
        )
        seconds = json.loads((out / "metrics.json").read_bytes())["training"]["seconds"] / steps
        print(
            f"| {' '.join(choice) or 'Full'} | {seconds:.2f} s | {usage.resident:.2f} GB | {usage.private:.2f} GB |",
            flush=True,
        )


def lora(arguments, folder):
    adapted(arguments, folder, "dslim/bert-base-NER", [[], ["--lora", "16"]], 16)


def large(arguments, folder):
    sizes = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
    adapted(arguments, folder, random_encoder(folder / "encoder", **sizes), [["--lora", "16"]], 6)


def tune(arguments, folder):
    """On the first 15 labels of Banking77."""
    labels = list(dict.fromkeys(label for _, label in banking77(arguments.data)))[:15]
    for split in ("train", "test"):
        with (arguments.data / "banking77" / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            kept = [row for number, row in enumerate(csv.reader(file)) if not number or row[1] in labels]
        with (folder / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(kept)
    words = "--train", folder / "train.csv", "--test", folder / "test.csv", "--model", SENTENCE_ENCODER
    print("| Command | Time | Test accuracy |\n|---|--:|--:|")
    for command in (["train"], ["tune", "--trials", "12", "--learning-rate", "3e-3"]):
        usage = measured(*command, *words, "--out", folder / command[0])
        accuracy = json.loads((folder / command[0] / "metrics.json").read_bytes())["test"]["accuracy"]
        print(f"| `{' '.join(command)}` | {usage.seconds:.0f} s | {100 * accuracy:.2f} |", flush=True)


def main():
    parts = {part.__name__: part for part in (rows, lora, large, tune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 5_000_000])
    arguments = parser.parse_args()
    print(f"{processor()}.\n")
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments, Path(folder))


if __name__ == "__main__":
    main()
