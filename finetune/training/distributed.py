"""Training on several GPUs or processes, through Accelerate. Run as a module, this is one of them."""

import atexit
import dataclasses
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from finetune.config import Recipe
from finetune.console import has_listener, ignore_broken_pipes, is_main_process, launched_processes, log
from finetune.errors import UserError
from finetune.fast.fast_paths import FastPaths, seeded
from finetune.models.device import DTYPES, Hardware, choose_device, gpus
from finetune.models.loading import fit_model
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.training.trackers import Relay, TrackedInputs


@contextmanager
def accelerated(recipe: Recipe) -> Iterator[tuple[Any, Hardware]]:
    """An Accelerator for one run. Its state is shared by the process, so it is cleared for the next run."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    launched: Any = os.environ.get("ACCELERATE_MIXED_PRECISION")
    hardware = Hardware.choose(recipe, launched if launched in DTYPES else "auto")
    # Under a launcher, CPU processes work together only when they are told that they are on the CPU.
    on_cpu = hardware.device.type == "cpu"
    shares_a_gpu = not on_cpu and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > len(gpus())
    state = PartialState(cpu=on_cpu, **{"backend": "gloo"} if shares_a_gpu else {})  # NCCL wants a card for each
    is_alone = state.num_processes == 1
    if is_alone and (launched_processes() or 1) > 1:
        raise UserError("Several processes need CUDA GPUs or the CPU. Use no launcher, or give --device cpu.")
    if not is_alone:
        atexit.register(state.destroy_process_group)
    AcceleratorState._reset_state()
    # The precision is the network's to apply, since its check may still change it.
    accelerator = Accelerator(cpu=on_cpu, mixed_precision="no")
    try:
        with hardware.in_use(), seeded(hardware.device):  # the caller's own random numbers are not ours to draw
            yield accelerator, hardware
    finally:
        AcceleratorState._reset_state(reset_partial_state=is_alone)


def share_failures(fast_paths: FastPaths) -> None:
    """Only the main process speaks, so it must hear of a path that has failed in another."""
    for name, reason in gather_object(list(fast_paths.failures.items())):
        if name not in fast_paths.failures:
            fast_paths.turn_off(name, f"in another process {reason}")


def agree(hardware: Hardware) -> None:
    """Processes sum their gradients as one flat buffer, so all must keep the same weights in the same precision."""
    fast_paths = hardware.fast_paths
    share_failures(fast_paths)
    precisions, in_bf16 = zip(*gather_object([(hardware.precision, "bf16_weights" in fast_paths)]), strict=True)
    if len(set(precisions)) > 1:
        log("The processes have no half precision in common, so fp32 is used.")
        hardware.precision = "fp32"
        if "flash_attention" in fast_paths:
            fast_paths.turn_off("flash_attention", "it needs half precision")
    if "bf16_weights" in fast_paths and not all(in_bf16):
        fast_paths.turn_off("bf16_weights", "another process cannot use it")


def fit_in_processes(inputs: TrainInputs) -> TrainResult:
    count, device, gpus = inputs.recipe.processes, choose_device(inputs.recipe.device).type, torch.cuda.device_count()
    if device == "cuda" and gpus < count:
        raise UserError(f"{count} processes were asked for, but this machine has {gpus} GPU{'s' * (gpus > 1)}.")
    if device not in ("cuda", "cpu"):
        raise UserError("Several processes need CUDA GPUs or the CPU. Leave processes unset.")
    if ":" in (inputs.recipe.device or ""):
        raise UserError(f"Each process takes a GPU of its own. Give --device {device}, and set CUDA_VISIBLE_DEVICES.")
    inputs = dataclasses.replace(inputs, recipe=dataclasses.replace(inputs.recipe, device=device))
    # A safe path keeps a script of the user's that is named finetune.py from being imported in our place.
    changes = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)), "PYTHONSAFEPATH": "1"}
    changes["PYTHONUNBUFFERED"] = "1"  # a warning left in the buffer of a broken pipe would fail the launcher's exit
    if inputs.recipe.fast_paths:  # glibc keeps freed memory for reuse, as it does for the command itself
        changes |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    with tempfile.TemporaryDirectory() as private:  # only this user can write there, so its pickles are our own
        folder = Path(private)
        relay, track = Relay(folder / "tracked"), None
        if isinstance(inputs, TrackedInputs):
            track, inputs = inputs.track, dataclasses.replace(inputs, track=relay.track)
        (folder / "inputs").write_bytes(pickle.dumps(inputs))
        # The workers watch this pipe, and end when it closes: with us, even if we are killed.
        errors = subprocess.DEVNULL if has_listener() else None
        command, environment = _command(count, folder), os.environ | changes
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors, env=environment) as launcher:
            while launcher.poll() is None and not any(folder.glob("error-*")):
                time.sleep(0.1)
                if track:
                    relay.forward(track)
        if track:
            relay.forward(track)
        for path in sorted(folder.glob("error-*")):
            raise UserError(path.read_text(encoding="utf-8"))
        if launcher.returncode or not (folder / "result").exists():
            raise UserError("A training process died, as reported above. The same command resumes the run.")
        result: TrainResult = pickle.loads((folder / "result").read_bytes())
    return result


def _command(count: int, folder: Path) -> list[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # --multi_gpu only chooses the launcher that starts real processes; on a CPU it does that too.
    options = f"--multi_gpu --num_machines 1 --num_processes {count} --mixed_precision no --dynamo_backend no"
    where = f"--machine_rank 0 --main_process_ip 127.0.0.1 --main_process_port {port}"
    launch = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *where.split()]
    return [*launch, "--module", "finetune.training.distributed", str(folder)]


def _work(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    inputs: TrainInputs = pickle.loads((folder / "inputs").read_bytes())
    try:
        result = fit_model(inputs if is_main_process() else dataclasses.replace(inputs, folders=None))
        if is_main_process():
            (folder / "result").write_bytes(pickle.dumps(result))
    except (UserError, OSError) as error:
        partial = folder / os.environ["RANK"]
        partial.write_text(str(error), encoding="utf-8", errors="backslashreplace")
        partial.rename(folder / f"error-{partial.name}")
        threading.Event().wait()  # for the parent to end us all, so that no other process fails for want of us
    except KeyboardInterrupt:
        pass


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    with ignore_broken_pipes():
        _work(Path(sys.argv[1]))
