"""Fast paths are broken where a driver or a library would break them: in torch, below our code."""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

import finetune
from finetune import UserError
from finetune.config import Recipe
from finetune.data.load import read_corpus
from finetune.fast import cuda_graphs, triton_crf
from finetune.models.train_records import TrainInputs
from finetune.training.trainer import fit
from tests import tiny, toys
from tests.fast import simulated

TEXTS = [" ".join(row["tokens"]) for row in toys.rows("ner", 12, seed=9)]


def raises(_):
    raise AssertionError("libcuda.so cannot found!\nIt is a long story.")


FAULTS = {"raised": raises, "not finite": lambda result: result * torch.nan, "off by": lambda result: result * 1.03}
every_fault = pytest.mark.parametrize("fault", FAULTS)


def spoil(monkeypatch, owner, name, fault, when=lambda *_, **__: True):
    function = getattr(owner, name)

    def spoiled(*arguments, **keywords):
        result = function(*arguments, **keywords)
        if not when(*arguments, **keywords):
            return result
        return (FAULTS[fault](result[0]), *result[1:]) if isinstance(result, tuple) else FAULTS[fault](result)

    monkeypatch.setattr(owner, name, spoiled)


def spoil_adamw(monkeypatch, fault):
    fused = torch._fused_adamw_
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *parts, lr, **rest: fused(*parts, lr=FAULTS[fault](lr), **rest))


def spoil_replay(monkeypatch, fault):
    replay = simulated.Graph.replay

    def spoiled(graph):
        replay(graph)
        for *_, result in graph.calls[-1:]:
            target = result if isinstance(result, torch.Tensor) else graph.calls[-1][1][0][-1]
            target.copy_(FAULTS[fault](target))

    monkeypatch.setattr(simulated.Graph, "replay", spoiled)


def compile_with(monkeypatch, change):
    simulated.offer(monkeypatch, "compile")
    monkeypatch.setattr(cuda_graphs, "COMPILED_FROM", 1)
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda *a, **k: change(forward(*a, **k)))


def is_real(q, dropout):
    """Whether attention is called by an update, and not by a check."""
    return dropout > 0 and q.shape[1] == 2


SPOILERS = {
    "packing": lambda patch, fault: spoil(patch, torch.Tensor, "softmax", fault),
    "bf16_weights": lambda patch, fault: spoil(patch, torch.Tensor, "bfloat16", fault),
    "fused_adamw": spoil_adamw,
    "strip_dropout": lambda patch, fault: spoil(patch, torch.Tensor, "__getitem__", fault, is_strip),
    "flash_attention": lambda patch, fault: spoil(patch, torch.ops.aten, "_flash_attention_forward", fault),
    "cuda_graphs": spoil_replay,
    "compile": lambda patch, fault: compile_with(patch, FAULTS[fault]),
}


def is_strip(values, _):
    return values.ndim == 1 and len(values) >= 2**19


@pytest.fixture
def train(encoder, tmp_path, capsys):
    """A short run with dropout. Gives its weights, what it recorded, and what it said."""

    def train(name, family="bert", kind="ner", **settings):
        capsys.readouterr()
        usual = {"train": toys.rows(kind, 24), "dev": toys.rows(kind, 4), "epochs": 2, "batch_size": 6}
        finetune.train(model=encoder(family), out=tmp_path / name, **usual | {"precision": "bf16"} | settings)
        weights = (tmp_path / name / "model" / "model.safetensors").read_bytes()
        return weights, tiny.metrics_of(tmp_path / name)["training"], capsys.readouterr().err

    return train


@pytest.mark.parametrize("family", tiny.PACKED)
def test_sound_paths_pass_and_the_run_says_and_records_which(train, family):
    _, history, said = train("run", family)
    assert history["fast_paths"] == ["packing", "bf16_weights", "fused_adamw", "strip_dropout"]
    assert "passed their checks: packing, bf16_weights, fused_adamw, strip_dropout." in said
    assert "is off" not in said


