"""A run's state in one file of named tensors and JSON, replaced whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate.utils import broadcast, broadcast_object_list
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from finetune.console import log
from finetune.errors import UserError
from finetune.training.optimization import Optimizer

STATE_FILE = "state.safetensors"


class DevScore(NamedTuple):
    step: int
    score: float


@dataclass
class TrainerState:
    """All that a run knows besides its optimizer."""

    losses: list[float] = field(default_factory=list)  # of each update that has been read
    unread: list[Tensor] = field(default_factory=list)
    dev_scores: list[DevScore] = field(default_factory=list)
    best_weights: Tensor | None = None

    @property
    def step(self) -> int:
        return len(self.losses) + len(self.unread)

    @property
    def best(self) -> DevScore | None:
        """Of equal scores the latest, whose weights have trained longest."""
        return max(self.dev_scores, key=lambda dev: (dev.score, dev.step), default=None)

    def read_losses(self) -> None:
        self.losses += torch.stack(self.unread).tolist() if self.unread else []
        self.unread.clear()


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """An empty folder on the run's own disk. What a killed run left there is removed."""
    scratch = folder / "partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.unlink(missing_ok=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()


class Checkpoint:
    """Tensors go by their parameters' names, since the optimizer's order depends on the precision and fast paths."""

    def __init__(self, folder: Path | None, network: nn.Module, optimizer: Optimizer) -> None:
        """Only the main process has a folder, so machines need no shared disk."""
        self._folder, self._optimizer = folder, optimizer
        names = {parameter: name for name, parameter in network.named_parameters()}
        self._names = [names[parameter] for parameter in optimizer.parameters]

    def save(self, state: TrainerState) -> None:
        """A failure, such as a full disk, costs this checkpoint and not the run."""
        if self._folder is None:
            return
        state.read_losses()
        scaler = self._optimizer.scaler.state_dict()
        saved = {"losses": state.losses, "dev_scores": state.dev_scores, "scaler": scaler}
        try:
            with scratch_in(self._folder) as scratch:
                save_file(self.tensors(state.best_weights), scratch / STATE_FILE, {"state": json.dumps(saved)})
                with (scratch / STATE_FILE).open("rb+") as file:
                    os.fsync(file.fileno())
                (scratch / STATE_FILE).replace(self._folder / STATE_FILE)
        except (OSError, SafetensorError) as error:
            log(f"Could not write a checkpoint ({error}). The last one is whole.")

    def restore(self, accelerator: Any) -> TrainerState:
        """Bring every process to the main one's state: that of its checkpoint, or else its first weights."""
        optimizer, path = self._optimizer, self._folder and self._folder / STATE_FILE
        saved, best = self._read(path) if path and path.exists() else (None, None)
        if accelerator.num_processes > 1:
            saved, has_best = broadcast_object_list([saved, best is not None])
            broadcast([optimizer.master, optimizer.moments, optimizer.steps] if saved else optimizer.master)
            if has_best:
                best = torch.empty_like(optimizer.master) if best is None else best.to(optimizer.master.device)
                best = broadcast(best).cpu()
        optimizer.refresh()
        if saved is None:
            return TrainerState()
        if saved["scaler"]:
            optimizer.scaler.load_state_dict(saved["scaler"])
        return TrainerState(saved["losses"], [], [DevScore(*dev) for dev in saved["dev_scores"]], best)

    def tensors(self, best: Tensor | None = None) -> dict[str, Tensor]:
        """Views of the optimizer's state. It has no moments after its last update."""
        optimizer = self._optimizer
        flats = {"weights": optimizer.master} | dict(zip(("exp_avg", "exp_avg_sq"), optimizer.moments, strict=False))
        flats |= {} if best is None else {"best": best}
        return {"step": optimizer.steps[:1]} | {
            f"{prefix}/{name}": view
            for prefix, flat in flats.items()
            for name, view in zip(self._names, optimizer.views(flat), strict=True)
        }

    def _read(self, path: Path) -> tuple[dict[str, Any], Tensor | None]:
        optimizer = self._optimizer
        try:
            with safe_open(path, "pt") as file:
                names = file.keys()
                prefixes = {name.partition("/")[0] for name in names}
                if "master" in prefixes:
                    raise UserError(
                        f"An earlier finetune wrote {path} without the names of its weights, so they cannot be put "
                        "back safely. Finish the run with that version, or delete the file to start the run again."
                    )
                best = torch.zeros_like(optimizer.master, device="cpu") if "best" in prefixes else None
                for name, view in self.tensors(best).items():
                    if "exp_avg" in prefixes or not name.startswith("exp_avg"):
                        view.copy_(file.get_tensor(name).view_as(view))
                optimizer.steps.fill_(float(optimizer.steps[0]))
                return json.loads(file.metadata()["state"]), best
        except (SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{path} is damaged or of another model ({error}). Delete it to start the run again."
            ) from error
