"""finetune beside Trainer and pipeline, in turn, on this device. Rewrites its table in docs/how-it-works/speed.md."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from benchmarks import workload
from benchmarks.crf_share import crf_seconds
from benchmarks.page import processor, write_section
from finetune.config import DeviceConfig
from finetune.models.device import Hardware

SENTENCE_BATCH = 32


class Race(NamedTuple):
    title: str
    job: str
    kind: str
    count: int
    peers: tuple[str, ...]
    batch_size: int = 0
    epochs: int = 0
    family: str = "bert"


def races(on_gpu):
    """A CPU gets less data, and no compiled peer: compiling would take longer than the run."""
    trainers, pipelines = ("default", "tuned", "compiled")[: 2 + on_gpu], ("default", "tuned")
    epochs = 3 if on_gpu else 1
    return {
        "sentences": Race(
            "Training, sentences", "train", "sentences", 14_000 if on_gpu else 1600, trainers, SENTENCE_BATCH, epochs
        ),
        "documents": Race(
            "Training, documents", "train", "documents", 1600 if on_gpu else 64, trainers[not on_gpu :], 16, epochs
        ),
        "mpnet": Race("Training MPNet", "train", "sentences", 1000, ("tuned",), SENTENCE_BATCH, 1, "mpnet"),
        "deberta": Race("Training DeBERTa", "train", "sentences", 1000, ("tuned",), SENTENCE_BATCH, 1, "deberta-v2"),
        "many": Race("Raw text to spans", "many", "sentences", 20_000 if on_gpu else 2000, pipelines),
        "one": Race("One sentence, warm", "one", "sentences", 200, pipelines),
    }


def run(*words):
    """A contestant's figures, with the wall time of its process."""
    started = time.perf_counter()
    # Through a shell, because a process inherits its parent's peak memory.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "benchmarks.contestants", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {"wall": time.perf_counter() - started}


def race_rows(race, model, folder):
    """The table's rows, and finetune's seconds for an example."""
    data = workload.write(folder / "data.jsonl", workload.texts(race.kind, race.count, seed=1))
    title = f"{race.title}: {race.count:,}" + (f" x {race.epochs}, batch {race.batch_size}" if race.epochs else "")
    rows, ours = [], None
    for name in ("finetune", *race.peers):
        found = run(race.job, name, model, data, race.batch_size, race.epochs)
        ours = ours or found["seconds"]
        who = name if name == "finetune" else f"{'Trainer' if race.epochs else 'pipeline'}, {name}"
        lead = "" if name == "finetune" else f"{found['seconds'] / ours:.2f}x"
        memory = (found["gpu_bytes"] or found["host_bytes"]) / 1e9
        cells = [
            "" if rows else title,
            who,
            f"{1 / found['seconds']:,.1f}",
            lead,
            f"{found['wall']:.1f}",
            f"{memory:.2f}",
        ]
        rows.append(f"| {' | '.join(cells)} |")
        print(rows[-1], file=sys.stderr)
    return rows, ours


def crf_line(step_seconds):
    shares = (
        f"{crf_seconds(types, SENTENCE_BATCH) / step_seconds:.1%} with {2 * types + 1} tags" for types in (4, 18, 65)
    )
    return f"The CRF's share of an update on sentences: {', '.join(shares)}."


def stream_line(folder):
    """With a tiny encoder, whose own memory hides nothing and which gets through a million lines."""
    model = workload.save_tagger(
        folder / "tiny", hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    lines, found = "".join(" ".join(row["tokens"]) + "\n" for row in workload.texts("sentences", 10_000)), []
    for copies in (1, 100):
        (folder / "lines.txt").write_text(lines * copies)
        peak = run("stream", "finetune", model, folder / "lines.txt")["host_bytes"]
        found.append(f"{peak / 1e9:.2f} GB for {10_000 * copies:,} lines")
    return f"Peak host memory of `finetune predict`, with a one-layer encoder: {', '.join(found)}."


def machine(hardware):
    return torch.cuda.get_device_name() if hardware.device.type == "cuda" else processor()


def main():
    hardware = Hardware.choose(DeviceConfig())
    every = races(hardware.device.type == "cuda")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*every, "stream"], action="append", help="run just these, and write nothing")
    only = parser.parse_args().only
    rows, notes = [], []
    with tempfile.TemporaryDirectory() as scratch:
        model_of = cache(lambda family: workload.save_tagger(Path(scratch) / family, family))
        for name, race in every.items():
            if not only or name in only:
                found, seconds = race_rows(race, model_of(race.family), Path(scratch))
                rows += found
                notes += [crf_line(seconds * SENTENCE_BATCH)] if name == "sentences" else []
        notes += [stream_line(Path(scratch))] if not only or "stream" in only else []
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    setup = f"{machine(hardware)}, {hardware.precision}; {versions}."
    header = "| Work | By | Examples a second | finetune's lead | Whole command, s | Peak memory, GB |"
    section = "\n\n".join([setup, "\n".join([header, "|---|---|--:|--:|--:|--:|", *rows]), *notes])
    print(section)
    if not only:
        write_section(hardware.device.type, section)


if __name__ == "__main__":
    main()