@pytest.mark.parametrize(("family", "kind"), [("bert", "ner"), ("modernbert", "pairs"), ("roberta", "classification")])
def test_without_fast_paths_the_losses_are_the_same(train, family, kind):
    settings = {"precision": "fp32", "dropout": 0}
    fast, plain = (train(str(on), family, kind, fast_paths=on, **settings)[1] for on in (True, False))
    assert (plain["fast_paths"], plain["packed"], fast["packed"]) == ([], False, True)
    assert plain["losses"] == pytest.approx(fast["losses"], rel=1e-3)


@every_fault
@pytest.mark.parametrize("name", SPOILERS)
def test_a_broken_path_gives_the_weights_of_a_run_with_it_turned_off(train, monkeypatch, name, fault):
    if name in ("flash_attention", "cuda_graphs", "compile"):
        simulated.imitate_cuda(monkeypatch)
    expected, by_hand, _ = train("by hand", disable_fast_path=name, crf=False)
    SPOILERS[name](monkeypatch, fault)
    found, history, said = train("broken", crf=False)
    [line] = [line for line in said.splitlines() if " is off, " in line]
    assert name in line
    assert fault in line
    assert (history["fast_paths"], history["failed_fast_paths"]) == (by_hand["fast_paths"], [name])
    assert found == expected


@pytest.mark.parametrize("name", ["flash_attention", "triton_crf"])
def test_a_kernel_that_the_device_lacks_is_turned_off(train, monkeypatch, name):
    expected = train("usual")[0]
    simulated.offer(monkeypatch, name)
    found, history, said = train("offered")
    assert f"{name} is off, since it raised" in said
    assert (found, history["failed_fast_paths"]) == (expected, [name])


def test_graphs_that_the_device_lacks_are_turned_off(train, monkeypatch):
    simulated.offer(monkeypatch, "flash_attention", "cuda_graphs")
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", simulated.flash_attention)
    assert train("run", crf=False)[1]["failed_fast_paths"] == ["cuda_graphs"]


@pytest.mark.parametrize(("family", "kind"), [("bert", "ner"), ("modernbert", "pairs"), ("roberta", "multilabel")])
def test_flash_attention_graphs_and_compiling_pass_and_keep_the_losses(train, monkeypatch, tmp_path, family, kind):
    settings = {"crf": False, "dropout": 0, "accumulation": 2}
    expected = train("portable", family, kind, **settings)[1]
    simulated.imitate_cuda(monkeypatch)
    compile_with(monkeypatch, lambda output: output)
    _, history, said = train("imitated", family, kind, **settings)
    assert {"flash_attention", "cuda_graphs", "compile"} <= set(history["fast_paths"])
    assert "is off" not in said
    assert history["losses"] == pytest.approx(expected["losses"], rel=0.01)


@pytest.mark.slow
def test_really_compiled_layers_pass_with_dropout_and_dev_compiles_nothing(train, monkeypatch):
    simulated.imitate_cuda(monkeypatch)
    simulated.offer(monkeypatch, "compile")
    monkeypatch.setattr(cuda_graphs, "COMPILED_FROM", 1)
    modes = []

    def backend(graph, _):
        modes.append(torch.is_grad_enabled() and not torch.is_inference_mode_enabled())
        return graph.forward

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda forward, dynamic, **_: real(forward, dynamic=dynamic, backend=backend))
    _, history, said = train("run", "modernbert", crf=False, dropout=0.1, disable_fast_path="cuda_graphs")
    assert "compile" in history["fast_paths"], said
    assert modes
    assert all(modes)


@pytest.mark.parametrize("name", ["packing", "flash_attention"])
def test_a_path_that_passes_and_raises_on_real_input_is_turned_off_then(train, monkeypatch, name):
    if name == "flash_attention":
        simulated.imitate_cuda(monkeypatch)
    expected = train("by hand", disable_fast_path=name, crf=False)[0]
    if name == "packing":
        spoil(monkeypatch, torch.Tensor, "softmax", "raised", lambda scores, _: 2 < len(scores) < 8)
    else:
        spoil(
            monkeypatch,
            torch.ops.aten,
            "_flash_attention_forward",
            "raised",
            lambda q, *given, **_: is_real(q, given[6]),
        )
    found, history, _ = train("broken", crf=False)
    assert (found, history["failed_fast_paths"]) == (expected, [name])


