"""The files of a run, and their keys. A new one breaks nothing here; a lost or renamed one does."""

import pytest
import yaml

import finetune
from tests import toys
from tests.interface.keys import SAMPLES, assert_keys, assert_report, read_json

TEXTS, TAGS = ["classification", "multilabel", "regression"], ["ner", "pos"]
TASKS = {
    "majority": TEXTS + TAGS,
    "random": TEXTS + TAGS,
    "naive-bayes": TEXTS[:2],
    "logistic": TEXTS,
    "hmm": TAGS,
    "feature-crf": TAGS,
    "fasttext": TEXTS,
    "cnn": TEXTS,
    "bilstm": TEXTS + TAGS,
    "embeddings": TEXTS,
    "encoder": TEXTS + TAGS,
}
SMALL = ("fasttext", "cnn", "bilstm")
FACTS = "format_version kind task details sizes crf precision columns"
DETAILS = {"classification": "pairs", "multilabel": "pairs", "regression": "pairs", "ner": "scheme"}


@pytest.mark.parametrize(("model", "task"), [(model, task) for model in TASKS for task in TASKS[model]])
def test_every_kind_and_task(quick_run, model, task):
    run = quick_run(model, task)
    files = {path.relative_to(run).as_posix(): path for path in run.rglob("*")}
    assert_keys(files, "recipe.yaml report.html model/README.md model/model.safetensors")
    metrics, metadata, config = (
        read_json(run / f"{name}.json") for name in ("metrics", "model/finetune", "model/config")
    )
    assert_keys(metrics, "task dev test training")
    assert_keys(metrics["training"], "seconds")
    assert_keys(metadata, FACTS)
    assert (metadata["kind"], metadata["task"]) == (model, task)
    assert_keys(metadata["details"], DETAILS.get(task, ""))
    if model in (*SMALL, "encoder"):
        assert_keys(metrics["training"], "device processes packed updates best_update dev_scores losses")
        assert_keys(metrics["training"]["dev_scores"], "step score")
        assert_keys(metadata["sizes"], "window passage")
        assert_keys(files, "model/tokenizer.json")
    if model in SMALL:
        assert_keys(config, "id2label features width size dropout")
    if model in ("naive-bayes", "logistic"):
        assert_keys(config["bag"], "features word_ngrams character_ngrams min_count")
    if model in ("naive-bayes", "logistic", "hmm", "feature-crf"):
        assert_keys(files, "model/vocabulary.json")
        assert_report(metrics["dev"], task)
        assert_report(metrics["test"], task)
    if (model, task) == ("logistic", "regression"):  # a network has these in its weights
        assert_keys(metadata["details"], "spread mean")
    if model == "embeddings":
        assert_keys(config["sentence_pooling"], "mode window")
        assert_keys(files, "model/head.safetensors")
    if (model, task) == ("encoder", "ner"):
        assert_keys(files, "model/crf.safetensors")


def test_an_export(quick_run, output, tmp_path):
    output("export", quick_run("encoder", "ner"), tmp_path)
    files = {path.name: path for path in tmp_path.iterdir()}
    assert_keys(files, "model.onnx tokenizer.json crf.safetensors README.md")
    metadata, config = read_json(tmp_path / "finetune.json"), read_json(tmp_path / "config.json")
    assert_keys(metadata, FACTS)
    assert metadata["kind"] == "onnx"
    assert_keys(config["subwords"], "single pair specials unknown")
    assert_keys([config["subwords"]["single"], config["subwords"]["pair"]], "gaps second_type")


@pytest.mark.parametrize(
    ("model", "sample", "keys"),
    [("naive-bayes", "classifier", "temperature"), ("logistic", "multilabel", "thresholds"), ("hmm", "ner", "leaning")],
)
def test_what_was_fitted_to_dev(tmp_path, model, sample, keys):
    """These are written only where they moved, which takes data that is not too easy."""
    (train,), (dev,) = ((SAMPLES / sample).glob(f"{part}.*") for part in ("train", "dev"))
    finetune.train(model=model, train=train, dev=dev, out=tmp_path / "run")
    assert_keys(read_json(tmp_path / "run/model/finetune.json")["details"], keys)


def test_named_columns(tmp_path):
    data = toys.write(tmp_path / "train.jsonl", toys.rows("classification", 9))
    finetune.train(model="majority", train=data, text_column="text", label_column="label", out=tmp_path / "run")
    assert_keys(read_json(tmp_path / "run/model/finetune.json")["columns"], "text words pair labels width")


def test_several_seeds(quick_run):
    seeds = read_json(quick_run("random", "classification", seeds=2) / "metrics.json")["seeds"]
    assert_keys([seeds["dev"], seeds["test"]], "figure mean deviation values")


def test_the_recipe_and_its_provenance(quick_run):
    recipe = yaml.safe_load((quick_run("encoder", "ner") / "recipe.yaml").read_bytes())
    assert_keys(recipe, "task model train dev test seed epochs batch_size learning_rate max_length crf precision")
    assert_keys(recipe["provenance"], "identity versions")
    assert_keys(recipe["provenance"]["versions"], "finetune-encoders torch transformers accelerate tokenizers")
    identity = recipe["provenance"]["identity"]
    assert {"model", "seed", "model revision", "train data", "dev data", "test data"} <= identity.keys()
