"""The time of the CRF's loss and gradient on one batch, as a training step runs them."""

import statistics

import numpy as np
import torch

from benchmarks import workload
from benchmarks.contestants import seconds_of
from finetune.config import DeviceConfig
from finetune.crf.loss import CRF, numpy_loss
from finetune.crf.viterbi import allowed_transitions
from finetune.data.tag_schemes import tag_set
from finetune.fast.cuda_graphs import Graphs
from finetune.fast.triton_crf import triton_loss
from finetune.models.device import Hardware


def crf_seconds(types, batch_size):
    """The mean over 20 batches of sentences."""
    device, tags = Hardware.choose(DeviceConfig()).device, tag_set(map(str, range(types)), "bio")
    crf = CRF(allowed_transitions(tags, "bio")).to(device)

    def time_batch(seed):
        graphs = Graphs(device) if device.type == "cuda" else None
        lengths = [len(row["tokens"]) for row in workload.texts("sentences", batch_size, seed)]
        bounds = torch.tensor([0, *np.cumsum(lengths)], dtype=torch.int32, device=device)
        emissions = torch.randn(sum(lengths), len(tags), device=device, requires_grad=True)
        gold = torch.zeros(sum(lengths), dtype=torch.int64, device=device)

        def step():
            loss = crf(emissions, gold, bounds, compute=triton_loss if graphs else numpy_loss)
            return torch.autograd.grad(loss, [emissions, *crf.parameters()])[0]

        return statistics.median(seconds_of(graphs.run_update, step) if graphs else seconds_of(step) for _ in range(7))

    return statistics.fmean(map(time_batch, range(20)))
