"""Devices, memory and shapes, as far as each can be met without the device."""

import getpass
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import finetune
from finetune import UserError
from finetune.config import DeviceConfig
from finetune.fast import packed
from finetune.models import device as devices
from finetune.tokenization.packing import Ragged, within_budget
from tests import tiny, toys
from tests.parity import distance, gradient, set_up


@pytest.fixture
def unusable_card(monkeypatch):
    """torch lists a card, and cannot run on it. A build for the CPU does just that."""
    if torch.cuda.is_available():
        pytest.skip("the card here works")
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    monkeypatch.setattr(devices, "gpus", lambda: [torch.device("cuda", 0)])
    devices._best_device.cache_clear()
    yield
    devices._best_device.cache_clear()


def test_a_card_that_fails_an_operation_is_passed_over_with_one_line(unusable_card, encoder, tmp_path, capsys):
    finetune.train(model=encoder(), train=toys.rows("ner", 8), epochs=1, out=tmp_path)
    assert tiny.metrics_of(tmp_path)["training"]["device"] == "cpu"
    assert capsys.readouterr().err.count("cuda:0 does not work") == 1


def test_a_card_that_was_asked_for_is_not_replaced(unusable_card, toy_run):
    with pytest.raises(UserError, match=r"cuda:0 does not work .* --device cpu"):
        devices.Hardware.choose(DeviceConfig(device="CUDA"))


@pytest.mark.parametrize(
    "words",
    [
        "train --train DATA --model ENCODER --out NEW",
        "train --train DATA --model cnn --out NEW",
        "train --train DATA --model embeddings --sentence-encoder ENCODER --out NEW",
        "predict RUN DATA",
        "evaluate RUN DATA",
        "compare RUN RUN/model --data DATA",
        "explain RUN --text a",
        "export RUN NEW",
        "label select DATA --model RUN --count 2",
        "label review DATA --model RUN --out NEW.xlsx",
        "doctor",
    ],
)
def test_every_command_that_runs_a_network_takes_a_device(toy_run, encoder, command, tmp_path, words):
    run = toy_run("classification")
    names = {"RUN": run, "DATA": run.parent / "test.jsonl", "ENCODER": encoder(), "NEW": tmp_path / "new"}
    given = [re.sub("[A-Z]{3,}", lambda name: str(names[name[0]]), word) for word in words.split()]
    status, _, errors = command(*given, "--device", "tpu")
    assert (status, "There is no device tpu here" in errors) == (2, True), errors


@pytest.mark.parametrize("is_packed", [True, False])
def test_a_budget_counts_padding_where_there_is_any(is_packed):
    rng = np.random.default_rng(0)
    items = [rng.integers(1, 60, rng.integers(1, 4)).tolist() for _ in range(300)]

    def cost(numbers):
        lengths = [length for number in numbers for length in items[number]]
        return sum(lengths) if is_packed else len(lengths) * max(lengths)

    runs = [run.tolist() for run in within_budget(Ragged.of(items), 150, is_packed)]
    assert [number for run in runs for number in run] == list(range(300))
    assert all(cost(run) <= 150 or len(run) == 1 for run in runs)
    assert all(cost([*run, run[-1] + 1]) > 150 for run in runs[:-1])


def embedded_sizes(monkeypatch, most=np.inf, error=torch.OutOfMemoryError):
    """The tokens of each pass, padding included. Past `most`, memory runs out."""
    sizes, embed = [], torch.nn.functional.embedding

    def watched(ids, table, *rest):
        if len(table) > tiny.POSITIONS * 2:  # of words, and not of positions
            if ids.numel() > most:
                raise error
            sizes.append(ids.numel())
        return embed(ids, table, *rest)

    monkeypatch.setattr(torch.nn.functional, "embedding", watched)
    return sizes


