"""One update, in one shape on every device: accumulate in fp32, sum across processes, step."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune.encoding.packs import Lessons, within_budget
from finetune.encoding.ragged import Ints
from finetune.errors import UserError
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.batch import Batch
from finetune.models.neural.graphs import Graphs
from finetune.models.neural.hardware import has_triton
from finetune.models.neural.pretrained import layers_of
from finetune.models.neural.training.optimiser import Optimiser
from finetune.models.neural.training.plan import Plan
from finetune.recipe import Recipe

# Off CUDA, running out of memory cannot be caught. A fixed budget also keeps a resumed run exact.
PORTABLE_TOKENS = 2048
COMPILED_FROM = 30_000  # updates: compiling takes about half a minute, and saves about a millisecond on each


class Stepper:
    def __init__(
        self,
        network: BaseNetwork[Any],
        optimiser: Optimiser,
        lessons: Lessons,
        plan: Plan,
        accelerator: Any,
        recipe: Recipe,
    ) -> None:
        self.network, self.optimiser, self.plan = network, optimiser, plan
        self._lessons, self._tokens, self._terms = lessons, lessons.tokens, lessons.terms
        self._accelerator, self._passes = accelerator, recipe.accumulation
        device = network.hardware.device
        # The tokens in a pass.
        self.budget = int(self._tokens.sum()) if device.type == "cuda" else PORTABLE_TOKENS * network.pack_factor
        # Recomputation keeps a generator's state on the host, which a replay would miss.
        self._graphs = Graphs(device) if _is_capturable(network) and not recipe.gradient_checkpointing else None
        if self._graphs and plan.steps >= COMPILED_FROM and has_triton(device):
            for layer in layers_of(network.transformer):
                layer.compile(dynamic=True)

    def __call__(self, step: int, items: Ints) -> Tensor:
        """Gives the update's mean loss, on the device."""
        accelerator, optimiser = self._accelerator, self.optimiser
        # Every process knows the whole update, so each can weigh its share without asking the others.
        weight = 1 / int(self._terms[items].sum())
        by_size = items[np.argsort(-self._tokens[items], kind="stable")]
        share = by_size[accelerator.process_index :: accelerator.num_processes]
        while not self._accumulated(step, share, weight):
            self._make_room(share)
        if accelerator.num_processes > 1:
            optimiser.totals.copy_(accelerator.reduce(optimiser.totals, "sum"))
        optimiser.set_rate(self.plan.rate_factor(step))
        return self._graphs.run("update", optimiser.update) if self._graphs else optimiser.update()

    def _accumulated(self, step: int, share: Ints, weight: float) -> bool:
        """False where memory ran out. The first pass replaces the totals, so trying again is safe."""
        self._seed_dropout(step)
        if not len(share):
            self.optimiser.totals.zero_()
            self.optimiser.scaler.scale(self.optimiser.totals[-1])  # a scaler starts up at its first loss
        parts = [part for part in np.array_split(share, self._passes) if len(part)]
        passes = [part[run] for part in parts for run in within_budget(self._tokens[part], self.budget)]
        try:
            for number, items in enumerate(passes):
                pack, learn = self._lessons.pack(items), partial(self._learn, first=number == 0)
                if self._graphs:
                    self._graphs.on_pack(number == 0, learn, pack, self._lessons.by_token, weight)
                else:
                    learn(*self.network.inputs(pack, weight))
        except torch.OutOfMemoryError:
            return False
        return True

    def _learn(self, batch: Batch, layout: object, *, first: bool) -> Tensor:
        return self.optimiser.accumulate(self.network.loss(batch, layout), first=first)

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a checkpoint needs no generator's state."""
        entropy = [self.plan.seed, step, self._accelerator.process_index]
        seed, device = int(np.random.SeedSequence(entropy).generate_state(1)[0]), self.network.hardware.device
        (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(seed)

    def _make_room(self, share: Ints) -> None:
        if self.budget < self._tokens[share].max():
            raise UserError("One example does not fit in memory. Lower max_length, or set gradient_checkpointing.")
        self.budget = math.floor(0.6 * min(self.budget, int(self._tokens[share].sum())))
        self._graphs = self._graphs and Graphs(self.network.hardware.device)
        torch.cuda.empty_cache()


def _is_capturable(network: BaseNetwork[Any]) -> bool:
    crf_fits = network.crf is None or network.crf.is_capturable(network.hardware.device)
    return network.has_flash and network.has_bf16_body and crf_fits
