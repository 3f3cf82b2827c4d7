import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from finetune.cli.main import main
from finetune.errors import UserError
from finetune.publishing.hub import plan, push

REPO, DATA = "tester/model", "model.onnx.data"
SAVED = Path(__file__).parents[1] / "saved"
MODEL_FILES = {
    *("README.md", "config.json", "finetune.json", "tokenizer.json", "tokenizer_config.json"),
    *("model.safetensors", "crf.safetensors"),
}


def test_only_the_models_files_are_sent_in_one_commit(hub, run, capsys):
    strays = [".env", "train.json", "predictions.jsonl", "optimizer.safetensors", "training_args.bin", "log.txt"]
    strays += ["pytorch_model.bin", "model-00001-of-00002.safetensors", "checkpoint/config.json", "data/vocab.txt"]
    for name in strays:
        (run / "model" / name).parent.mkdir(exist_ok=True)
        (run / "model" / name).write_text("secret")
    assert push(run, REPO).url == f"{hub.url}/{REPO}"
    pushed = hub.repositories[REPO]
    assert pushed.files.keys() == {*MODEL_FILES, ".gitattributes"}
    assert all(pushed.files[name] == (run / "model" / name).read_bytes() for name in MODEL_FILES)
    assert pushed.commits == 1
    assert b"secret" not in hub.large_files.values()
    assert "train.json" in capsys.readouterr().err


def test_an_earlier_models_files_go_and_the_users_stay(hub, run):
    push(run, REPO)
    stale = ["pytorch_model.bin", "model-00001-of-00002.safetensors", "model.safetensors.index.json", "vocab.txt"]
    stale += ["merges.txt", "sentencepiece.bpe.model", "added_tokens.json", "tf_model.h5", "adapter_config.json"]
    own = ["LICENSE", "notes.json", "handler.py", "embeddings.safetensors", "old/config.json", "old/model.safetensors"]
    pushed = hub.repositories[REPO]
    pushed.files |= dict.fromkeys([*stale, *own], b"earlier")
    (run / "model" / "crf.safetensors").unlink()
    push(run, REPO)
    assert pushed.files.keys() == {*MODEL_FILES, *own, ".gitattributes"} - {"crf.safetensors"}
    assert pushed.commits == 2


def test_a_model_without_a_card_removes_only_an_earlier_models_card(hub, run):
    push(run, REPO)
    for name in ("README.md", "finetune.json", "crf.safetensors"):
        (run / "model" / name).unlink()
    push(run, REPO)
    assert "README.md" not in hub.repositories[REPO].files
    hub.repositories[REPO].files["README.md"] = b"My own words"
    push(run, REPO)
    assert hub.repositories[REPO].files["README.md"] == b"My own words"


def test_a_large_exports_weights_come_and_go_with_its_graph(hub, tmp_path):
    import onnx

    small = SAVED / "format-2" / "onnx" / "model"
    large = shutil.copytree(small, tmp_path / "large")
    onnx.save(onnx.load(small / "model.onnx"), large / "model.onnx", save_as_external_data=True, location=DATA)
    push(large, REPO)
    assert hub.repositories[REPO].files[DATA] == (large / DATA).read_bytes()
    push(small, REPO)
    assert DATA not in hub.repositories[REPO].files
    os.truncate(large / DATA, (large / DATA).stat().st_size - 1)
    with pytest.raises(UserError, match="cannot be loaded"):
        plan(large, REPO)


