"""What a run keeps when it is stopped, fails to save, or meets updates that are not finite."""

import itertools
import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import finetune
from finetune import UserError
from finetune.training.optimization import Optimizer
from tests import tiny, toys

SAVED = Path(__file__).parent / "unfinished-813c0f4"


@pytest.fixture
def train(encoder, tmp_path):
    def train(out="run", **settings):
        usual = {"train": toys.rows("ner", 40), "dev": toys.rows("ner", 10), "epochs": 6, "batch_size": 4}
        usual |= {"model": encoder(), "learning_rate": 2e-3, "patience": 0, "dropout": 0}
        finetune.train(out=tmp_path / out, **usual | settings)
        return tmp_path / out

    return train


def on_losses(monkeypatch, change):
    """Pass each update's loss through `change`, with its number from 0."""
    numbers, cross_entropy = itertools.count(), torch.nn.functional.cross_entropy
    monkeypatch.setattr(
        torch.nn.functional,
        "cross_entropy",
        lambda *given, **rest: change(cross_entropy(*given, **rest), next(numbers)),
    )


def stopped(train, monkeypatch, after, change=lambda loss: loss, **settings):
    def interrupt(loss, number):
        if number == after - 1:
            signal.raise_signal(signal.SIGINT)
        return change(loss)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_losses(patch, interrupt)
        train(disable_fast_path=["cuda_graphs", *settings.pop("disable_fast_path", [])], **settings)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"precision": "fp32"}, {"precision": "bf16"}),
        ({"precision": "bf16"}, {"precision": "fp32"}),
        ({"precision": "bf16"}, {"precision": "bf16", "fast_paths": False}),
        ({"precision": "bf16", "disable_fast_path": ["bf16_weights"]}, {"precision": "bf16", "accumulation": 1}),
    ],
    ids=str,
)
def test_a_run_resumes_elsewhere_with_its_weights_and_moments_by_name(
    train, tmp_path, monkeypatch, device, first, then
):
    state = tmp_path / "run" / "checkpoint" / "state.safetensors"
    stopped(train, monkeypatch, 35, **first)
    saved = {name: tensor.clone() for name, tensor in load_file(state).items()}
    assert {name.partition("/")[0] for name in saved} == {"weights", "exp_avg", "exp_avg_sq", "best", "step"}
    assert saved["exp_avg/transformer.classifier.weight"].shape == (5, 32)

    # An update that is skipped changes nothing, so what this run saves is what it restored.
    stopped(train, monkeypatch, 1, lambda loss: loss * torch.nan, device=device, **then)
    torch.testing.assert_close(load_file(state), saved, atol=0, rtol=0)
    found, expected = (tiny.metrics_of(run) for run in (train(device=device, **then), train("unbroken", **first)))
    assert found["training"]["losses"][36:] == pytest.approx(expected["training"]["losses"][36:], abs=0.08)


@pytest.mark.parametrize("kind", ["joint", "nested"])
def test_further_heads_context_and_partial_labels_resume_exactly(train, monkeypatch, kind):
    settings = {"train": toys.rows(kind, 40), "dev": toys.rows(kind, 10), "task": "joint"}
    if kind == "nested":
        settings |= {"train": toys.with_documents_and_gaps(settings["train"]), "task": "ner", "document_column": "part"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        updates, set_lr = itertools.count(), Optimizer.set_lr
        patch.setattr(
            Optimizer,
            "set_lr",
            lambda *given: (set_lr(*given), next(updates) == 14 and signal.raise_signal(signal.SIGINT)),
        )
        train(**settings)
    resumed, unbroken = train(**settings), train("unbroken", **settings)
    for name in ("model.safetensors", "extra_heads.safetensors", "finetune.json"):
        assert (resumed / "model" / name).read_bytes() == (unbroken / "model" / name).read_bytes()


def test_an_unfinished_run_of_813c0f4_is_refused_with_the_step_and_left_whole(tmp_path):
    run = shutil.copytree(SAVED, tmp_path / "run")
    settings = {"model": "fasttext", "train": toys.rows("classification", 4), "epochs": 500, "out": run}
    with pytest.raises(UserError, match="Finish the run with that version, or delete the file"):
        finetune.train(**settings)
    state = run / "checkpoint" / "state.safetensors"
    assert state.read_bytes() == (SAVED / "checkpoint" / "state.safetensors").read_bytes()
    state.unlink()
    assert finetune.train(**settings).labels


def test_what_would_fail_at_saving_fails_before_training(train, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ValueError("this configuration cannot be written")

    monkeypatch.setattr(transformers.BertConfig, "save_pretrained", refuse)
    on_losses(monkeypatch, lambda *_: pytest.fail("it trained"))
    with pytest.raises(UserError, match=r"cannot be saved .this configuration"):
        train()
    assert not (tmp_path / "run").exists()


def test_a_save_that_fails_after_training_keeps_the_trained_weights(train, tmp_path, monkeypatch):
    def take_the_place(loss, _):
        (tmp_path / "run" / "model").touch()
        return loss

    with monkeypatch.context() as patch, pytest.raises(UserError, match="cannot be saved"):
        on_losses(patch, take_the_place)
        train()
    (tmp_path / "run" / "model").unlink()
    with monkeypatch.context() as patch:
        on_losses(patch, lambda *_: pytest.fail("it trained again"))
        found = train()
    for name in ("model.safetensors", "crf.safetensors"):
        expected = tmp_path / "unbroken" if (tmp_path / "unbroken").exists() else train("unbroken")
        assert (found / "model" / name).read_bytes() == (expected / "model" / name).read_bytes()


@pytest.mark.parametrize("every", [1.1, 10])
def test_more_than_a_few_skipped_updates_stop_the_run(train, monkeypatch, every):
    on_losses(monkeypatch, lambda loss, number: loss * torch.nan if number % every < 1 else loss)
    with pytest.raises(UserError, match=r"\d+ of the last \d+ updates were skipped"):
        train(epochs=20)


def test_a_few_skipped_updates_are_counted(train, monkeypatch, capsys):
    on_losses(monkeypatch, lambda loss, number: loss * torch.nan if number in (3, 31) else loss)
    assert json.loads((train() / "metrics.json").read_bytes())["training"]["skipped_updates"] == 2
    assert "was not finite: 2." in capsys.readouterr().err


def test_the_skips_of_a_scalers_start_are_not_held_against_a_run(train, monkeypatch):
    scaler = torch.amp.GradScaler
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *kind, enabled: scaler(*kind, enabled=bool(kind)))
    on_losses(monkeypatch, lambda loss, number: loss * torch.inf if number < 8 else loss)
    assert tiny.metrics_of(train(precision="fp32"))["training"]["skipped_updates"] == 8
