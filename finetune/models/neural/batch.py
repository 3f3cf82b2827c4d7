"""A pack as tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from finetune.tokenization.packing import Pack


class Batch(NamedTuple):
    """The fields of a Pack, with the same shapes."""

    ids: Tensor
    types: Tensor
    positions: Tensor
    bounds: Tensor
    picks: Tensor
    pick_bounds: Tensor
    owners: Tensor
    targets: Tensor
    weight: Tensor  # () what the summed loss is multiplied by

    @classmethod
    def of(cls, pack: Pack, weight: float = 1.0) -> "Batch":
        """On the host. Kernels want their bounds in 32 bits."""
        arrays = {name: rows.astype(np.int32) if name.endswith("bounds") else rows for name, rows in vars(pack).items()}
        return cls(**{name: torch.from_numpy(rows) for name, rows in arrays.items()}, weight=torch.tensor(weight))

    def token_windows(self) -> Tensor:
        """(tokens,) the window of each token."""
        return torch.bucketize(torch.arange(len(self.ids), device=self.ids.device), self.bounds[1:], right=True)

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cuda":  # from pinned memory, the host need not wait for the copy
            return Batch(*(part.pin_memory().to(device, non_blocking=True) for part in self))
        return Batch(*(part.to(device) for part in self))
