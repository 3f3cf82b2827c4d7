import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import finetune
from finetune.cli.main import main
from finetune.data.types import Example
from finetune.onnx.verify import INT8, compare, probes
from tests import tiny, toys

TEXT = "the Anna Maria Karl was in New York ."


@pytest.fixture(scope="module")
def export(toy_run, tmp_path_factory):
    """A tagger with a CRF, in int8."""
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(toy_run("ner")), str(folder), "--int8"]) == 0
    return folder


def test_it_scores_as_its_run_did(export, toy_run):
    run = toy_run("ner")
    score = finetune.load(export).evaluate(run.parent / "test.jsonl").f1
    assert score > 0.9
    assert score == pytest.approx(tiny.metrics_of(run)["test"]["f1"], abs=0.01)


def test_it_decodes_with_the_runs_crf(export, toy_run):
    source, exported = finetune.load(toy_run("ner"), precision="fp32"), finetune.load(export)
    windows = source.task_spec.windows([Example(TEXT)], source.subwords, source.window_config)
    for name, scores in vars(source.backend(windows)().chain).items():
        np.testing.assert_array_equal(getattr(exported.backend(windows)().chain, name), scores)


def test_it_runs_without_torch_or_transformers(export, toy_run):
    script = f"""
import sys
from finetune.cli.main import main
assert main(["predict", {str(export)!r}, "--text", {TEXT!r}]) == 0
assert main(["evaluate", {str(export)!r}, {str(toy_run("ner").parent / "test.jsonl")!r}]) == 0
assert not {{"torch", "transformers", "onnx"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [span["text"] for span in json.loads(done.stdout.splitlines()[0])["spans"]] == [
        "Anna Maria Karl",
        "New York",
    ]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_an_answer_does_not_depend_on_its_neighbours(export, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    model, texts = finetune.load(export), ["", *(" ".join(row["tokens"]) for row in toys.rows("ner", 60))]
    for together, text in zip(model.predict(texts), texts, strict=True):
        alone = model.predict([text])[0]
        assert [span[:3] for span in together.spans] == [span[:3] for span in alone.spans]
        assert [span.score for span in together.spans] == pytest.approx([span.score for span in alone.spans], abs=1e-6)


def test_every_layer_is_fused_and_in_int8(export):
    operators = [node.op_type for node in onnx.load(export / "model.onnx").graph.node]
    assert [operators.count(name) for name in ("Attention", "MatMulIntegerToFloat", "MatMul")] == [2, 12, 1]


def test_its_files_hold_no_path(export):
    files = {path.name: path.read_bytes() for path in export.iterdir()}
    assert set(files) == {
        "model.onnx",
        "tokenizer.json",
        "config.json",
        "finetune.json",
        "crf.safetensors",
        "README.md",
    }
    for secret in (export.parent, sys.prefix, Path(finetune.__file__).parent, "site-packages", '.py"'):
        assert [name for name, content in files.items() if str(secret).encode() in content] == []


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "crf.safetensors"])
def test_a_damaged_file_is_named(export, tmp_path, command, name):
    copy = shutil.copytree(export, tmp_path / "copy")
    (copy / name).write_bytes((export / name).read_bytes()[:100])
    status, _, errors = command("predict", copy, "--text", TEXT)
    assert status == 2
    assert f"{name} cannot be loaded" in errors


def test_it_writes_over_nothing(export, toy_run, tmp_path, command):
    run = toy_run("ner")
    (tmp_path / "notes.txt").write_text("mine")
    refusals = {
        (run, tmp_path): "not an empty folder",
        (run, tmp_path / "missing" / ".."): "not an empty folder",
        (run, tmp_path / "notes.txt"): "not an empty folder",
        (run, run / "model"): "not an empty folder",
        (run, run / "model" / "onnx"): "in the model's folder",
        (run, tmp_path / "new", "--data", tmp_path): "lies in the data",
        (export, tmp_path / "new"): "an export already",
    }
    for words, message in refusals.items():
        status, _, errors = command("export", *words)
        assert (status, message in errors) == (2, True), errors
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_baseline_is_refused(tmp_path, command):
    finetune.train(task="ner", model="hmm", train=toys.rows("ner", 20), out=tmp_path / "run")
    status, _, errors = command("export", tmp_path / "run", tmp_path / "new")
    assert (status, (tmp_path / "new").exists()) == (2, False)
    assert "hmm model, and only encoders are exported" in errors


def test_a_missing_extra_is_named(export, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, _, errors = command("predict", export, "--text", TEXT)
    assert status == 2
    assert "needs onnxruntime" in errors and "[onnx]" in errors


def test_it_answers_the_same_from_the_hub(export, hub, command):
    assert command("push", export, "tester/export")[0] == 0
    assert finetune.load("tester/export").predict([TEXT]) == finetune.load(export).predict([TEXT])


def test_finding_nothing_twice_is_not_agreement(export):
    """Both say O to every word, but one of them does not read the text."""
    model = finetune.load(export)
    model.task_spec = dataclasses.replace(model.task_spec, outside_bias=-1000.0)

    def deaf(windows):
        ids = windows.input_ids._replace(values=np.full_like(windows.input_ids.values, model.subwords.unknown))
        return model.backend(dataclasses.replace(windows, input_ids=ids))

    _, scores, answers = compare(model, dataclasses.replace(model, backend=deaf), [probes(paired=False)], INT8)
    assert "neither model found anything" in answers.text
    assert not scores.is_good


def test_changed_answers_and_a_lower_score_fail_the_check(export, toy_run):
    model = finetune.load(export)
    timid = dataclasses.replace(model, task_spec=dataclasses.replace(model.task_spec, outside_bias=-1000.0))
    examples = list(model.inputs(toy_run("ner").parent / "test.jsonl"))
    assert [finding.is_good for finding in compare(model, timid, [examples], INT8)] == [True, True, False, False]


def test_no_pair_of_weights_can_saturate_16_bits():
    from finetune.onnx.quantize import rounded_columns

    weights = np.random.default_rng(0).normal(size=(65, 500)).astype(np.float32)
    weights[:, 0], weights[:, 1] = 0, 0.3
    codes, steps = rounded_columns(weights)
    first, second = codes[:-1:2].astype(int), codes[1::2].astype(int)
    assert max(np.abs(a * first + b * second).max() for a in (0, 255) for b in (0, 255)) < 2**15
    assert (np.abs(codes * steps - weights) <= steps * 0.5001).all()
