"""Training in several processes on this machine. Run as a module, this is one of them."""

import dataclasses
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from finetune.errors import UserError
from finetune.messages import is_main_process
from finetune.models.job import Job, Outcome


def launched_processes() -> int | None:
    """How many processes a launcher such as torchrun has started, if one has."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else None


def fit_in_processes(job: Job) -> Outcome:
    import torch

    from finetune.models.neural.hardware import best_device

    count, device, gpus = job.recipe.processes, best_device().type, torch.cuda.device_count()
    if device == "cuda" and gpus < count:
        raise UserError(f"{count} processes were asked for, but this machine has {gpus} GPU{'s' * (gpus > 1)}.")
    if device not in ("cuda", "cpu"):
        raise UserError("Several processes need CUDA GPUs or the CPU. Leave processes unset.")
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    with tempfile.TemporaryDirectory() as private:  # only this user can write there, so its pickles are our own
        folder = Path(private)
        (folder / "job").write_bytes(pickle.dumps(job))
        # The workers watch this pipe, and end when it closes: with us, even if we are killed.
        with subprocess.Popen(_command(count, folder), stdin=subprocess.PIPE, env=os.environ | threads) as launcher:
            launcher.wait()
        results = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("result-*"))]
    for result in results:
        if isinstance(result, Exception):
            raise result
    if launcher.returncode or not results:
        raise UserError("A training process died, as reported above. The same command resumes the run.")
    outcome: Outcome = results[0]
    return outcome


def _command(count: int, folder: Path) -> list[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # --multi_gpu only chooses the launcher that starts real processes; on a CPU it does that too.
    options = f"--multi_gpu --num_machines 1 --num_processes {count} --mixed_precision no --dynamo_backend no"
    where = f"--machine_rank 0 --main_process_ip 127.0.0.1 --main_process_port {port}"
    launch = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *where.split()]
    return [*launch, "--module", "finetune.workflows.processes", str(folder)]


def _work(folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from finetune.models.neural.training.fit import fit

    job: Job = pickle.loads((folder / "job").read_bytes())
    result: Outcome | Exception
    try:
        _, result = fit(job if is_main_process() else dataclasses.replace(job, folders=None))
    except (UserError, OSError) as error:
        result = error
    except KeyboardInterrupt:
        return
    (folder / f"result-{os.environ['RANK']}").write_bytes(pickle.dumps(result))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
