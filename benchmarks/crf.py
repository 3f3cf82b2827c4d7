"""Times the CRF loss and decoding alone, in milliseconds: `python benchmarks/crf.py`."""

import timeit

import numpy as np
import torch

from finetune.data.schemes import Run, runs_from_tags, tag_set, tags_from_runs
from finetune.decoding.chain import Chain, constraints, continuations
from finetune.decoding.posterior import Posterior
from finetune.decoding.viterbi import viterbi
from finetune.models.neural.crf import CRF


def sample(lengths, tags, rng):
    """Gold tags with a run every ten words, and emissions of a tagger that is unsure of one word in thirty."""
    labels = sorted({tag[2:] for tag in tags[1:]})
    gold = []
    for length in lengths:
        starts = range(rng.integers(10), length - 2, 10)
        runs = [Run(start, start + rng.integers(1, 4), rng.choice(labels)) for start in starts]
        gold += map(tags.index, tags_from_runs(runs, length))
    emissions = rng.standard_normal((len(gold), len(tags)), np.float32)
    emissions[np.arange(len(gold)), gold] += np.where(rng.random(len(gold)) < 1 / 30, 3, 10)
    return emissions, np.array(gold)


def milliseconds(call):
    return 1000 * min(timeit.repeat(call, number=1, repeat=5))


def time_loss(lengths, tags, rng):
    emissions, gold = map(torch.from_numpy, sample(lengths, tags, rng))
    crf, bounds = CRF(constraints(tags, "bio")), torch.tensor([0, *lengths.cumsum()], dtype=torch.int32)
    return milliseconds(lambda: crf(emissions.requires_grad_(), gold, bounds).backward())


def time_decoding(lengths, tags, rng):
    emissions, _ = sample(lengths, tags, rng)
    allowed, continues = constraints(tags, "bio"), continuations(tags)
    chain = allowed + Chain(*(0.3 * rng.standard_normal(a.shape, np.float32) for a in vars(allowed).values()))
    path = viterbi(emissions, lengths, chain)
    starts, ends = np.array([run[:2] for run in runs_from_tags([tags[tag] for tag in path])]).T
    return (
        milliseconds(lambda: viterbi(emissions, lengths, allowed)),
        milliseconds(lambda: viterbi(emissions, lengths, chain)),
        milliseconds(lambda: Posterior(emissions, lengths, chain).run_probabilities(path, starts, ends, continues)),
    )


def main():
    rng = np.random.default_rng(0)
    sentences = rng.gamma(2, 7.5, 3450).astype(int) + 1
    for labels in (4, 18, 65):
        tags = tag_set(map(str, range(labels)), "bio")
        print(f"{len(tags)} tags")
        for name, lengths in {"32 sentences": sentences[:32], "16 x 300 words": np.full(16, 300)}.items():
            print(f"  loss and gradient, {name}: {time_loss(lengths, tags, rng):.2f}")
        for name, lengths in {"20 words": np.array([20]), "3,450 sentences": sentences}.items():
            times = time_decoding(lengths, tags, rng)
            print("  {}: constrained path {:.2f}, CRF path {:.2f}, run scores {:.2f}".format(name, *times))


if __name__ == "__main__":
    main()
