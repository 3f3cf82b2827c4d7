import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import finetune
from finetune.api.evaluate import compare, evaluate, explain, score
from finetune.config import Recipe
from finetune.data import sources
from finetune.data.load import read_corpus
from finetune.workflows.train import train
from tests import toys


def noisy(kind, count, seed):
    """A third of the rows lose their gold to another row's, or lose their spans."""
    rows, rng = toys.rows(kind, count, seed), random.Random(seed)
    for number, row in enumerate(rows):
        row["shop"] = "ab"[number % 2]
        if rng.random() < 0.3:
            row |= {key: cell for key, cell in rng.choice(rows).items() if key in ("label", "labels")}
            row |= {"tags": ["O"] * len(row["tags"])} if "tags" in row else {}
    return rows


def fitted(folder, kind, dev=True, **settings):
    parts = {"train": noisy(kind, 200, 0), "dev": noisy(kind, 90, 1) if dev else None, "test": noisy(kind, 80, 2)}
    files = {split: str(toys.write(folder / f"{split}.jsonl", rows)) for split, rows in parts.items() if rows}
    usual = {"model": "hmm" if kind == "ner" else "logistic", "task": kind, "out": str(folder / "run")}
    return train(Recipe.parse(files | usual | settings))


@pytest.mark.parametrize(("kind", "label"), [("classification", "bad"), ("multilabel", "bad"), ("ner", "PER")])
def test_a_threshold_is_saved_and_buys_what_it_says(tmp_path, kind, label):
    run = fitted(tmp_path, kind, positive=label.lower(), min_precision=0.6, folds=0)
    decision, on_dev = run.decision, run.scores["dev"].per_label[label]
    assert decision.threshold and decision.precision_bound >= 0.6
    assert (decision.precision, decision.recall, decision.positives) == pytest.approx((*on_dev[:2], on_dev.support))
    assert json.loads((run.folder / "metrics.json").read_bytes())["decision"] == decision._asdict()
    assert "transformers does not apply it" in (run.folder / "model" / "README.md").read_text()
    for model in (run.folder, pickle.loads(pickle.dumps(run.model))):
        assert evaluate(model, tmp_path / "test.jsonl").to_json() == run.scores["test"].to_json()


@pytest.mark.parametrize("dev", [True, False])
def test_few_positives_are_joined_by_out_of_fold_answers(tmp_path, dev):
    run = fitted(tmp_path, "classification", dev, positive="bad", min_precision=0.999)
    held = [example for split in run.splits.keys() - {"test"} for example in run.splits[split].examples]
    assert run.decision.positives == sum(example.label == "bad" for example in held)
    assert run.decision.threshold is None and "99.9% cannot be had" in run.decision.describe()
    assert all(answer.score == max(answer.probabilities.values()) for answer in run.model.stream(held))


def test_a_dropped_span_is_outside_and_still_redacted(tmp_path):
    model = fitted(tmp_path, "ner").model
    [example] = model.inputs([{"tokens": ["of", "Clara", "in", "Lima", "."]}])
    [(before, beliefs)] = model.with_marginals([example])
    model.task_spec = replace(model.task_spec, positive="PER", positive_threshold=1.0)
    [(after, marginals)] = model.with_marginals([example])
    assert (before.tags[1], after.tags) == ("B-PER", ("O", "O", *before.tags[2:]))
    assert [after] == list(model.stream([example]))
    assert marginals.chosen[1] == pytest.approx(beliefs.probabilities[1, beliefs.tags.index("O")])
    assert np.allclose(marginals.probabilities, beliefs.probabilities)  # which is what redaction reads


