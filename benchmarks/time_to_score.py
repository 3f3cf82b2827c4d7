"""How soon finetune reaches the test score of a tuned Trainer. Rewrites its section of docs/how-it-works/speed.md.

Usage: python -m benchmarks.time_to_score DATA [--sets wnut17] [--seeds 3] [--runs FILE]
DATA holds the public data sets. Every run is kept in FILE, so a stopped benchmark goes on where it was.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.page import PAGE, processor, write_section
from finetune.config import Recipe
from finetune.data.words import tags_from_spans, token_bounds
from finetune.registry import SENTENCE_ENCODER
from finetune.workflows.splits import read_splits

SETS = {
    "wnut17": {
        "train": "wnut17/wnut17train.conll",
        "dev": "wnut17/emerging.dev.conll",
        "test": "wnut17/emerging.test.annotated",
    },
    "ncbi-disease": {"train": "ncbi_disease_iobes"},
    "banking77": {"train": "banking77"},
    "snips-slots": {"train": "snips"},
}
RATES, MAX_EPOCHS, WITHIN = (1e-4, 2e-4, 4e-4), 6, 0.3


class Point(NamedTuple):
    """The mean of the seeds."""

    epochs: int | None  # None for finetune's default
    score: float
    seconds: float


class Race(NamedTuple):
    rate: float
    peer: Point
    ours: list[Point]  # by epochs, up to the first that reaches the peer
    default: Point

    @property
    def lead(self):
        return self.peer.seconds / self.ours[-1].seconds if self.ours[-1].score >= self.peer.score else None


def write_splits(data, name, folder):
    """Both sides read the same files. Banking77's dev split is the one that finetune makes."""
    settings = {split: data / path for split, path in SETS[name].items()}
    for split, corpus in read_splits(Recipe.parse(settings | {"task": None if name == "banking77" else "ner"})).items():
        rows = (
            {"tokens": e.tokens, "tags": tags_from_spans(e.spans, token_bounds(e.tokens))}
            if e.tokens
            else {"text": e.text, "label": e.label}
            for e in corpus.examples
        )
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


class Runs:
    def __init__(self, path, name, folder, seeds):
        self._path, self._name, self._folder, self._seeds = path, name, folder, range(seeds)

    def peer(self, rate, epochs, split, seeds=None):
        def run(seed):
            out = python("benchmarks.tuned_trainer", self._folder, SENTENCE_ENCODER, rate, epochs, seed, split)
            return json.loads(out.splitlines()[-1])[split]

        return self._mean(f"Trainer {rate:g} {split}", epochs, run, seeds or self._seeds)

    def ours(self, epochs):
        def run(seed):
            with tempfile.TemporaryDirectory() as out:
                words = "--train", self._folder, "--model", SENTENCE_ENCODER, "--seed", seed, "--out", out
                python("finetune", "train", *words, *(("--epochs", epochs) if epochs else ()))
                scores = json.loads(Path(out, "metrics.json").read_text())["test"]
            return 100 * scores["accuracy" if self._name == "banking77" else "f1"]

        return self._mean("finetune", epochs, run, self._seeds)

    def _mean(self, who, epochs, run, seeds):
        known = json.loads(self._path.read_text()) if self._path.exists() else {}
        keys = {seed: f"{self._name}, {who}, {epochs or 'default'} epochs, seed {seed}" for seed in seeds}
        for seed, key in keys.items():
            if key not in known:
                started = time.perf_counter()
                known[key] = run(seed), time.perf_counter() - started
                self._path.write_text(json.dumps(known, indent=1))
                print(key, known[key], file=sys.stderr)
        return Point(epochs, *map(statistics.fmean, zip(*(known[key] for key in keys.values()), strict=True)))


def python(*words):
    done = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def race(runs):
    """The peer is tuned on dev with one seed. Only its last runs are timed, and those score no dev data."""
    rate = max(RATES, key=lambda rate: runs.peer(rate, MAX_EPOCHS, "dev", [0]).score)
    on_dev = [runs.peer(rate, epochs, "dev", [0]) for epochs in range(1, MAX_EPOCHS + 1)]
    best = max(point.score for point in on_dev)
    peer = runs.peer(rate, next(point.epochs for point in on_dev if point.score >= best - WITHIN), "test")
    ours = [runs.ours(1)]
    while ours[-1].score < peer.score and len(ours) < MAX_EPOCHS:
        ours.append(runs.ours(len(ours) + 1))
    return Race(rate, peer, ours, runs.ours(None))


def table(races):
    def cell(point):
        return f"{point.score:.1f} in {point.seconds:.0f} s"

    rows = [
        f"| {name} | {cell(own.peer)}; rate {own.rate:g}, {own.peer.epochs} epochs "
        f"| {cell(own.ours[-1])}; `--epochs {own.ours[-1].epochs}` "
        f"| {f'{own.lead:.1f}x' if own.lead else 'not reached'} | {cell(own.default)} |"
        for name, own in races.items()
    ]
    lines = ["| Data | Tuned Trainer | finetune | Sooner by | finetune's defaults |", "|---|---|---|--:|---|", *rows]
    leads = [own.lead for own in races.values()]
    mean = [f"The geometric mean is {statistics.geometric_mean(leads):.1f}x."] if all(leads) else []
    return "\n\n".join(["\n".join(lines), *mean])


def draw(races, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(races), 3), layout="constrained")
    for axes, (name, own) in zip(figure.subplots(1, len(races), squeeze=False)[0], races.items(), strict=True):
        points = sorted([*own.ours, own.default], key=lambda point: point.seconds)
        axes.plot([point.seconds for point in points], [point.score for point in points], "o-", label="finetune")
        axes.plot(own.peer.seconds, own.peer.score, "s", label="Tuned Trainer")
        axes.axhline(own.peer.score, color="grey", linewidth=0.5)
        axes.set(title=name, xlabel="Whole command, s", ylabel="Test score", xlim=(0, None))
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, help="run just these, and write nothing")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/time-to-score.json"))
    arguments, races = parser.parse_args(), {}
    arguments.runs.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.sets or SETS:
        with tempfile.TemporaryDirectory() as folder:
            write_splits(arguments.data, name, Path(folder))
            races[name] = race(Runs(arguments.runs, name, Path(folder), arguments.seeds))
    section = f"{processor()}; seeds: {arguments.seeds}.\n\n{table(races)}"
    print(section)
    if not arguments.sets:
        draw(races, PAGE.with_name("time-to-score.png"))
        write_section("time to score", f"{section}\n\n![Test score against time](time-to-score.png)")


if __name__ == "__main__":
    main()