@every_fault
def test_flash_attention_is_checked_with_dropout_too(train, monkeypatch, fault):
    simulated.imitate_cuda(monkeypatch)
    spoil(monkeypatch, torch.ops.aten, "_flash_attention_forward", fault, lambda *given, **_: given[7] > 0)
    _, history, said = train("run", crf=False)
    assert history["failed_fast_paths"] == ["flash_attention"]
    assert said.index("is off") < said.index("Training for")


def test_a_compiled_layer_with_a_wrong_backward_pass_is_turned_off(train, monkeypatch):
    simulated.imitate_cuda(monkeypatch)
    compile_with(monkeypatch, lambda output: output + 0.03 * (output - output.detach()))
    assert train("run", crf=False)[1]["failed_fast_paths"] == ["compile"]


def test_a_process_with_no_folder_predicts_with_the_paths_that_it_checked(encoder, monkeypatch):
    simulated.imitate_cuda(monkeypatch)
    recipe = Recipe(task="ner", epochs=1, precision="bf16", disable_fast_path=("bf16_weights",))
    model = fit(TrainInputs(recipe, encoder(), read_corpus(toys.rows("ner", 8), recipe), [], None)).model
    assert len(model.predict(TEXTS)) == len(TEXTS)
    assert "flash_attention" in model.backend.hardware.fast_paths


def test_a_path_that_fails_in_another_process_is_named_and_recorded(encoder, tmp_path):
    spoiler = "import os, torch\nif os.environ.get('RANK') == '1':\n    del torch._fused_adamw_\n"
    (tmp_path / "sitecustomize.py").write_text(spoiler)
    data = toys.write(tmp_path / "train.jsonl", toys.rows("ner", 8))
    words = ["train", "--model", encoder(), "--train", data, "--epochs", "1", "--processes", "2", "--out", "run"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-m", "finetune", *words], **options)
    assert done.stderr.count("fused_adamw is off, since in another process it raised") == 1, done.stderr
    assert tiny.metrics_of(tmp_path / "run")["training"]["failed_fast_paths"] == ["fused_adamw"]


def test_an_error_of_the_plain_path_blames_no_fast_one(train, monkeypatch, capsys):
    spoil(monkeypatch, torch.nn.functional, "cross_entropy", "raised")
    with pytest.raises(AssertionError):
        train("run")
    assert "is off" not in capsys.readouterr().err


def test_graphs_are_given_up_before_the_batch_is_divided(train, monkeypatch):
    simulated.imitate_cuda(monkeypatch)
    expected = train("by hand", disable_fast_path="cuda_graphs", crf=False)[0]

    def beside_the_pool(q, *given, **keywords):
        if len(given[2]) > 16 and given[6] > 0:  # a filled pack, in training
            raise torch.OutOfMemoryError
        return simulated.flash_attention(q, *given, **keywords)

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", beside_the_pool)
    found, _, said = train("cramped", crf=False)
    assert "cuda_graphs is off, since memory ran out" in said
    assert found == expected


def in_half(*_, **__):
    return torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("fault", ["raised", "not finite"])
def test_half_precision_that_fails_gives_way_to_fp32(train, monkeypatch, fault):
    expected = train("fp32", precision="fp32")[0]
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    spoil(monkeypatch, torch.nn.functional, "linear", fault, in_half)
    found, history, said = train("auto", precision="auto")
    assert "bf16 fails its check against fp32" in said
    assert (found, history["precision"]) == (expected, "fp32")


def test_a_precision_that_was_set_is_never_replaced(train, monkeypatch):
    linear = torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *given: linear(*given) * (2 if in_half() else 1))
    _, history, said = train("wrong")
    assert (history["precision"], "It is used, as you set it" in said) == ("bf16", True)
    spoil(monkeypatch, torch.nn.functional, "linear", "raised", in_half)
    with pytest.raises(UserError, match="does not run on cpu in bf16"):
        train("raising")


