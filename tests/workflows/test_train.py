import json
import shutil

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file

import finetune
from finetune import UserError
from finetune.data.dev_split import split_off_dev
from finetune.data.types import Example
from tests import tiny, toys


@pytest.mark.parametrize(
    ("kind", "family", "settings"),
    [
        *((kind, "bert", {}) for kind in toys.KINDS),
        *(
            ("ner", family, {})
            for family in [
                "distilbert",
                "roberta",
                "xlm-roberta",
                "modernbert",
                "electra",
                "mpnet",
                "deberta-v2",
                "ernie",
            ]
        ),
        *(("classification", family, {}) for family in ["roberta", "modernbert", "deberta-v2"]),
        ("ner", "bert", {"crf": False}),
        ("ner", "bert", {"scheme": "bioes"}),
        ("ner", "bert", {"label_all_subwords": True}),
        ("ner", "bert", {"precision": "fp32", "max_length": 16}),
        ("pos", "bert", {"crf": True}),
    ],
    ids=str,
)
def test_a_run_learns_and_evaluate_repeats_its_score(toy_run, kind, family, settings, device):
    run = toy_run(kind, family, device, **settings)
    report, metrics = finetune.load(run, device=device).evaluate(run.parent / "test.jsonl"), tiny.metrics_of(run)
    assert metrics["training"]["device"] == device
    assert report.headline[1] > 0.9
    assert report.headline[1] == pytest.approx(metrics["test"][report.headline[0]], abs=1e-3)
    assert report.to_json() == metrics["test"] or device != "cpu"
    assert sorted(path.name for path in run.iterdir()) == ["metrics.json", "model", "recipe.yaml", "report.html"]


@pytest.fixture
def train(encoder, tmp_path, device):
    """A short run, by default on toy entities."""

    def train(out="run", **settings):
        defaults = {"model": encoder(), "train": toys.rows("ner", 24), "epochs": 1, "learning_rate": 3e-3}
        defaults |= {"device": device}
        finetune.train(out=tmp_path / out, **(defaults | settings))
        return tmp_path / out

    return train


def weights_of(run):
    return load_file(run / "model" / "model.safetensors")


def test_a_seed_decides_the_weights(train):
    runs = (train(f"run-{n}", seed=seed, device="cpu") for n, seed in enumerate([1, 1, 2]))
    first, again, other = ((run / "model/model.safetensors").read_bytes() for run in runs)
    assert first == again != other


def test_the_recorded_recipe_trains_the_same_model(toy_run, tmp_path):
    run = toy_run("classification")
    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    assert recipe["batch_size"] == 16
    assert recipe["provenance"]["versions"]["transformers"] == transformers.__version__
    finetune.train(run / "recipe.yaml", out=tmp_path)
    assert (tmp_path / "model/model.safetensors").read_bytes() == (run / "model/model.safetensors").read_bytes()


def test_the_model_folder_holds_no_path_and_no_training_text(toy_run, tmp_path_factory):
    run = toy_run("classification")
    texts = [json.loads(line)["text"] for line in (run.parent / "train.jsonl").read_text().splitlines()]
    for path in (run / "model").iterdir():
        content = path.read_bytes()
        assert str(tmp_path_factory.getbasetemp()).encode() not in content, path.name
        assert not any(text.encode() in content for text in texts), path.name


def test_early_stopping_keeps_the_best_weights(train):
    # The dev labels are the reverse of the training labels, so learning makes the dev score worse.
    rows = [row for row in toys.rows("classification", 200) if row["label"] != "other"]
    dev = [row | {"label": {"good": "bad", "bad": "good"}[row["label"]]} for row in rows[:40]]
    metrics = tiny.metrics_of(train(train=rows, dev=dev, epochs=40, patience=6, warmup=0))
    scores = [entry["score"] for entry in metrics["training"]["dev_scores"]]
    assert len(scores) < 15
    assert metrics["dev"]["accuracy"] == max(scores) > scores[-1]


def test_little_data_is_all_trained_on_and_the_run_says_so(train, capsys):
    metrics = tiny.metrics_of(train())
    assert "dev" not in metrics
    assert "too small to choose" in capsys.readouterr().err


def test_a_dev_split_keeps_duplicates_together_and_rare_labels_in_training():
    examples = [Example(f"text {n % 1000}", label=f"class {n % 1000 % 7}") for n in range(1500)]
    examples += [Example(f" TEXT  {n}", label=f"class {n % 7}") for n in range(300)]
    examples += [Example(f"rare {n}", label=f"rare {n}") for n in range(50)]
    rest, dev = split_off_dev(examples, seed=0)
    assert len(rest) + len(dev) == len(examples)
    assert 150 < len(dev) <= 185
    assert {"".join(e.text.lower().split()) for e in rest}.isdisjoint("".join(e.text.lower().split()) for e in dev)
    assert {example.label for example in dev} == {f"class {n}" for n in range(7)}


def test_frozen_layers_do_not_move(train, encoder):
    before, after = load_file(encoder() / "model.safetensors"), weights_of(train(frozen_layers=1))
    moved = {
        name
        for name, weight in before.items()
        if "pooler" not in name and not torch.equal(weight, after[f"bert.{name}"])
    }
    assert moved
    assert all(name.startswith("encoder.layer.1.") for name in moved)


