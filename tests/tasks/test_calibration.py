"""Temperature, thresholds, class weights and seeds."""

import json
import random
import statistics

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import f1_score
from sklearn.utils.class_weight import compute_class_weight

import finetune
from finetune.tasks.calibration import best_outside_bias, best_temperature, best_thresholds
from tests import tiny, toys
from tests.parity import set_up


@pytest.mark.parametrize("true", [0.6, 1.0, 2.5])
def test_a_known_temperature_is_found(true):
    rng = np.random.default_rng(0)
    logits = rng.normal(2, 2, 20_000)
    are_right = rng.random(len(logits)) < expit(logits / true)
    found = best_temperature(lambda temperature: list(zip(expit(logits / temperature), are_right, strict=True)))
    assert found == pytest.approx(true, rel=0.06)


def test_thresholds_beat_a_half_and_a_rare_label_takes_the_shared_one():
    rng = np.random.default_rng(0)

    def sample(size):
        probabilities = expit(rng.normal([-2, -3, -3.5, -9], 1.2, (size, 4)))
        return probabilities, rng.random(probabilities.shape) < probabilities

    thresholds = best_thresholds(*sample(3000))
    probabilities, gold = sample(20_000)
    tuned, plain = (f1_score(gold, probabilities >= at, average="macro") for at in (np.array(thresholds), 0.5))
    assert tuned > plain + 0.08
    assert min(thresholds[:3]) - 0.03 < thresholds[3] < max(thresholds[:3])


def noisy(kind, count, seed):
    """Three labels in ten are wrong, which a model that learns them by heart is far too sure about."""
    rng, rows = random.Random(seed), toys.rows(kind, count, seed)
    for row in rows:
        if rng.random() < 0.3 and kind == "ner":
            row["tags"] = [
                tag.replace("PER", "LOC") if "PER" in tag else tag.replace("LOC", "PER") for tag in row["tags"]
            ]
        elif rng.random() < 0.3 and kind == "classification":
            row["label"] = rng.choice([label for label in toys.CUES if label != row["label"]])
    return rows


@pytest.mark.parametrize("kind", ["classification", "ner"])
def test_saved_scores_mean_what_they_say_on_data_like_dev(encoder, tmp_path, kind):
    settings = {"model": encoder(), "train": toys.rows(kind, 160), "epochs": 20, "learning_rate": 3e-3, "patience": 0}
    plain = finetune.train(out=tmp_path / "plain", **settings).evaluate(noisy(kind, 600, 2))
    tuned = finetune.train(out=tmp_path / "tuned", dev=noisy(kind, 400, 1), **settings).evaluate(noisy(kind, 600, 2))
    assert tuned.calibration_error < 0.1 < 0.2 < plain.calibration_error


def test_class_weights_are_scikit_learns_balanced_ones(encoder):
    setup = set_up(encoder(), "classification", count=20, class_weights=True)
    classes = setup.dataset.labels[0].values
    expected = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=classes), dtype=torch.float32)
    setup.network.heads[0].class_weights = torch.tensor(setup.task.class_weights(classes), dtype=torch.float32)
    logits = setup.network(setup.batch())[0][: len(classes)]
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(classes), expected)
    assert setup.network.loss(setup.batch()).item() == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_class_weights_take_the_skew_out_of_the_scores(encoder, tmp_path, kind):
    golds = [{"label": name} if kind == "classification" else {"labels": [name]} for name in ["rare"] + ["usual"] * 7]
    settings = {
        "model": encoder(),
        "train": [{"text": "the"} | gold for gold in golds * 2],
        "learning_rate": 3e-3,
        "label_smoothing": 0,
    }
    for weighted, expected in [(False, 1 / 8), (True, 1 / 2)]:
        model = finetune.train(task=kind, out=tmp_path / str(weighted), class_weights=weighted, **settings)
        assert model.predict("the")[0].probabilities["rare"] == pytest.approx(expected, abs=0.05)


def test_several_seeds_give_the_mean_and_spread_of_single_runs(encoder, command, tmp_path):
    train, test = (toys.write(tmp_path / f"{size}.jsonl", toys.rows("ner", size, size)) for size in (40, 30))
    words = ["train", "--model", encoder(), "--train", train, "--test", test, "--epochs", 4, "--out"]
    output = command(*words, tmp_path / "all", "--seed", 5, "--seeds", 3)[1]
    for seed in (5, 6, 7):
        command(*words, tmp_path / str(seed), "--seed", seed)
    values = [tiny.metrics_of(tmp_path / str(seed))["test"]["f1"] for seed in (5, 6, 7)]
    assert len(set(values)) > 1
    assert tiny.metrics_of(tmp_path / "all")["seeds"]["test"]["values"] == values
    assert (
        f"{100 * statistics.mean(values):.2f} with a standard deviation of {100 * statistics.stdev(values):.2f}"
        in output
    )
    assert not (tmp_path / "all" / "seeds").exists()


def test_text_that_the_tokenizer_does_not_know_is_reported(encoder, tmp_path, capsys):
    rows = [{"text": "東京へ行く", "label": "a"}, {"text": "大阪から来た", "label": "b"}] * 3
    finetune.train(model=encoder(), train=rows, epochs=1, out=tmp_path)
    assert "does not know 100% of this text" in capsys.readouterr().err


@pytest.mark.parametrize("peak", [-0.5, 0.0, 1.5])
def test_the_leaning_follows_the_trend_and_not_a_lucky_point(peak):
    assert (
        best_outside_bias(lambda outside_bias: 0.6 - 0.05 * abs(outside_bias - peak) + 0.1 * (outside_bias == 3))
        == peak
    )
    assert best_outside_bias(lambda outside_bias: 1.0) == 0


def test_a_tagger_that_misses_names_leans_towards_them_and_so_do_its_saved_weights(encoder, tmp_path):
    rng = random.Random(0)
    rows = [row if rng.random() < 0.4 else row | {"tags": ["O"] * len(row["tags"])} for row in toys.rows("ner", 400)]
    settings = {"model": encoder(), "train": rows, "crf": False, "epochs": 5, "learning_rate": 3e-3, "patience": 0}
    plain = finetune.train(out=tmp_path / "plain", **settings)
    tuned = finetune.train(out=tmp_path / "tuned", dev=toys.rows("ner", 100, 1), **settings)
    assert tuned.task_spec.outside_bias == 0
    assert tuned.evaluate(toys.rows("ner", 100, 2)).f1 > plain.evaluate(toys.rows("ner", 100, 2)).f1 + 0.3


@pytest.mark.parametrize(("given", "saved"), [(None, 0), (0.2, 0.2)])
def test_regression_trains_without_dropout_unless_it_is_set(encoder, tmp_path, given, saved):
    finetune.train(model=encoder(), train=toys.rows("regression", 16), epochs=1, dropout=given, out=tmp_path / "run")
    assert f"dropout: {saved:.1f}" in (tmp_path / "run" / "recipe.yaml").read_text()


def test_named_columns_are_kept_when_dev_is_split_off(tmp_path):
    rows = [
        {"text": "said", "body": f"{row['text']} {n}", "label": row["label"]}
        for n, row in enumerate(toys.rows("classification", 1200))
    ]
    model = finetune.train(model="naive-bayes", train=rows, text_column="body", out=tmp_path / "run")
    assert "dev" in json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert model.evaluate(rows).accuracy == 1
