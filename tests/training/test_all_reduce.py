"""Two real processes sum their gradients. Run as a module, this is one of them."""

import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from finetune.training.optimization import Optimizer, ParamGroup

SIZE = 4096


def gradient(rank):
    """(2, SIZE): for a weight in bf16, and for one in fp32."""
    return torch.randn(2, SIZE, generator=torch.Generator().manual_seed(rank))


def work(rank, folder):
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    half, full = (torch.nn.Parameter(torch.zeros(SIZE)) for _ in range(2))
    groups = {ParamGroup(False, 0.1, 0): [half], ParamGroup(True, 0.1, 0): [full]}
    optimizer = Optimizer(groups, 0, torch.amp.GradScaler(enabled=False))
    optimizer.accumulate((torch.stack([half.float(), full]) * gradient(rank)).sum(), first=True)
    optimizer.all_reduce()
    save_file({"sum": optimizer.totals[:-1].view(2, SIZE)}, folder / str(rank))
    torch.distributed.destroy_process_group()


def test_the_sum_in_bf16_is_the_exact_one_rounded_once_and_the_same_everywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    words = [sys.executable, "-m", "tests.training.test_all_reduce"]
    processes = [subprocess.Popen([*words, str(rank), tmp_path], cwd=Path(__file__).parents[2]) for rank in (0, 1)]
    assert [process.wait(100) for process in processes] == [0, 0]
    first, second = (load_file(tmp_path / str(rank))["sum"] for rank in (0, 1))
    exact = sum(gradient(rank)[0].bfloat16().float() for rank in (0, 1))
    assert torch.equal(first, second)
    assert torch.equal(first[0], exact.bfloat16().float())
    assert torch.equal(first[1], gradient(0)[1] + gradient(1)[1])


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