def test_one_long_text_does_not_widen_a_thousand_short_ones(toy_run, monkeypatch):
    model = finetune.load(toy_run("classification", "ernie"))
    sizes = embedded_sizes(monkeypatch)
    model.predict(["the won of in at on"] * 1000 + ["the won " * 60])
    assert max(sizes) <= model.backend.budget


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")], ids=type
)
def test_dev_scoring_and_prediction_halve_their_batches_when_memory_runs_out(encoder, tmp_path, monkeypatch, error):
    settings = {"train": toys.rows("ner", 8), "dev": toys.rows("ner", 60), "epochs": 2, "precision": "fp32"}
    settings |= {"model": encoder("ernie"), "batch_size": 2}
    finetune.train(out=tmp_path / "roomy", **settings)
    embedded_sizes(monkeypatch, 150, error)
    model = finetune.train(out=tmp_path / "cramped", **settings)
    roomy, cramped = (tiny.metrics_of(tmp_path / name) for name in ("roomy", "cramped"))
    assert cramped["training"]["dev_scores"] == roomy["training"]["dev_scores"]
    assert cramped["dev"]["per_label"] == roomy["dev"]["per_label"]
    embedded_sizes(monkeypatch, 3, error)
    with pytest.raises(UserError, match="does not fit in the memory of cpu"):
        model.predict("the won of in")


@pytest.mark.parametrize(
    ("family", "kind"), [("bert", "ner"), ("modernbert", "pairs"), ("mpnet", "ner"), ("ernie", "pairs")]
)
def test_the_rounded_shapes_of_mps_are_few_and_change_nothing(encoder, monkeypatch, family, kind):
    setup = set_up(encoder(family), kind, count=400, crf=kind == "ner")
    expected = setup.network.loss(setup.batch(np.arange(9)))
    monkeypatch.setitem(packed.SHAPE_STEPS, "cpu", packed.SHAPE_STEPS["mps"])
    found = setup.network.loss(setup.batch(np.arange(9)))
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert distance(gradient(found, setup.network), gradient(expected, setup.network)) < 1e-4
    rng = np.random.default_rng(0)
    batches = [setup.batch(rng.choice(400, 16)) for _ in range(200)]
    assert len({(len(batch.input_ids), batch.packed.max_length) for batch in batches}) <= 12


def test_a_run_needs_no_storage_to_be_resized(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.UntypedStorage, "resize_", None)  # MPS refuses it
    assert finetune.train(model=encoder(), train=toys.rows("ner", 8), epochs=1, out=tmp_path).labels


def test_the_doctor_tries_every_path_and_names_no_path_or_user(command):
    status, report, errors = command("doctor")
    assert (status, errors) == (0, "")
    assert f"torch {torch.__version__.partition('+')[0]}" in report
    assert re.search(r"packing +\d+\.\d\dx +passed", report)
    assert re.search(r"cuda_graphs +only for cuda", report)
    assert "/" not in report


@pytest.mark.parametrize(("owner", "name", "status"), [(torch, "_fused_adamw_", 0), (torch.autograd, "grad", 2)])
def test_the_doctor_reports_a_fault_without_its_paths_and_tokens(command, monkeypatch, owner, name, status):
    secrets = [str(Path(tempfile.gettempdir(), "a folder", "x.so")), getpass.getuser(), "hf_" + "a" * 34]

    def fail(*_, **__):
        raise OSError(f"no kernel in '{secrets[0]}' for {secrets[1]} with {secrets[2]}")

    monkeypatch.setattr(owner, name, fail)
    found, report, errors = command("doctor", "--disable-fast-path", "packing", "--precision", "fp32")
    assert found == status
    assert "no kernel in PATH for USER with TOKEN" in report + errors


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_a_callers_autocast_changes_no_answer(toy_run, family):
    model = finetune.load(toy_run("classification", family), precision="fp32")
    with torch.autocast("cpu", torch.bfloat16):
        found = model.predict("the won of")
    assert found == model.predict("the won of")
