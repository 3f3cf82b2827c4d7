"""A classifier from few labels, or none, through `train`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

import finetune
from finetune import UserError
from finetune.config import DataConfig
from finetune.data.labels import described_labels
from finetune.publishing.hub import plan
from tests import tiny, toys

NAMED = {"good": "won", "bad": "lost", "other": "said"}


def few(count, seed=0):
    rows = toys.rows("classification", 40 * count, seed)
    return [row for label in NAMED for row in [row for row in rows if row["label"] == label][:count]]


def texts(count):
    return [row["text"] for row in toys.rows("classification", count, 5)]


@pytest.fixture(scope="module")
def sentence_encoder(encoder, tmp_path_factory):
    folder = shutil.copytree(encoder(), tmp_path_factory.mktemp("sentence") / "encoder")
    (folder / "modules.json").write_text("[]")
    return folder


@pytest.fixture
def train(sentence_encoder, tmp_path):
    def train(out="run", **settings):
        finetune.train(**{"model": sentence_encoder, "out": tmp_path / out, "precision": "fp32"} | settings)
        return tmp_path / out

    return train


@pytest.fixture(scope="module")
def run(sentence_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    data = toys.write(folder / "train.jsonl", few(12))
    finetune.train(model=sentence_encoder, train=data, test=few(20, 1), out=folder / "run", precision="fp32")
    return folder / "run"


def method_of(run):
    return yaml.safe_load((run / "recipe.yaml").read_text())["method"]


@pytest.mark.parametrize(
    ("count", "settings", "method"),
    [
        (2, {}, "contrastive"),
        (4, {}, "contrastive"),
        (4, {"method": "frozen"}, "frozen"),
        (4, {"epochs": 1, "folds": 0}, "finetune"),
    ],
)
def test_the_method_follows_the_number_of_examples_and_is_recorded(train, count, settings, method):
    run = train(train=few(count), **settings)
    assert method_of(run) == method
    assert ("cross_validation" in tiny.metrics_of(run)) == (count > 2 and "folds" not in settings)


def test_it_learns_and_scores_itself_within_reach_of_the_test_score(run):
    metrics = tiny.metrics_of(run)
    own = metrics["cross_validation"]
    assert own["examples"] == 36
    assert own["interval"]["low"] < metrics["test"]["accuracy"] > 0.8
    assert [point["examples"] for point in metrics["training"]["learning_curve"]] == pytest.approx([9, 17, 32], abs=1)
    assert "Would more labels pay?" in (run / "report.html").read_text()


def test_tuning_moves_the_layers_and_not_the_embeddings(run, sentence_encoder):
    before, after = (load_file(folder / "model.safetensors") for folder in (sentence_encoder, run / "model"))
    moved = {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])}
    assert moved == {"encoder"}


def test_its_recipe_trains_the_same_model(run, tmp_path):
    finetune.train(run / "recipe.yaml", out=tmp_path)
    for name in ("model.safetensors", "head.safetensors"):
        assert (tmp_path / "model" / name).read_bytes() == (run / "model" / name).read_bytes()


def test_the_modules_for_sentence_transformers_give_its_probabilities(run):
    folder, text = run / "model", "in the won of"
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    vector = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].mean(dim=0)
    dense = load_file(folder / json.loads((folder / "modules.json").read_text())[-1]["path"] / "model.safetensors")
    expected = (dense["linear.weight"] @ (vector / vector.norm()) + dense["linear.bias"]).softmax(0)
    np.testing.assert_allclose(
        [*finetune.load(run).predict(text)[0].probabilities.values()], expected.detach(), atol=1e-4
    )


def test_it_is_pushed_whole_and_loads_from_the_hub(run, hub, command):
    assert "3_Dense/model.safetensors" in plan(run, "tester/few").files
    assert command("push", run, "tester/few")[0] == 0
    assert finetune.load("tester/few").predict(texts(3)) == finetune.load(run).predict(texts(3))


def test_overwriting_it_leaves_none_of_its_folders(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    finetune.train(model="majority", train=few(2), out=tmp_path / "run", overwrite=True)
    assert not [path for path in (tmp_path / "run").rglob("*") if path.is_dir() and path.name != "model"]


def test_a_later_run_keeps_its_labels_and_its_method(run, train):
    later = train(model=run, train=[row for row in few(4) if row["label"] != "other"])
    assert (finetune.load(later).labels, method_of(later)) == (("bad", "good", "other"), "contrastive")


def test_its_recipe_chooses_anew_for_other_data_and_never_falls_back_on_the_names(train, tmp_path):
    run = train(train=few(2), labels="good,bad,other", method="frozen")
    finetune.train(run / "recipe.yaml", train=few(4), out=tmp_path / "more")
    assert (method_of(run), method_of(tmp_path / "more")) == ("frozen", "contrastive")
    with pytest.raises(UserError, match="nothing to train on"):
        finetune.train(run / "recipe.yaml", out=tmp_path / "none")
    assert finetune.train(train("names", labels="won,lost") / "recipe.yaml", out=tmp_path / "again").labels


def test_the_folds_setting_leaves_the_check_on_unlabelled_texts_alone(train):
    pool = [row["text"] for row in toys.rows("classification", 400, 5) if row["label"] == "good"]
    runs = [train(str(n), train=few(8, 20), unlabelled=pool, method="frozen", folds=n) for n in (None, 0)]
    assert [tiny.metrics_of(run)["training"]["unlabelled_texts"] for run in runs] == [0, 0]


def test_a_later_run_can_fine_tune_it(run, tmp_path):
    assert finetune.train(model=run, train=few(4), epochs=1, out=tmp_path).labels == ("bad", "good", "other")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--int8"]])
def test_it_exports(run, command, tmp_path, flags):
    status, _, errors = command("export", run, tmp_path, *flags)
    assert status == 0, errors
    assert finetune.load(tmp_path).evaluate(few(20, 1)).accuracy == pytest.approx(
        tiny.metrics_of(run)["test"]["accuracy"], abs=0.04
    )


def test_names_alone_give_a_classifier_with_no_score_that_can_select(sentence_encoder, command, tmp_path):
    (tmp_path / "pool.txt").write_text("\n".join(texts(60)))
    words = "--model", sentence_encoder, "--labels", "won,lost,said", "--unlabelled", tmp_path / "pool.txt"
    status, output, _ = command("train", *words, "--out", tmp_path / "run")
    assert (status, "There are no scores" in output) == (0, True)
    assert tiny.metrics_of(tmp_path / "run").keys() == {"task", "training"}
    assert [answer.label for answer in finetune.load(tmp_path / "run").predict(["won", "lost"])] == ["won", "lost"]
    assert (
        len(
            command("label", "select", tmp_path / "pool.txt", "--model", tmp_path / "run", "--count", 4)[1].splitlines()
        )
        == 4
    )


def test_one_example_of_each_of_many_classes_is_no_column_of_ids(train):
    names = [f"{a} {b}" for a in NAMED.values() for b in toys.FILLER]
    assert len(finetune.load(train(train=[{"text": f"in {name}", "label": name} for name in names])).labels) == 30


def test_a_label_that_says_nothing_needs_a_description(train, tmp_path):
    with pytest.raises(UserError, match="names say nothing: LABEL_0, LABEL_1"):
        train(labels="LABEL_0,LABEL_1")
    (tmp_path / "labels.txt").write_text("LABEL_0\twon\nLABEL_1\tlost\n")
    run = train(labels=str(tmp_path / "labels.txt"), test=[("won", "LABEL_0"), ("lost", "LABEL_1")])
    assert tiny.metrics_of(run)["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a: one: two\nb: three", [("a", "one: two"), ("b", "three")]),
        ("a\tone\nb", [("a", "one"), ("b", "")]),
        ("LOC: city\nLOC: state", [("LOC: city", ""), ("LOC: state", "")]),
        ("a: one\nb", [("a: one", ""), ("b", "")]),
    ],
)
def test_descriptions_follow_a_tab_or_a_colon_on_every_line(tmp_path, content, expected):
    (tmp_path / "labels.txt").write_text(content)
    assert described_labels(DataConfig(labels=(str(tmp_path / "labels.txt"),))) == expected


def test_rows_without_a_label_are_learned_from_but_never_the_test_texts(train, tmp_path):
    pool, test = list(dict.fromkeys(texts(80))), few(10, 5)
    run = train(train=few(1) + [{"text": text, "label": None} for text in pool], test=test)
    unseen = set(pool) - {row["text"] for row in test + few(1)}
    assert tiny.metrics_of(run)["training"]["unlabelled_texts"] == len(unseen) < len(pool)
    path = toys.write(tmp_path / "test.jsonl", test)
    with pytest.raises(UserError, match="must not learn from its test texts"):
        train("refused", train=few(1), test=path, unlabelled=path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": toys.rows("ner", 9), "method": "frozen"}, "for classes of single texts"),
        ({"train": toys.rows("pairs", 9), "method": "contrastive"}, "for classes of single texts"),
        ({"labels": "won,lost", "model": "logistic"}, "only a frozen encoder"),
        ({"labels": "PER,LOC", "task": "ner"}, "give --train"),
    ],
)
def test_what_the_method_cannot_do_is_refused(train, settings, message):
    with pytest.raises(UserError, match=message):
        train(**settings)


@pytest.mark.parametrize(("method", "is_scored"), [("frozen", True), ("contrastive", False)])
def test_no_score_is_claimed_on_an_encoder_that_was_tuned_on_labels(train, method, is_scored):
    second = train("second", model=train(train=few(4), method=method), train=few(5), method="frozen")
    third = train("third", model=second, train=few(6), method="frozen")
    assert ["cross_validation" in tiny.metrics_of(run) for run in (second, third)] == [is_scored] * 2