def test_transitions_are_learned_at_a_rate_of_their_own(train):
    crf = load_file(train(learning_rate=1e-6, epochs=5, folds=0) / "model" / "crf.safetensors")
    assert crf["transitions"].abs().max() > 0.01


def test_an_earlier_run_keeps_its_labels_and_gains_new_ones(train, toy_run):
    earlier = toy_run("ner")
    rows = [{"tokens": ["in", "May", "Anna"], "tags": ["O", "B-DATE", "B-PER"]}] * 4
    run = train(model=earlier, train=rows, learning_rate=0, drop_labels=False)
    old, new = (json.loads((folder / "model/config.json").read_text()) for folder in (earlier, run))
    assert set(new["label2id"]) == {*old["label2id"], "B-DATE", "I-DATE"}
    assert {name: int(number) for number, name in new["id2label"].items()} == new["label2id"]
    was, now = list(old["label2id"].values()), [new["label2id"][name] for name in old["label2id"]]
    assert torch.equal(weights_of(run)["classifier.weight"][now], weights_of(earlier)["classifier.weight"][was])
    before, after = (load_file(folder / "model/crf.safetensors")["transitions"] for folder in (earlier, run))
    assert torch.equal(after[now][:, now], before[was][:, was])


def test_a_foreign_head_of_the_same_size_is_matched_by_name_and_trained_in_fp32(train, tmp_path):
    names = {0: "other", 1: "spam", 2: "GOOD"}
    folder = tiny.save_encoder(
        tmp_path / "theirs", "bert", transformers.AutoModelForSequenceClassification, id2label=names
    )
    transformers.AutoModelForSequenceClassification.from_pretrained(folder).half().save_pretrained(folder / "half")
    shutil.copytree(folder / "half", folder, dirs_exist_ok=True)
    head = weights_of(train(model=folder, train=toys.rows("classification", 24), learning_rate=0))["classifier.weight"]
    theirs = load_file(folder / "model.safetensors")["classifier.weight"]
    assert (theirs.dtype, head.dtype) == (torch.float16, torch.float32)
    assert torch.equal(head[[1, 2]], theirs[[2, 0]].float())  # bad, good, other
    assert not any(torch.equal(head[0], row.float()) for row in theirs)


def test_an_earlier_regression_run_keeps_its_scale(train, toy_run):
    earlier, texts = toy_run("regression"), ["the won of", "in lost at"]
    run = train(model=earlier, train=toys.rows("regression", 9, seed=3), task="regression", learning_rate=0)
    before, after = ([p.value for p in finetune.load(folder).predict(texts)] for folder in (earlier, run))
    assert before == pytest.approx([9000, 1000], abs=900)
    assert after == pytest.approx(before, rel=1e-4)


def test_a_loss_that_stays_non_finite_stops_the_run(train, encoder, tmp_path):
    broken = shutil.copytree(encoder(), tmp_path / "broken")
    weights = load_file(broken / "model.safetensors")
    weights["embeddings.LayerNorm.bias"][0] = torch.nan
    save_file(weights, broken / "model.safetensors")
    with pytest.raises(UserError, match=r"not finite at update 20 .* damaged"):
        train(model=broken, epochs=500)
    with pytest.raises(UserError, match="learning_rate"):
        train(learning_rate=1e30, epochs=500)
    assert not (tmp_path / "run").exists()


def test_a_tracker_gets_the_losses(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(trackers="tensorboard", dev=toys.rows("ner", 5), epochs=2)
    events = EventAccumulator(str(run / "logs" / "finetune")).Reload()
    assert (
        [event.step for event in events.Scalars("loss")]
        == [event.step for event in events.Scalars("dev_score")]
        == [2, 4]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trackers": "nonesuch"}, "No tracker nonesuch"),
        ({"max_length": 4096}, "this encoder takes 128"),
        ({"frozen_layers": 3}, "has 2 layers"),
        ({"model": "./nowhere"}, "no folder ./nowhere"),
        ({"train": toys.rows("classification", 9), "crf": True}, "Leave crf unset"),
        ({"train": [{"text": "a", "label": "x"}, {"text": "b", "label": "x"}]}, "two or more"),
        ({"test": [{"tokens": ["a"], "tags": ["B-GENE"]}]}, "matched by name"),
        ({"train": toys.rows("pairs", 9), "test": toys.rows("classification", 9)}, "pair"),
    ],
)
def test_a_mistake_is_named_before_training_and_leaves_nothing(train, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(**settings)
    assert not (tmp_path / "run").exists()


def test_regression_keeps_small_differences_beside_a_large_mean(train):
    rows = [row | {"label": 1.7e9 + row["label"] / 1000} for row in toys.rows("regression", 160)]
    assert finetune.load(train(train=rows, task="regression", epochs=20)).evaluate(rows).rmse < 1


def test_training_leaves_the_callers_random_numbers_and_grad_mode_alone(train, device, recwarn):
    generators = [torch] if device == "cpu" else [torch, torch.get_device_module(device)]
    before = [generator.get_rng_state() for generator in generators]
    with torch.no_grad():
        train()
    torch.testing.assert_close([generator.get_rng_state() for generator in generators], before)
    assert not [warning for warning in recwarn if "capturable" in str(warning.message)]
