"""One update, in one shape on every device: accumulate in fp32, sum across processes, step."""

from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from finetune.config import Recipe
from finetune.errors import UserError, is_out_of_memory
from finetune.fast.cuda_graphs import CudaRunner
from finetune.fast.fast_paths import seed_generators
from finetune.models.network import Network
from finetune.tokenization.packing import Batch, Ints, PackedBatch, Ragged, within_budget
from finetune.training.optimization import Optimizer, optimizer_probe
from finetune.training.schedule import Schedule

# Off CUDA, running out of memory can seldom be caught. A fixed budget also keeps a resumed run exact.
PORTABLE_TOKENS = 2048


class TrainDataset(Protocol):
    """All that the loop asks of its data. An item is what a batch counts: a tagger's window, or a text's windows."""

    @property
    def lengths(self) -> Ragged:
        """(items, windows) in tokens."""

    @property
    def loss_terms(self) -> Ints:
        """(items, heads) how many terms each item adds to each head's loss."""

    @property
    def token_ids(self) -> Ints:
        """Every id that a batch can hold, in any order. Only the embeddings of these are trained."""

    def batch(self, indices: Ints, step: int) -> PackedBatch:
        """It may depend on the step, but on nothing else, so that a resumed run is exact."""


class TrainStep:
    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        dataset: TrainDataset,
        schedule: Schedule,
        accelerator: Any,
        recipe: Recipe,
        pass_tokens: int = 2**40,
    ) -> None:
        self.network, self.optimizer, self.schedule = network, optimizer, schedule
        self._dataset, self._accelerator, self._accumulation = dataset, accelerator, recipe.accumulation
        self._lengths, self._tokens, self._loss_terms = dataset.lengths, dataset.lengths.sums, dataset.loss_terms
        self._device, self._fast_paths = network.hardware.device, network.hardware.fast_paths
        # The tokens in a pass.
        self.budget = 2**40 if self._device.type == "cuda" else min(PORTABLE_TOKENS * network.batch_factor, pass_tokens)
        self._cuda = None
        # Recomputation keeps a generator's state on the host, which a replay would miss.
        if "flash_attention" in self._fast_paths and not recipe.gradient_checkpointing:
            typical = np.argsort(self._tokens)[len(self._tokens) // 2 :][:2]
            self._cuda = CudaRunner(network)
            self._cuda.check_training(self._probe, self._batch(typical, 0, typical), optimizer_probe, schedule.steps)

    def __call__(self, step: int, indices: Ints) -> Tensor:
        """Gives the update's mean loss, on the device."""
        accelerator, optimizer = self._accelerator, self.optimizer
        longest_first = indices[np.argsort(-self._tokens[indices], kind="stable")]
        share = longest_first[accelerator.process_index :: accelerator.num_processes]
        while not self._fast_paths.retrying(partial(self._accumulate, step, share, indices)):
            self._make_room(share)
        if accelerator.num_processes > 1:
            optimizer.all_reduce()
        optimizer.set_lr(self.schedule.lr_factor(step))
        return self._cuda.update(optimizer.update) if self._cuda else optimizer.update()

    def _accumulate(self, step: int, share: Ints, indices: Ints) -> bool:
        """False where memory ran out. The first pass replaces the totals, so trying again is safe."""
        # Dropout is seeded from the step, so that a checkpoint needs no generator's state.
        entropy = [self.schedule.seed, step, self._accelerator.process_index]
        seed_generators(self._device, int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        if not len(share):
            self.optimizer.totals.zero_()
            self.optimizer.scaler.scale(self.optimizer.totals[-1])  # a scaler starts up at its first loss
        try:
            for number, part in enumerate(self._passes(share)):
                packed, backward = self._batch(part, step, indices), partial(self._backward, first=number == 0)
                if self._cuda:
                    self._cuda.run(number == 0, backward, packed)
                else:
                    backward(self.network.collate(packed))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _passes(self, share: Ints) -> list[Ints]:
        passes = []
        for part in np.array_split(share, self._accumulation):
            batches = within_budget(self._lengths.take(part), self.budget, self.network.is_packed)
            passes += [part[indices] for indices in batches]
        return passes

    def _batch(self, part: Ints, step: int, indices: Ints) -> PackedBatch:
        """Every process knows the whole update's `indices`, so each can weigh its part without asking the others."""
        return replace(self._dataset.batch(part, step), loss_weights=1 / self._loss_terms[indices].sum(axis=0))

    def _backward(self, batch: Batch, *, first: bool) -> list[Tensor]:
        return [self.optimizer.accumulate(self.network.loss(batch), first=first)]

    def _probe(self, batch: Batch) -> list[Tensor]:
        """The loss, and a sample of its gradient."""
        [loss] = self._backward(batch, first=True)
        return [loss.clone(), self.optimizer.totals[::17].clone()]

    def _make_room(self, share: Ints) -> None:
        if self._cuda and self._cuda.give_up_graphs():
            return
        if self.budget < self._tokens[share].max():
            raise UserError("One example does not fit in memory. Lower max_length, or set gradient_checkpointing.")
        windows = self._lengths.take(share).values
        tokens = int(windows.sum() if self.network.is_packed else len(windows) * windows.max())
        self.budget = int(0.6 * min(self.budget, tokens))
        torch.cuda.empty_cache()