@pytest.mark.parametrize("is_slot", [False, True])
def test_a_joint_models_threshold_holds_in_its_export_and_not_in_a_later_run(encoder, tmp_path, is_slot):
    rows = toys.rows("joint", 120)
    first = read_corpus(rows, Recipe(task="joint")).examples[0]
    label = first.spans[0].label if is_slot else first.label
    settings = {"train": rows, "dev": rows[:60], "task": "joint", "learning_rate": 3e-3, "precision": "fp32"}
    model = finetune.train(model=encoder(), out=tmp_path / "run", epochs=5, positive=label, folds=0, **settings)
    decision = json.loads((tmp_path / "run" / "metrics.json").read_bytes())["decision"]
    if is_slot:
        later = finetune.train(model=str(tmp_path / "run"), out=tmp_path / "later", epochs=1, **settings)
        assert later.positive is None
    else:
        finetune.export(tmp_path / "run", out=tmp_path / "onnx")
        model = finetune.load(tmp_path / "onnx")
    report = model.evaluate(rows[:60])
    found = (report if is_slot else report.parts["intents"]).per_label[label]
    assert model.task_spec.positive_threshold == decision["threshold"] is not None
    assert found[:2] == pytest.approx((decision["precision"], decision["recall"]))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("classification", {"min_precision": 0.9}, "Name it with --positive"),
        ("classification", {"positive": "awful"}, "one of: bad, good, other"),
        ("classification", {"positive": "bad", "folds": 0, "dev": False}, "needs held-out answers"),
        ("regression", {"positive": "1"}, "not regression"),
        ("classification", {"select_by": "roc_auc"}, "two classes"),
        ("ner", {"select_by": "pearson"}, "one of: precision"),
    ],
)
def test_what_cannot_be_chosen_is_refused_before_training(tmp_path, kind, settings, message):
    with pytest.raises(finetune.UserError, match=message):
        fitted(tmp_path, kind, **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("kind", "name"), [("classification", "macro_f1"), ("regression", "rmse")])
def test_select_by_picks_the_weights(encoder, tmp_path, kind, name):
    run = fitted(tmp_path, kind, model=encoder(), select_by=name, epochs=3, learning_rate=3e-3, precision="fp32")
    history = json.loads((run.folder / "metrics.json").read_bytes())["training"]
    best = max(dev["score"] for dev in history["dev_scores"])
    assert history["select_by"] == name and abs(best) == pytest.approx(run.scores["dev"].figures[name], rel=1e-3)


def test_select_by_picks_a_linear_models_penalty(tmp_path):
    chosen = fitted(tmp_path, "multilabel", select_by="recall").scores["dev"].recall
    assert chosen >= fitted(tmp_path, "multilabel", regularisation=1, overwrite=True).scores["dev"].recall


@pytest.mark.parametrize("kind", ["ner", "multilabel"])
def test_certainty_is_the_chance_of_a_wholly_right_answer_and_below_gives_its_coverage(tmp_path, kind):
    run, dev = fitted(tmp_path, kind), tmp_path / "dev.jsonl"
    certainties = np.array([sure for _, sure in finetune.load(run.folder).with_certainty(run.splits["dev"].examples)])
    curve = run.scores["dev"].coverage
    assert certainties.mean() == pytest.approx(curve[0].accuracy, abs=0.02)
    assert [np.mean(certainties >= point.below) for point in curve] == [point.coverage for point in curve]
    below, coverage, accuracy = curve[5]
    answered = evaluate(run.model, dev, below=below, by="shop")
    assert answered.to_json() == evaluate(run.model, dev, below=below, by="shop", report=tmp_path / "a.html").to_json()
    assert (answered.examples, answered.abstained) == (round(90 * coverage), round(90 * (1 - coverage)))
    with pytest.raises(finetune.UserError, match="nothing to score"):
        run.model.evaluate(dev, below=1)
    assert kind == "ner" or answered.accuracy == pytest.approx(accuracy)


def test_large_data_is_scored_from_disk_with_the_same_result(tmp_path, command, monkeypatch):
    flags = "evaluate", fitted(tmp_path, "ner").folder, tmp_path / "test.jsonl", "--by", "shop", "--json"
    _, in_memory, _ = command(*flags)
    monkeypatch.setattr(sources, "LARGE_BYTES", 0)
    _, from_disk, errors = command(*flags)
    assert "on disk" in errors and from_disk == in_memory and [*json.loads(from_disk)["slices"]] == ["a", "b"]


@pytest.mark.parametrize("kind", ["classification", "multilabel", "regression", "ner"])
def test_the_functions_take_python_data_and_give_tables(tmp_path, kind):
    run, frame = fitted(tmp_path, kind), pd.DataFrame(noisy(kind, 80, 2))
    assert score(frame, run.model.predict(frame), task=kind).figures == pytest.approx(run.scores["test"].figures)
    ranking = compare({"loaded": run.model, "saved": run.folder}, frame, progress=False)
    assert [*ranking.to_frame()["model"]] == ["loaded", "saved"] and ranking[1].difference.value == 0
    assert [*explain(run.model, count=2).to_frame()] == ["title", "name", "weight"]
    assert "<table" in evaluate(run.model, frame)._repr_html_()
