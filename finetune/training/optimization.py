"""AdamW over one flat fp32 master copy of the weights."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

ALIGNMENT = 64  # elements; kernels are fastest on aligned addresses


class ParamGroup(NamedTuple):
    """Parameters that learn alike lie side by side in memory, the fp32 ones last."""

    is_fp32: bool
    lr: float
    weight_decay: float


class Optimizer:
    """Takes over the parameters' memory: they become views of the master, or of its bf16 copy."""

    def __init__(
        self,
        groups: Mapping[ParamGroup, Sequence[nn.Parameter]],
        max_norm: float,
        scaler: torch.amp.GradScaler,
        fused: bool = False,
    ) -> None:
        self.is_fused = fused
        self.parameters = [parameter for members in groups.values() for parameter in members]
        self.scaler, self._max_norm = scaler, max_norm or torch.inf
        self._starts = [0, *accumulate(-(-p.numel() // ALIGNMENT) * ALIGNMENT for p in self.parameters)]
        self._bf16_count = sum(len(members) for group, members in groups.items() if not group.is_fp32)
        device = self.parameters[0].device

        self.master = torch.zeros(self._starts[-1], device=device)
        self._bf16 = torch.empty(self._starts[self._bf16_count], dtype=torch.bfloat16, device=device)
        masters = self.views(self.master)
        working = self.views(self._bf16)[: self._bf16_count] + masters[self._bf16_count :]
        for parameter, master, view in zip(self.parameters, masters, working, strict=True):
            master.copy_(parameter.detach())
            parameter.data = view
        self.refresh()

        # The loss rides behind the gradient, so that processes sum both at once.
        self.totals = torch.zeros(len(self.master) + 1, device=device)
        self._gradient, self._loss = self.totals[:-1], self.totals[-1]
        self._slots = self.views(self._gradient)
        self.moments = torch.zeros(2, len(self.master), device=device)
        self.steps = torch.zeros(len(groups), device=device)
        self._peak_lrs = torch.tensor([group.lr for group in groups], device=device)
        self._lrs = self._peak_lrs.clone()
        edges = [self._starts[index] for index in (0, *accumulate(map(len, groups.values())))]
        self._groups = [(slice(*ends), group.weight_decay) for group, ends in zip(groups, pairwise(edges), strict=True)]
        self.master.grad = self._gradient
        self.param_groups = [{"params": [self.master]}]  # where a GradScaler looks for the gradient

    def views(self, flat: Tensor) -> list[Tensor]:
        """Each parameter's place in a flat buffer, as far as the buffer goes."""
        places = zip(self._starts, self.parameters, strict=False)
        return [flat[start : start + p.numel()].view(p.shape) for start, p in places if start < len(flat)]

    def accumulate(self, loss: Tensor, *, first: bool) -> Tensor:
        """Add a loss and its gradient to the totals, in fp32. The first of an update replaces them."""
        gradients = torch.autograd.grad(self.scaler.scale(loss), self.parameters, materialize_grads=True)
        combine = torch._foreach_copy_ if first else torch._foreach_add_
        split = self._bf16_count  # a list of one type takes one kernel
        if split:
            combine(self._slots[:split], gradients[:split])
        combine([*self._slots[split:], self._loss], [*gradients[split:], loss.detach()])
        return self._loss

    def all_reduce(self) -> None:
        """Sum the totals of all processes. A gradient that was computed in bf16 travels so, in half the bytes."""
        split = len(self._bf16)
        if split:
            half = self.totals[:split].bfloat16()
            torch.distributed.all_reduce(half)
            self.totals[:split] = half
        torch.distributed.all_reduce(self.totals[split:])  # in place, where Accelerate would make a copy

    def set_lr(self, factor: float) -> None:
        torch.mul(self._peak_lrs, factor, out=self._lrs)

    def update(self) -> Tensor:
        """Clip and step, without waiting for the device. Gives the loss, or NaN where the update had to be skipped."""
        self.scaler.unscale_(self)  # type: ignore[arg-type]
        norm = self._gradient.dot(self._gradient).sqrt()
        grad_scale, overflowed = (norm / self._max_norm).clamp(min=1), ~(norm + self._loss).isfinite()
        if self.is_fused and not self.master.is_mps:  # the kernel divides and skips as it goes
            self._adamw(grad_scale=grad_scale, found_inf=overflowed.float())
        elif not overflowed:
            self._gradient.div_(grad_scale)
            self._adamw()
        self.scaler.update()
        self.refresh()
        return self._loss.masked_fill(overflowed, torch.nan)

    def _adamw(self, grad_scale: Tensor | None = None, found_inf: Tensor | None = None) -> None:
        """The function, since the class starts CUDA even for a run on the CPU, and warns around graphs."""
        for number, (part, weight_decay) in enumerate(self._groups):
            adamw(
                params=[self.master[part]],
                grads=[self._gradient[part]],
                exp_avgs=[self.moments[0, part]],
                exp_avg_sqs=[self.moments[1, part]],
                max_exp_avg_sqs=[],
                state_steps=[self.steps[number]],
                foreach=False,
                fused=self.is_fused,
                grad_scale=grad_scale,
                found_inf=found_inf,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._lrs[number],
                weight_decay=weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def refresh(self) -> None:
        """Make the working weights follow the master."""
        self._bf16.copy_(self.master[: len(self._bf16)])

    def release(self) -> None:
        """Give the parameters their fp32 weights back, each in memory of its own. No update can follow."""
        # Freed first, or the copies would be the run's peak.
        self.master.grad = None
        self.moments = self.totals = self._gradient = self._loss = self._bf16 = self.master.new_empty(0)
        self._slots = []
        for parameter, master in zip(self.parameters, self.views(self.master), strict=True):
            parameter.data = master.clone()


def optimizer_probe(
    device: torch.device, fused: bool, run: Callable[[Callable[[], Tensor]], Tensor] | None = None
) -> Tensor:
    """How a few made-up weights move in updates that are clipped, change their rate, and once overflow."""
    first, second = (nn.Parameter(part.to(device) / 10) for part in torch.randn(2, 100))
    groups = {ParamGroup(True, 0.1, 0.1): [first], ParamGroup(True, 0.2, 0.0): [second]}
    optimizer = Optimizer(groups, 1.0, torch.amp.GradScaler(enabled=False), fused)
    before = optimizer.master.clone()
    for factor, size in [(0.5, 1.0), (1.0, 30.0), (1.0, torch.nan), (0.25, 0.01)]:
        optimizer.accumulate(size * (first - second).square().sum(), first=True)
        optimizer.set_lr(factor)
        if run:
            run(optimizer.update)
        else:
            optimizer.update()
    return optimizer.master - before
