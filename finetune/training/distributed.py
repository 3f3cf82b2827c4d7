"""Training in several processes on this machine. Run as a module, this is one of them."""

import dataclasses
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from finetune.console import ignore_broken_pipes, is_main_process
from finetune.errors import UserError
from finetune.models.job import Job, Outcome
from finetune.models.neural.fast.memory import keep_freed_memory


def fit_in_processes(job: Job) -> Outcome:
    import torch

    from finetune.models.device import choose_device

    count, device, gpus = job.recipe.processes, choose_device(job.recipe.device).type, torch.cuda.device_count()
    if device == "cuda" and gpus < count:
        raise UserError(f"{count} processes were asked for, but this machine has {gpus} GPU{'s' * (gpus > 1)}.")
    if device not in ("cuda", "cpu"):
        raise UserError("Several processes need CUDA GPUs or the CPU. Leave processes unset.")
    if ":" in (job.recipe.device or ""):
        raise UserError(f"Each process takes a GPU of its own. Give --device {device}, and set CUDA_VISIBLE_DEVICES.")
    job = dataclasses.replace(job, recipe=dataclasses.replace(job.recipe, device=device))
    # A safe path keeps a script of the user's that is named finetune.py from being imported in our place.
    changes = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)), "PYTHONSAFEPATH": "1"}
    changes["PYTHONUNBUFFERED"] = "1"  # a warning left in the buffer of a broken pipe would fail the launcher's exit
    with tempfile.TemporaryDirectory() as private:  # only this user can write there, so its pickles are our own
        folder = Path(private)
        (folder / "job").write_bytes(pickle.dumps(job))
        # The workers watch this pipe, and end when it closes: with us, even if we are killed.
        with subprocess.Popen(_command(count, folder), stdin=subprocess.PIPE, env=os.environ | changes) as launcher:
            while launcher.poll() is None and not any(folder.glob("error-*")):
                time.sleep(0.1)
        for path in sorted(folder.glob("error-*")):
            raise UserError(path.read_text(encoding="utf-8"))
        if launcher.returncode or not (folder / "outcome").exists():
            raise UserError("A training process died, as reported above. The same command resumes the run.")
        outcome: Outcome = pickle.loads((folder / "outcome").read_bytes())
    return outcome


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
    from finetune.training.trainer import fit

    job: Job = pickle.loads((folder / "job").read_bytes())
    if job.recipe.fast_paths:
        keep_freed_memory()
    try:
        outcome = fit(job if is_main_process() else dataclasses.replace(job, folders=None))
        if is_main_process():
            (folder / "outcome").write_bytes(pickle.dumps(outcome))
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
