"""Run folders, interruptions and several processes, with real processes and real signals."""

import resource
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch

from tests import tiny, toys

FINETUNE = [sys.executable, "-m", "finetune"]


@pytest.fixture(scope="module")
def words(encoder, tmp_path_factory):
    """A run with dropout, a CRF and best weights, long enough to interrupt."""
    folder = tmp_path_factory.mktemp("data")
    train, dev = (toys.write(folder / f"{size}.jsonl", toys.rows("ner", size, size)) for size in (90, 20))
    options = "--epochs 12 --batch-size 4 --learning-rate 1e-3 --patience 0"
    return ["train", "--model", str(encoder()), "--train", str(train), "--dev", str(dev), *options.split()]


def changed(words, flag, value):
    """A flag is given once, so its value is replaced."""
    return [value if before == flag else word for before, word in zip(["", *words], words, strict=False)]


@pytest.fixture(scope="module")
def unbroken(words, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    subprocess.run([*FINETUNE, *words, "--out", out], check=True, capture_output=True)
    return out


def started(words, run, **options):
    """A training process that has written a checkpoint."""
    process = subprocess.Popen(
        [*FINETUNE, *words, "--checkpoint-seconds", "0.1"], stderr=subprocess.PIPE, text=True, **options
    )
    while not (run / "checkpoint" / "state.safetensors").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def assert_same_run(found, expected):
    for name in ("model.safetensors", "crf.safetensors"):
        assert (found / "model" / name).read_bytes() == (expected / "model" / name).read_bytes()
    assert tiny.metrics_of(found)["training"]["losses"] == tiny.metrics_of(expected)["training"]["losses"]
    assert not (found / "checkpoint").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_the_same_command_ends_with_the_weights_of_an_unbroken_run(
    words, unbroken, command, tmp_path, monkeypatch, stop
):
    monkeypatch.chdir(tmp_path)
    run = tmp_path / "runs" / "ner-1"
    process = started(words, run)
    process.send_signal(signal.SIGSTOP)
    assert "Another process is training" in command(*words, "--out", run)[2]
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if stop == signal.SIGINT else -9)

    assert "has not finished" in command("predict", run, "--text", "a")[2]
    status, _, errors = command(*changed(words, "--dev", words[4]), "--out", run, "--seed", 4)
    assert status == 2
    assert "its seed is 0, not 4; its dev data differs" in errors
    assert "Resuming from update" in command(*words)[2]
    assert_same_run(run, unbroken)


def test_a_full_disk_leaves_the_last_checkpoint_whole(words, unbroken, command, tmp_path):
    words = [*words, "--out", str(tmp_path)]
    process = started(words, tmp_path)
    process.kill()
    process.communicate()
    checkpoint = (tmp_path / "checkpoint" / "state.safetensors").read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    full = subprocess.run(
        [*FINETUNE, *words, "--checkpoint-seconds", "0.3"], preexec_fn=limit_files, capture_output=True, text=True
    )
    assert full.returncode == 2
    assert "Could not write a checkpoint" in full.stderr
    assert "Traceback" not in full.stderr
    assert [path.read_bytes() for path in (tmp_path / "checkpoint").iterdir()] == [checkpoint]
    assert command(*words)[0] == 0
    assert_same_run(tmp_path, unbroken)


def test_a_finished_run_is_replaced_only_when_asked(words, command, tmp_path):
    words = [*changed(words, "--epochs", 1), "--out", tmp_path]
    assert command(*words)[0] == 0
    (tmp_path / "notes.txt").write_text("mine")
    files = ["metrics.json", "model", "notes.txt", "recipe.yaml", "report.html"]
    assert "holds a finished run" in command(*words, "--no-crf")[2]
    assert "its own input" in command(*changed(words, "--model", tmp_path), "--overwrite")[2]
    assert command(*words, "--overwrite", "--max-length", 9999)[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == files
    assert (tmp_path / "model" / "crf.safetensors").exists()
    assert command(*words, "--no-crf", "--overwrite")[0] == 0
    assert not (tmp_path / "model" / "crf.safetensors").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == files


@pytest.mark.parametrize("detour", ["", "new/.."])
def test_a_foreign_folder_is_never_written_to(words, command, tmp_path, detour):
    (tmp_path / "recipe.yaml").write_text("epochs: 3")
    status, _, errors = command(*words, "--out", tmp_path / detour, "--overwrite")
    assert (status, "is not a run" in errors) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("recipe.yaml", "epochs: 3")]


