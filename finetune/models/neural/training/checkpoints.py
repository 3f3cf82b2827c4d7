"""A run's state in one file of tensors and JSON, replaced whole or not at all."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast, broadcast_object_list
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from finetune.errors import UserError
from finetune.messages import say
from finetune.models.neural.training.loop import DevScore, Progress
from finetune.models.neural.training.optimiser import Optimiser

STATE_FILE = "state.safetensors"


def save(folder: Path, optimiser: Optimiser, progress: Progress) -> None:
    """A failure, such as a full disk, costs this checkpoint and not the run."""
    progress.read_losses()
    tensors = _tensors(optimiser) | ({} if progress.best_weights is None else {"best": progress.best_weights})
    facts = {"losses": progress.losses, "dev_scores": progress.dev_scores, "scaler": optimiser.scaler.state_dict()}
    partial = folder / "partial"
    try:
        folder.mkdir(exist_ok=True)
        for leftover in set(folder.iterdir()) - {folder / STATE_FILE}:
            leftover.unlink()
        save_file(tensors, partial, {"facts": json.dumps(facts)})
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(folder / STATE_FILE)
    except (OSError, SafetensorError) as error:
        partial.unlink(missing_ok=True)
        say(f"Could not write a checkpoint ({error}). The last one is whole, and training goes on.")


def restore(folder: Path | None, optimiser: Optimiser, accelerator: Any) -> Progress:
    """Bring every process to the main one's state: that of its checkpoint, or else its first weights.

    Only the main process has a folder, so machines need no shared disk.
    """
    facts, best = _read(folder / STATE_FILE, optimiser) if folder and (folder / STATE_FILE).exists() else (None, None)
    if accelerator.num_processes > 1:
        facts, has_best = broadcast_object_list([facts, best is not None])
        broadcast(_tensors(optimiser) if facts else optimiser.master)
        if has_best:
            best = broadcast(torch.empty_like(optimiser.master) if best is None else best.to(accelerator.device)).cpu()
    optimiser.refresh()
    if facts is None:
        return Progress()
    if facts["scaler"]:
        optimiser.scaler.load_state_dict(facts["scaler"])
    return Progress(facts["losses"], [], [DevScore(*dev) for dev in facts["dev_scores"]], best)


def _read(path: Path, optimiser: Optimiser) -> tuple[dict[str, Any], torch.Tensor | None]:
    try:
        with safe_open(path, "pt") as file:
            for name, tensor in _tensors(optimiser).items():
                tensor.copy_(file.get_tensor(name))
            names = file.keys()
            return json.loads(file.metadata()["facts"]), file.get_tensor("best").clone() if "best" in names else None
    except (SafetensorError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged or of another model ({error}). Delete it to start the run again."
        ) from error


def _tensors(optimiser: Optimiser) -> dict[str, torch.Tensor]:
    return {"master": optimiser.master, "moments": optimiser.moments, "steps": optimiser.steps}