needs_onednn = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs AVX-512")


@every_fault
@pytest.mark.parametrize("name", ["packing", pytest.param("onednn", marks=needs_onednn), "flash_attention"])
def test_a_prediction_with_a_broken_path_is_that_of_the_plain_one(toy_run, monkeypatch, capsys, name, fault):
    run = toy_run("ner")
    if name == "flash_attention":
        simulated.imitate_cuda(monkeypatch)
    expected = finetune.load(run, precision="bf16", disable_fast_path=name).predict(TEXTS)
    if name == "onednn":
        spoil(monkeypatch, torch.ops.mkldnn, "_linear_pointwise", fault)
    else:
        SPOILERS[name](monkeypatch, fault)
    capsys.readouterr()
    assert finetune.load(run, precision="bf16").predict(TEXTS) == expected
    [line] = capsys.readouterr().err.splitlines()
    assert name in line
    assert fault in line


@needs_onednn
def test_prepacked_layers_that_raise_later_are_unpacked(toy_run, monkeypatch, capsys):
    expected = finetune.load(toy_run("ner"), disable_fast_path="onednn").predict(TEXTS)
    model = finetune.load(toy_run("ner"))
    spoil(monkeypatch, torch.ops.mkldnn, "_linear_pointwise", "raised")
    assert model.predict(TEXTS) == expected
    assert "onednn is off" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_replayed_predictions_are_checked_at_their_first_use(toy_run, monkeypatch, capsys, fault):
    run = toy_run("classification")
    expected = [p.score for p in finetune.load(run, precision="fp32").predict(TEXTS)]
    simulated.imitate_cuda(monkeypatch)
    if fault:
        spoil_replay(monkeypatch, fault)
    model = finetune.load(run, precision="bf16")
    assert [model.predict(text)[0].score for text in TEXTS] == pytest.approx(expected, abs=0.03)
    assert ("cuda_graphs" in model.backend.hardware.fast_paths) == (fault is None)


def test_decoding_goes_on_without_its_kernels(toy_run, monkeypatch, capsys):
    expected = finetune.load(toy_run("ner")).predict(TEXTS)
    simulated.offer(monkeypatch, "triton_viterbi")
    monkeypatch.setattr(triton_crf, "MIN_SCORES", 1)
    assert finetune.load(toy_run("ner")).predict(TEXTS) == expected
    assert "triton_viterbi is off" in capsys.readouterr().err


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_the_kernels_pass_their_checks_in_the_interpreter():
    script = """
import numpy as np, torch
from finetune.crf.loss import CRF
from finetune.crf.viterbi import allowed_transitions
from finetune.fast import triton_crf
from finetune.fast.fast_paths import DEVICE_TYPES, FastPaths
from finetune.models.device import Hardware
DEVICE_TYPES.clear()
triton_crf.MIN_SCORES, cpu = 1, torch.device("cpu")
crf, fast_paths = CRF(allowed_transitions(["O", "B-X", "I-X"], "bio")), FastPaths(cpu)
triton_crf.check_crf_loss(crf, fast_paths)
triton_crf.decode_on(Hardware(cpu, "fp32", fast_paths), np.ones((2, 3), np.float32), np.array([2]), crf.chain())
print(*fast_paths)
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["triton_crf", "triton_viterbi"], done.stderr


def test_loading_leaves_the_callers_process_alone(toy_run, monkeypatch):
    run, libraries = toy_run("ner"), []
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ctypes.CDLL, "__getattr__", lambda _, name: libraries.append(name))
    environment, generator = dict(os.environ), torch.get_rng_state()
    finetune.load(run).predict(TEXTS)
    assert (libraries, dict(os.environ)) == ([], environment)
    assert torch.equal(torch.get_rng_state(), generator)
