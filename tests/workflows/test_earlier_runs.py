"""Our own models, when they come back: to be trained further, or with a file missing."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import finetune
from finetune import UserError
from tests import toys

NEW_CLASSES = [{"text": "the won of", "label": "Good"}, {"text": "in said at", "label": "late"}] * 2
NEW_TYPE = [{"tokens": ["in", "May", "Anna"], "tags": ["O", "B-DATE", "B-PER"]}] * 4


@pytest.fixture(scope="module")
def earlier(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    for kind in ("classification", "multilabel", "ner", "pos"):
        finetune.train(model=encoder(), train=toys.rows(kind, 24), task=kind, epochs=1, out=folder / kind)
    return folder


@pytest.mark.parametrize(
    ("kind", "rows", "lacking"),
    [
        ("classification", NEW_CLASSES, "bad, other"),
        ("multilabel", [{"text": "the won of", "labels": ["good", "other"]}], "bad"),
        ("ner", NEW_TYPE, "LOC"),
        ("pos", [{"tokens": ["in", "Oslo"], "tags": ["ADP", "PROPN"]}], "PUNCT"),
    ],
)
def test_data_that_lacks_old_labels_is_refused_though_dev_has_them(earlier, tmp_path, kind, rows, lacking):
    with pytest.raises(UserError, match=f"forget them: {lacking}. Add rows .* --drop-labels"):
        finetune.train(model=earlier / kind, train=rows, dev=toys.rows(kind, 9), task=kind, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kind", "rows", "drop", "outputs"),
    [
        ("classification", NEW_CLASSES, True, "Good late"),
        ("classification", NEW_CLASSES, False, "bad Good other late"),
        ("classification", NEW_CLASSES + toys.rows("classification", 12), None, "bad good other late"),
        ("ner", NEW_TYPE, True, "O B-PER I-PER B-DATE I-DATE"),
    ],
)
def test_labels_that_stay_keep_their_weights(earlier, tmp_path, kind, rows, drop, outputs):
    finetune.train(model=earlier / kind, train=rows, drop_labels=drop, epochs=1, learning_rate=0, out=tmp_path)
    heads = []
    for run in (earlier / kind, tmp_path):
        names = json.loads((run / "model/config.json").read_text())["id2label"].values()
        weights = load_file(run / "model/model.safetensors")["classifier.weight"]
        heads.append(dict(zip(map(str.lower, names), weights, strict=True)))
    old, new = heads
    assert list(new) == outputs.lower().split()
    assert all(torch.equal(new[name], old[name]) for name in new.keys() & old.keys())
    assert ("drop_labels" in (tmp_path / "recipe.yaml").read_text()) == (drop is not None)


def unmark(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["saved_by"]
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("evidence", ["mark", "card", "recipe"])
def test_a_model_that_lost_its_metadata_is_not_run_trained_or_pushed(earlier, command, tmp_path, evidence):
    run = shutil.copytree(earlier / "multilabel", tmp_path / "run")
    (run / "model/finetune.json").unlink()
    if evidence != "mark":
        unmark(run / "model")
    if evidence != "card":
        (run / "model/README.md").unlink()
    if evidence != "recipe":
        (run / "recipe.yaml").unlink()
    data = toys.write(tmp_path / "train.jsonl", toys.rows("multilabel", 24))
    for words in (
        ["predict", run, "--text", "a"],
        ["train", "--model", run, "--train", data, "--out", tmp_path / "again"],
        ["push", run, "tester/shop", "--dry-run"],
    ):
        status, _, errors = command(*words)
        assert (status, "lacks finetune.json" in errors) == (2, True)


def test_a_model_that_was_trained_further_in_transformers_loads_as_the_message_says(earlier, tmp_path):
    for auto in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
        auto.from_pretrained(earlier / "classification/model").save_pretrained(tmp_path)
    with pytest.raises(UserError, match='delete any "saved_by"'):
        finetune.load(tmp_path)
    unmark(tmp_path)
    [theirs] = transformers.pipeline("text-classification", str(tmp_path))("the won of")
    assert finetune.load(tmp_path, precision="fp32").predict("the won of")[0].score == pytest.approx(theirs["score"])
