"""The baseline models behind the commands."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

import finetune
from finetune.errors import UserError
from finetune.publishing.hub import plan, push
from tests import toys
from tests.saved.save import HERE as SAVED
from tests.tiny import metrics_of

REPO = "tester/model"
SCRIPT = """
import sys
from finetune.cli.main import main

for model, recipe in [("majority", "pos"), ("random", "regression"), ("naive-bayes", "multilabel"),
                      ("logistic", "classifier"), ("feature-crf", "pos"), ("hmm", "ner")]:
    assert "sklearn" not in sys.modules  # until seqeval, which scores spans, imports it
    assert main(["train", recipe, "--model", model, "--out", model]) == 0
    assert main(["predict", model, "--text", "A text"]) == 0
    assert main(["push", model, "tester/model", "--dry-run"]) == 0
assert main(["evaluate", "hmm", "test.jsonl"]) == 0
assert not {"torch", "transformers"} & sys.modules.keys()
"""


@pytest.fixture
def data(tmp_path):
    return toys.write(tmp_path / "train.jsonl", toys.rows("classification", 60))


@pytest.fixture
def run(tmp_path, data):
    finetune.train(model="logistic", train=data, out=tmp_path / "run")
    return tmp_path / "run"


def test_the_classical_models_take_the_samples_and_import_no_torch(tmp_path):
    toys.write(tmp_path / "test.jsonl", [{"tokens": ["in", "Oslo"], "tags": ["O", "B-LOC"]}])
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_chosen_regularisation_is_printed_and_recorded(command, data, tmp_path):
    dev = toys.write(tmp_path / "dev.jsonl", [*toys.rows("classification", 30, 1), {"text": "new", "label": "new"}])
    words = ["train", "--model", "logistic", "--train", data, "--dev", dev]
    status, _, errors = command(*words, "--out", tmp_path / "chosen", "--seeds", 2)
    l2 = yaml.safe_load((tmp_path / "chosen" / "recipe.yaml").read_text())["regularisation"]
    assert status == 0
    assert f"regularisation {l2}" in errors
    assert len(metrics_of(tmp_path / "chosen")["seeds"]["dev"]["values"]) == 2
    assert "regularisation 7.0" in command(*words, "--out", tmp_path / "given", "--regularisation", 7)[2]
    card = (tmp_path / "given" / "model" / "README.md").read_text()
    assert "`regularisation` | `7.0`" in card
    assert "warmup" not in card


def test_settings_that_would_do_nothing_are_named(command, data, tmp_path):
    words = ["--train", data, "--out", tmp_path / "run", "--epochs", 3, "--regularisation", 1, "--smoothing", 2]
    assert "ignored: epochs, regularisation.\n" in command("train", "--model", "naive-bayes", *words)[2]


def test_several_processes_are_refused(data, tmp_path):
    with pytest.raises(UserError, match="logistic trains in one process"):
        finetune.train(model="logistic", train=data, out=tmp_path / "run", processes=2)
    assert not (tmp_path / "run").exists()


def test_a_baseline_run_is_no_encoder(run, data, tmp_path):
    with pytest.raises(UserError, match="kind logistic, which training cannot start from"):
        finetune.train(model=run, train=data, out=tmp_path / "next")


@pytest.mark.parametrize("name", ["vocabulary.json", "model.safetensors"])
def test_a_damaged_file_is_one_message(run, name):
    path = run / "model" / name
    for damage in (lambda: path.write_text('{"words": [], "characters": []}'), path.unlink):
        damage()
        with pytest.raises(UserError, match="missing or damaged"):
            finetune.load(run)
    with pytest.raises(UserError, match=f"has no {name}"):
        plan(run, REPO)


def test_a_misspelled_model_gets_the_nearest_name(hub, data, tmp_path):
    with pytest.raises(UserError, match="Did you mean naive-bayes"):
        finetune.train(model="naive_bayes", train=data, out=tmp_path / "run")


def test_a_push_names_the_vocabulary_and_the_model_comes_back(hub, run, capsys):
    (run / "model" / "tokenizer.json").write_text("another model's")
    push(run, REPO)
    assert "vocabulary.json, holds words of the training text" in capsys.readouterr().err
    sent = {"README.md", "config.json", "finetune.json", "model.safetensors", "vocabulary.json", ".gitattributes"}
    assert hub.repositories[REPO].files.keys() == sent
    assert finetune.load(REPO).predict("we won") == finetune.load(run).predict("we won")


@pytest.mark.parametrize("name", ["majority", "hmm", "feature-crf"])
def test_a_vocabulary_is_sorted_so_that_it_spells_no_text(tmp_path, name):
    finetune.train(model=name, train=toys.rows("ner", 20), out=tmp_path / "run")
    rows = json.loads((tmp_path / "run" / "model" / "vocabulary.json").read_text())["rows"]
    assert rows == sorted(rows)


def test_an_export_is_pushed_and_later_replaced(hub, run, tmp_path):
    files = {"config.json", "finetune.json", "tokenizer.json", "model.onnx", "crf.safetensors"}
    shutil.copytree(SAVED / "format-2" / "onnx", tmp_path / "export")
    push(run, REPO)
    push(tmp_path / "export", REPO)
    assert hub.repositories[REPO].files.keys() == {*files, ".gitattributes"}
    push(run, REPO)
    assert "model.onnx" not in hub.repositories[REPO].files


@pytest.mark.parametrize(
    ("name", "toy", "file"),
    [("bilstm", "ner", "tokenizer.json"), ("majority", "pos", "vocabulary.json"), ("majority", "regression", None)],
)
def test_the_file_with_training_text_is_named_and_comes_back(hub, tmp_path, name, toy, file):
    model = finetune.train(model=name, train=toys.rows(toy, 20), out=tmp_path / "run", epochs=1)
    assert plan(tmp_path / "run", REPO).vocabulary == file
    push(tmp_path / "run", REPO)
    assert finetune.load(REPO).predict("Anna won") == model.predict("Anna won")


@pytest.mark.parametrize(
    ("family", "mode"), [("bert", "mean"), ("modernbert", "mean"), ("mpnet", "mean"), ("bert", "cls")]
)
def test_embeddings_pools_as_its_encoder_does_and_keeps_it(hub, encoder, data, tmp_path, family, mode):
    import torch
    import transformers

    source, texts = shutil.copytree(encoder(family), tmp_path / "encoder"), ["we won", "they said that it was lost"]
    (source / "1_Pooling").mkdir()
    flags = {"pooling_mode_cls_token": mode == "cls", "pooling_mode_mean_tokens": mode == "mean"}
    (source / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    plain, tokenizer = (
        transformers.AutoModel.from_pretrained(source),
        transformers.AutoTokenizer.from_pretrained(source),
    )
    hidden = [plain(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach() for text in texts]
    expected = torch.nn.functional.normalize(torch.stack([h[0] if mode == "cls" else h.mean(0) for h in hidden]))

    finetune.train(model="embeddings", sentence_encoder=source, train=data, out=tmp_path / "run", precision="fp32")
    shutil.rmtree(source)
    push(tmp_path / "run", REPO)
    vectors = finetune.load(REPO).features
    assert vectors(texts) == pytest.approx(expected.numpy(), abs=1e-5)
    assert not np.allclose(*vectors(["the " * 500 + "won", "the " * 500 + "lost"]), atol=1e-6)
    assert not any(str(tmp_path).encode() in content for content in hub.repositories[REPO].files.values())
