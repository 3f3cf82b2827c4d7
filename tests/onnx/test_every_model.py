"""Each export takes some seconds, so these are slow."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import finetune
from tests import tiny, toys

pytestmark = pytest.mark.slow

TEXTS = ["Anna was in Oslo", "a [SEP] b </s> c", " naïve  \u200b 北京", "", "of the Lima " * 90]


def numbers(prediction):
    scores = [span.score for span in prediction.spans or ()]
    return [prediction.value or 0, *(prediction.probabilities or {}).values(), *scores]


def answer(prediction):
    return prediction.label, prediction.labels, prediction.tags, [span[:3] for span in prediction.spans or ()]


def assert_same(source, export, inputs):
    expected = finetune.load(source, precision="fp32").predict(inputs)
    for ours, theirs in zip(finetune.load(export).predict(inputs), expected, strict=True):
        assert answer(ours) == answer(theirs)
        assert numbers(ours) == pytest.approx(numbers(theirs), rel=1e-4, abs=1e-4)


def checkpoint(folder, family, head, **changes):
    auto = getattr(transformers, f"AutoModelFor{head}Classification")
    return tiny.save_encoder(folder, family, auto, initializer_range=0.1, num_labels=3, **changes)


@pytest.mark.parametrize("kind", toys.KINDS)
def test_every_task_answers_as_its_run(toy_run, tmp_path, command, kind):
    run = toy_run(kind)
    status, output, errors = command("export", run, tmp_path)
    assert status == 0, errors
    assert "30 texts of the run's dev data" in output
    assert "Against the gold" in output
    assert_same(run, tmp_path, run.parent / "test.jsonl")
    assert_same(run, tmp_path, list(zip(TEXTS, TEXTS[::-1], strict=True)) if kind == "pairs" else TEXTS)


@pytest.mark.parametrize(("kind", "family"), [("nested", "modernbert"), ("joint", "distilbert")])
def test_further_heads_are_exported_in_int8(toy_run, tmp_path, command, kind, family):
    run = toy_run(kind, family)
    status, _, errors = command("export", run, tmp_path, "--int8")
    assert status == 0, errors
    assert finetune.load(tmp_path).evaluate(run.parent / "test.jsonl").headline[1] > 0.9


@pytest.mark.parametrize("family", ["distilbert", "roberta", "xlm-roberta", "modernbert", "deberta-v2", "mpnet"])
def test_anyones_classifier_answers_as_it_did(tmp_path, command, family):
    source = checkpoint(tmp_path / "source", family, "Sequence")
    status, output, errors = command("export", source, tmp_path / "export")
    assert status == 0, errors
    assert "on 90 built-in texts" in output
    assert_same(source, tmp_path / "export", TEXTS)
    assert_same(source, tmp_path / "export", list(zip(TEXTS, TEXTS[::-1], strict=True)))


@pytest.mark.parametrize("family", ["roberta", "modernbert", "deberta-v2", "electra", "albert"])
def test_anyones_tagger_in_int8_is_near_plain_transformers_with_padding(tmp_path, command, family):
    source = checkpoint(tmp_path / "source", family, "Token", intermediate_size=512)
    status, _, errors = command("export", source, tmp_path / "export", "--int8")
    assert status == 0, errors
    session = finetune.load(tmp_path / "export").backend.session
    batch = transformers.AutoTokenizer.from_pretrained(source)(TEXTS[:3], padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModelForTokenClassification.from_pretrained(source)(**batch).logits.numpy()
    found = session.run(None, {wanted.name: batch[wanted.name].numpy() for wanted in session.get_inputs()})[0]
    assert np.abs(found - expected)[batch.attention_mask.numpy() == 1].max() < 0.2 * expected.std()
    assert (tmp_path / "export" / "model.onnx").stat().st_size < (source / "model.safetensors").stat().st_size


def test_smoothing_saves_a_model_with_an_outlying_channel(tmp_path, command):
    source = checkpoint(tmp_path / "source", "bert", "Token")
    model = transformers.AutoModelForTokenClassification.from_pretrained(source)
    with torch.no_grad():
        for layer in model.bert.encoder.layer:
            layer.attention.self.value.weight[0] *= 300
            layer.attention.output.dense.weight[:, 0] /= 300
    model.save_pretrained(source)
    status, output, errors = command("export", source, tmp_path / "export", "--int8")
    assert status == 0, errors
    assert float(output.split("off by ")[1].split("%")[0]) < 6


def test_a_poor_export_fails_and_leaves_nothing(tmp_path, command):
    """A large constant in every word's embedding, which the first layer norm removes, takes all of int8's range."""
    source = checkpoint(tmp_path / "source", "bert", "Token")
    model = transformers.AutoModelForTokenClassification.from_pretrained(source)
    model.get_input_embeddings().weight.data += 100
    model.save_pretrained(source)
    status, output, errors = command("export", source, tmp_path / "export", "--int8")
    assert (status, output) == (2, "")
    assert "does not agree" in errors
    assert not (tmp_path / "export").exists()


def test_the_data_that_checks_an_export_leaves_no_trace_in_it(toy_run, tmp_path, command):
    run = shutil.copytree(toy_run("classification"), tmp_path / "run")
    (run / "recipe.yaml").write_text(json.dumps({"train": str(tmp_path / "gone.jsonl")}))
    (tmp_path / "texts.txt").write_text("the won of\nin lost\n")
    assert "on 45 built-in texts" in command("export", run, tmp_path / "a", "--int8")[1]
    assert "on 2 texts of" in command("export", run, tmp_path / "b", "--int8", "--data", tmp_path / "texts.txt")[1]
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
