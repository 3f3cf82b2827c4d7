"""A tagger that also learns from unlabelled texts."""

import re

import pytest
import yaml

import finetune
from finetune.config import Recipe
from finetune.data.types import Corpus, Example
from finetune.workflows.self_training import MAX_RATIO, texts_to_learn
from tests import tiny, toys


def pool(count):
    return [{"tokens": row["tokens"]} for row in toys.rows("ner", count, 9)]


@pytest.fixture
def train(encoder, command, tmp_path):
    def train(rows, unlabelled, *words):
        data = toys.write(tmp_path / "train.jsonl", rows)
        more = ("--unlabelled", toys.write(tmp_path / "pool.jsonl", unlabelled)) if unlabelled else ()
        status, _, err = command(
            "train", "--model", encoder(), "--train", data, *more, "--out", tmp_path / "run", *words
        )
        assert status == 0, err
        return err

    return train


def held_out_scores(log):
    return [float(score) for score in re.search(r"is (\S+) with them, and (\S+) without", log).groups()]


def test_texts_that_help_are_learned_and_the_held_out_fold_is_the_score(train, tmp_path):
    log = train(toys.rows("ner", 30), pool(300), "--epochs", 8, "--learning-rate", 3e-3)
    with_them, without = held_out_scores(log)
    metrics, recipe = tiny.metrics_of(tmp_path / "run"), yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    assert with_them > without
    assert metrics["training"]["updates"] > 10 * 8 * 2
    assert metrics["cross_validation"]["examples"] == 10
    assert log.count("Training for") == 4
    assert "augment True" in log.rpartition("Settings:")[2]
    assert (
        f"from {metrics['training']['unlabelled_texts']} unlabelled" in (tmp_path / "run/model/README.md").read_text()
    )
    assert "unlabelled data" in recipe["provenance"]["identity"]
    assert "ignored" not in log


def test_texts_that_do_not_help_leave_the_model_as_it_was(train, tmp_path):
    words = "--epochs", 2, "--learning-rate", 0, "--dev", toys.write(tmp_path / "dev.jsonl", toys.rows("ner", 20, 1))
    train(toys.rows("ner", 30), [], *words)
    alone = tiny.metrics_of(tmp_path / "run")["training"]["losses"]
    assert "are not used: held-out" in train(toys.rows("ner", 30), pool(100), *words, "--overwrite")
    assert tiny.metrics_of(tmp_path / "run")["training"]["losses"] == alone


@pytest.mark.parametrize("kind", ["ner", "pos", "joint"])
def test_the_training_files_own_rows_count(train, kind):
    rows = toys.rows(kind, 24) + [{"tokens": row["tokens"]} for row in toys.rows(kind, 60, 2)]
    assert "to see whether they help" in train(rows, [], "--epochs", 1, "--task", kind)


@pytest.mark.parametrize(
    ("labelled", "texts", "reason"), [(30, 10, "more labelled text"), (8, 50, "no labels can be held out")]
)
def test_one_model_is_trained_where_the_texts_cannot_pay_or_be_checked(train, labelled, texts, reason):
    log = train(toys.rows("ner", labelled), pool(texts), "--epochs", 1, "--folds", 0)
    assert reason in log
    assert log.count("Training for") == 1


def test_the_sample_is_bounded_and_has_no_copies_or_documents():
    unlabelled = [Example(f"{number % 500:04}", document="one") for number in range(2000)]
    corpus = Corpus([Example("gold", spans=())] * 5, "ner", unlabelled=unlabelled)
    sample = texts_to_learn(Recipe(task="ner"), corpus)
    assert len({example.text for example in sample}) == len(sample) == 5 * MAX_RATIO
    assert {example.document for example in sample} == {None}


def test_the_recipe_leaves_each_model_to_choose_its_schedule_again(train, tmp_path, monkeypatch):
    monkeypatch.setattr("finetune.training.schedule.MIN_UPDATES", 12)
    train(toys.rows("ner", 21), pool(40))
    finetune.train(tmp_path / "run/recipe.yaml", out=tmp_path / "again")
    first, second = (tiny.metrics_of(tmp_path / name)["training"] for name in ("run", "again"))
    assert (first["self_training"], first["losses"]) == (second["self_training"], second["losses"])


def test_an_earlier_run_is_not_checked_on_examples_that_it_may_know(toy_run, command, tmp_path):
    data, texts = toys.write(tmp_path / "a.jsonl", toys.rows("ner", 30)), toys.write(tmp_path / "b.jsonl", pool(60))
    words = "train", "--model", toy_run("ner"), "--train", data, "--unlabelled", texts, "--epochs", 1, "--out"
    assert command(*words, tmp_path / "run")[2].count("Training for") == 1
    assert "cross_validation" not in tiny.metrics_of(tmp_path / "run")
    assert "That flatters where" in " ".join(command(*words, tmp_path / "asked", "--folds", 2)[1].split())