def test_a_run_is_not_written_into_its_data(encoder, command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    toys.write(tmp_path / "train.jsonl", toys.rows("ner", 5))
    assert "its own input" in command("train", "--model", encoder(), "--train", "~", "--out", tmp_path / "run")[2]


def test_a_stray_rank_variable_is_no_launcher(words, command, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    command(*changed(words, "--epochs", 1), "--out", tmp_path)
    assert (tmp_path / "metrics.json").exists()


def test_runs_are_numbered(words, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert command(*changed(words, "--epochs", 1))[0] == 0
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["ner-1", "ner-2"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(launcher, words, folder):
    """Two processes, whose main one leaves its run in `folder`/0/run."""
    torchrun = f"torch.distributed.run --master-addr 127.0.0.1 --master-port {free_port()}"
    starts = {
        "processes": [[*FINETUNE, *words, "--processes", "2"]],
        "torchrun": [f"{torchrun} --nproc-per-node 2"],
        "accelerate": [f"accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {free_port()}"],
        "two machines": [f"{torchrun} --nnodes 2 --node-rank {rank}" for rank in range(2)],
    }[launcher]
    processes = []
    for number, start in enumerate(starts):
        full = start if isinstance(start, list) else [sys.executable, "-m", *start.split(), "-m", "finetune", *words]
        (folder / str(number)).mkdir(exist_ok=True)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen([*full, "--out", "run"], cwd=folder / str(number), **options))
    output = "".join(process.communicate(timeout=200)[0] for process in processes)
    assert not any(process.returncode for process in processes), output
    return output


@pytest.mark.parametrize(
    ("launcher", "kind", "count"),
    [
        ("processes", "ner", 17),  # the last batch has one example, so one process has none
        ("torchrun", "classification", 19),
        ("accelerate", "ner", 1),
        ("two machines", "ner", 19),
        ("processes", "joint", 19),
        ("processes", "nested", 40),  # with context and partial labels too
    ],
)
def test_two_processes_give_the_losses_and_scores_of_one(encoder, command, tmp_path, launcher, kind, count):
    splits = {"train": count, "dev": 7, "test": 5}
    words = [
        "train",
        "--model",
        str(encoder()),
        *["--dropout", "0", "--precision", "fp32", "--epochs", "4", "--batch-size", "8", "--learning-rate", "2e-3"],
    ]
    for split, size in splits.items():
        rows = toys.rows(kind, size, seed=5)
        rows = toys.with_documents_and_gaps(rows) if kind == "nested" else rows
        words += [f"--{split}", str(toys.write(tmp_path / f"{split}.jsonl", rows))]
    words += {"joint": ["--task", "joint"], "nested": ["--document-column", "part"]}.get(kind, [])
    assert command(*words, "--out", tmp_path / "one")[0] == 0
    output = launch(launcher, words, tmp_path)

    one, two = tiny.metrics_of(tmp_path / "one"), tiny.metrics_of(tmp_path / "0" / "run")
    assert two["training"]["processes"] == 2
    assert two["training"]["losses"] == pytest.approx(one["training"]["losses"], rel=1e-4)
    assert two["training"]["dev_scores"] == one["training"]["dev_scores"]
    assert all(two[split]["per_label"] == one[split]["per_label"] for split in ("dev", "test"))
    assert output.count("Test scores") == output.count("cannot help") == 1
    assert not (tmp_path / "1" / "run").exists()


@pytest.mark.slow
def test_two_launched_processes_share_data_on_disk_and_sum_in_bf16(encoder, command, tmp_path):
    rows = [
        row | {"text": f"{row['text']} {number:b}", "note": "x" * 2000}
        for number, row in enumerate(toys.rows("classification", 6000))
    ]
    words = ["train", "--model", str(encoder()), "--train", str(toys.write(tmp_path / "train.jsonl", rows))]
    words += [
        "--dropout",
        "0",
        "--precision",
        "bf16",
        "--max-steps",
        "40",
        "--batch-size",
        "16",
        "--learning-rate",
        "2e-3",
    ]
    assert command(*words, "--out", tmp_path / "one")[0] == 0
    output = launch("torchrun", words, tmp_path)
    one, two = (tiny.metrics_of(run)["training"] for run in (tmp_path / "one", tmp_path / "0" / "run"))
    assert (two["processes"], "bf16_weights" in two["fast_paths"]) == (2, True), output
    assert two["losses"] == pytest.approx(one["losses"], rel=0.02)
    assert not (tmp_path / "0" / "run" / ".work").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_a_resumed_run_and_two_ranks_follow_an_unbroken_run(words, tmp_path, monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    words = [*words, "--dropout", "0", "--accumulation", "2"]
    process = started([*words, "--out", str(tmp_path / "resumed")], tmp_path / "resumed")
    process.kill()
    process.communicate()
    for name in ("resumed", "unbroken"):
        subprocess.run([*FINETUNE, *words, "--out", tmp_path / name], check=True)
    launch("torchrun", words, tmp_path)
    expected = tiny.metrics_of(tmp_path / "unbroken")
    assert expected["training"]["device"] == "cuda"
    for found in (tiny.metrics_of(tmp_path / "resumed"), tiny.metrics_of(tmp_path / "0" / "run")):
        assert found["training"]["losses"] == pytest.approx(expected["training"]["losses"], abs=0.05)
        assert found["dev"]["f1"] == pytest.approx(expected["dev"]["f1"], abs=0.05)


@pytest.mark.slow
def test_two_processes_end_with_their_parent_and_resume_exactly(words, command, tmp_path):
    words = [*words, "--processes", "2", "--out"]
    process = started([*words, str(tmp_path / "broken")], tmp_path / "broken")
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=60)  # ends when no worker holds the pipe
    assert len(workers) >= 2
    assert not (tmp_path / "broken" / "model").exists()
    for name in ("broken", "unbroken"):
        assert command(*words, tmp_path / name)[0] == 0
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_a_mistake_in_the_processes_is_one_message(words, tmp_path):
    done = subprocess.run(
        [*FINETUNE, *words, "--processes", "2", "--max-length", "999", "--out", tmp_path],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert (done.stderr.count("this encoder takes"), done.stderr.count("Traceback")) == (1, 0)