@pytest.mark.parametrize("model", sorted(SAVED.glob("*/*/model")), ids=lambda path: str(path.relative_to(SAVED).parent))
def test_a_model_of_any_kind_is_refused_with_any_file_cut_short_or_missing(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    assert plan(folder, REPO).left_out == []
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        for size in (0, len(whole) // 2, len(whole) - 2):
            path.write_bytes(whole[:size])
            with pytest.raises(UserError, match=path.name):
                plan(folder, REPO)
        if path.name != "finetune.json":  # without which an encoder may be someone else's
            path.unlink()
            with pytest.raises(UserError):
                plan(folder, REPO)
        path.write_bytes(whole)


def test_a_shard_that_is_cut_short_is_refused_before_any_call(hub, tmp_path, save_checkpoint):
    save_checkpoint(tmp_path, ["no", "yes"], max_shard_size="5KB")
    shard = max(tmp_path.glob("*.safetensors"))
    os.truncate(shard, shard.stat().st_size - 1)
    with pytest.raises(UserError, match=f"{shard.name} is cut short"):
        push(tmp_path, REPO)
    assert hub.calls == []


def test_a_dry_run_imports_no_torch():
    script = f"""
import sys
from finetune.cli.main import main
assert not any(main(["push", model, "{REPO}", "--dry-run"]) for model in sys.argv[1:]) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *SAVED.glob("*/*/model")], check=True)


def test_paths_and_tokens_leave_the_configs_and_labels_stay(hub, run):
    shareable = {
        "id2label": {"0": "/person/artist", "1": "log_file"},
        "label2id": {"/person/artist": 0, "log_file": 1},
        "sep_token": "/s/",
        "added_tokens_decoder": {"5": {"content": "/url/"}},
        "tokenizer_class": "BertTokenizer",
    }
    local = {"_name_or_path": "clients/acme", "vocab_file": "/srv/acme/vocab.txt", "merges": "C:\\acme\\merges.txt"}
    local |= {"use_auth_token": "hf_acme", "token": "hf_acme", "sources": ["~/acme"]}
    written = json.dumps({**shareable, **local, "encoder": {"depth": 2, **local}})
    for name in ("config.json", "tokenizer_config.json"):
        (run / "model" / name).write_text(written)
    push(run, REPO)
    for name in ("config.json", "tokenizer_config.json"):
        assert json.loads(hub.repositories[REPO].files[name]) == {**shareable, "encoder": {"depth": 2}}
        assert (run / "model" / name).read_text() == written


@pytest.mark.parametrize("leak", ["{model}", "{home}/data.csv", "hf_" + "x" * 34])
def test_a_card_that_leaks_is_refused(run, leak):
    card = "# A tagger\nSee `" + leak.format(model=run.resolve() / "model", home=Path.home()) + "`."
    (run / "model" / "README.md").write_text(card)
    with pytest.raises(UserError, match=r"README\.md, line 2 holds"):
        plan(run, REPO)


@pytest.mark.parametrize("given", [".", "model"])
@pytest.mark.parametrize(
    ("missing", "complaint"),
    [
        ("metrics.json", "has not finished"),
        ("model/config.json", "is not a model"),
        ("model/model.safetensors", "no model.safetensors"),
        ("model/tokenizer.json", "no tokenizer"),
    ],
)
def test_an_incomplete_model_is_refused_before_any_call(hub, run, given, missing, complaint):
    (run / missing).unlink()
    with pytest.raises(UserError, match=complaint):
        push(run / given, REPO)
    assert hub.calls == []


@pytest.mark.parametrize("shard", ["model-00002-of-00002.safetensors", "../recipe.yaml", "README.md"])
def test_shards_are_weights_in_the_folder(run, shard):
    (run / "model" / "model.safetensors").unlink()
    (run / "model" / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"bias": shard}}))
    with pytest.raises(UserError, match="lacks shards"):
        plan(run, REPO)


def test_a_dry_run_lists_the_files_and_calls_nothing(hub, run, capsys, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert main(["push", str(run), REPO, "--dry-run"]) == 0
    listed = {name: int(size) for size, name in map(str.split, capsys.readouterr().out.splitlines())}
    assert listed == {name: (run / "model" / name).stat().st_size for name in MODEL_FILES}
    assert hub.calls == []


@pytest.mark.parametrize("shard_size", ["1GB", "5KB"])
def test_transformers_loads_a_pushed_model_by_its_id(hub, tmp_path, save_checkpoint, shard_size):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = save_checkpoint(tmp_path, ["no", "yes"], max_shard_size=shard_size)
    push(tmp_path, REPO)
    assert ("model.safetensors.index.json" in hub.repositories[REPO].files) == (shard_size == "5KB")
    assert AutoTokenizer.from_pretrained(REPO).tokenize("No") == ["N", "##o"]
    pulled = AutoModelForSequenceClassification.from_pretrained(REPO)
    torch.testing.assert_close(pulled.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_private_model_is_downloaded_only_with_the_token_and_can_be_pushed_on(hub, run):
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    push(run, REPO)
    with pytest.raises(RepositoryNotFoundError):
        hf_hub_download(REPO, "config.json", token=False)
    push(Path(snapshot_download(REPO)), "team/copy")
    assert hub.repositories["team/copy"].files == hub.repositories[REPO].files
