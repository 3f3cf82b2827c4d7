"""One update, in one shape on every device: accumulate in fp32, sum across processes, step."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune.config import Recipe
from finetune.errors import UserError, is_out_of_memory
from finetune.fast.checks import HALF, network_probe
from finetune.fast.cuda_graphs import COMPILED_FROM, CompiledLayers, Graphs, replay_probe
from finetune.fast.paths import EXACT, ONE_LAYER, seed_generators
from finetune.models.network import Batch, Network
from finetune.tokenization.packing import EncodedDataset, Ints, within_budget
from finetune.training.optimization import Optimizer, Schedule, optimizer_probe

# Off CUDA, running out of memory can seldom be caught. A fixed budget also keeps a resumed run exact.
PORTABLE_TOKENS = 2048


class TrainStep:
    def __init__(
        self,
        network: Network[Any],
        optimizer: Optimizer,
        dataset: EncodedDataset,
        plan: Schedule,
        accelerator: Any,
        recipe: Recipe,
    ) -> None:
        self.network, self.optimizer, self.plan = network, optimizer, plan
        self._dataset, self._tokens, self._terms = dataset, dataset.tokens, dataset.terms
        self._window_lengths = dataset.window_lengths
        self._accelerator, self._passes = accelerator, recipe.accumulation
        self._device, self._fast_paths = network.hardware.device, network.hardware.fast_paths
        # The tokens in a pass.
        self.budget = 2**40 if self._device.type == "cuda" else PORTABLE_TOKENS * network.pack_factor
        self._graphs, self._compiled = Graphs(self._device), CompiledLayers(network.layers(), self._fast_paths)
        # Recomputation keeps a generator's state on the host, which a replay would miss.
        if not recipe.gradient_checkpointing:
            self._check_fast_paths()

    def __call__(self, step: int, items: Ints) -> Tensor:
        """Gives the update's mean loss, on the device."""
        accelerator, optimizer = self._accelerator, self.optimizer
        # Every process knows the whole update, so each can weigh its share without asking the others.
        weight = 1 / int(self._terms[items].sum())
        by_size = items[np.argsort(-self._tokens[items], kind="stable")]
        share = by_size[accelerator.process_index :: accelerator.num_processes]
        while not self._fast_paths.retrying(partial(self._accumulated, step, share, weight)):
            self._make_room(share)
        if accelerator.num_processes > 1:
            torch.distributed.all_reduce(optimizer.totals)  # in place, where Accelerate would copy the whole gradient
        optimizer.set_lr(self.plan.lr_factor(step))
        return self._fast_paths.retrying(self._update, ["cuda_graphs"])

    def _accumulated(self, step: int, share: Ints, weight: float) -> bool:
        """False where memory ran out. The first pass replaces the totals, so trying again is safe."""
        # Dropout is seeded from the step, so that a checkpoint needs no generator's state.
        entropy = [self.plan.seed, step, self._accelerator.process_index]
        seed_generators(self._device, int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        if not len(share):
            self.optimizer.totals.zero_()
            self.optimizer.scaler.scale(self.optimizer.totals[-1])  # a scaler starts up at its first loss
        parts = [part for part in np.array_split(share, self._passes) if len(part)]
        passes = [
            part[run]
            for part in parts
            for run in within_budget(self._window_lengths.take(part), self.budget, self.network.is_packed)
        ]
        try:
            for number, items in enumerate(passes):
                pack, learn = self._dataset.pack(items), partial(self._learn, first=number == 0)
                if self._replays:
                    self._graphs.on_pack(number == 0, learn, pack, self._dataset.per_token, weight)
                else:
                    learn(*self.network.inputs(pack, weight))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _learn(self, batch: Batch, layout: object, *, first: bool) -> Tensor:
        with self._compiled.in_use():
            return self.optimizer.accumulate(self.network.loss(batch, layout), first=first)

    def _update(self) -> Tensor:
        return self._graphs.run("update", self.optimizer.update) if self._replays else self.optimizer.update()

    def _make_room(self, share: Ints) -> None:
        windows = self._window_lengths.take(share).values
        tokens = int(windows.sum() if self.network.is_packed else len(windows) * windows.max())
        if self._replays:  # a new shape runs beside all the memory that the graphs hold
            self._fast_paths.turn_off("cuda_graphs", "memory ran out")
        elif self.budget < self._tokens[share].max():
            raise UserError("One example does not fit in memory. Lower max_length, or set gradient_checkpointing.")
        else:
            self.budget = int(0.6 * min(self.budget, tokens))
        self._graphs = Graphs(self._device)
        torch.cuda.empty_cache()

    @property
    def _is_capturable(self) -> bool:
        return self.optimizer.is_fused and (self.network.crf is None or "triton_crf" in self._fast_paths)

    @property
    def _replays(self) -> bool:
        return "cuda_graphs" in self._fast_paths and self._is_capturable

    def _check_fast_paths(self) -> None:
        network, fast_paths = self.network, self._fast_paths
        pack = self._dataset.pack(np.argsort(self._tokens)[len(self._tokens) // 2 :][:2])

        def replayed() -> list[Tensor]:
            loss = replay_probe(partial(self._learn, first=True), pack, network.per_token, self._device, fast_paths)
            return [loss.clone(), self.optimizer.totals[::17].clone(), optimizer_probe(self._device, fast_paths)]

        def compiled() -> list[Tensor]:
            with self._compiled.in_use():
                return network_probe(network, pack)

        if self._is_capturable:
            network.eval()
            fast_paths.check("cuda_graphs", replayed, [ONE_LAYER, ONE_LAYER, EXACT])
        network.train()
        if self.plan.steps >= COMPILED_FROM:
            fast_paths.check("compile", compiled, HALF)
