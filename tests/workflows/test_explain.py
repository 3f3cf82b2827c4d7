import json
import math

import pytest

import finetune
from tests import toys


@pytest.fixture
def simple(tmp_path):
    def train(kind, model):
        finetune.train(train=toys.rows(kind, 200), model=model, out=tmp_path / "run")
        return tmp_path / "run"

    return train


def lists(command, *words):
    return json.loads(command("explain", *words, "--json")[1])


@pytest.mark.parametrize("model", ["logistic", "naive-bayes"])
def test_the_strongest_word_of_each_class_is_its_cue(command, simple, model):
    found = lists(command, simple("classification", model), "--count", 3)
    assert {label: items[0]["name"] for label, items in found.items()} == toys.CUES


@pytest.mark.parametrize("model", ["hmm", "feature-crf", "encoder"])
def test_transitions_show_that_names_go_on_and_leave_out_what_is_forbidden(command, simple, toy_run, model):
    found = lists(command, toy_run("ner") if model == "encoder" else simple("ner", model), "--count", 50)
    weights = {item["name"]: item["weight"] for items in found.values() for item in items}
    assert len(weights) == sum(map(len, found.values())) == 19  # of 25; I- follows only two tags
    assert weights["B-PER -> I-PER"] > weights["B-PER -> B-LOC"]


def test_a_words_weight_is_the_fall_in_log_odds_without_it(command, toy_run):
    run = toy_run("classification")
    [(title, moves)] = lists(command, run, "--text", "the lost of in").items()
    whole, rest = (p.probabilities["bad"] for p in finetune.load(run).predict(["the lost of in", "the of in"]))
    assert (title, moves[0]["name"]) == (f"bad ({whole:.2f})", "lost")
    assert moves[0]["weight"] == pytest.approx(math.log(whole / (1 - whole) * (1 - rest) / rest), abs=0.1)


@pytest.mark.parametrize("kind", ["multilabel", "regression", "pairs"])
def test_every_task_on_texts_is_explained(command, simple, kind):
    words = ["--text", "the of", "--pair", "in won at"] if kind == "pairs" else ["--text", "in won at"]
    [moves] = lists(command, simple(kind, "logistic"), *words).values()
    assert (moves[0]["name"], moves[0]["weight"] > 0) == ("won", True)


def test_a_long_text_is_taken_apart_in_runs_and_stays_text(command, simple):
    run = simple("classification", "naive-bayes")
    [moves] = lists(command, run, "--text", "zz " * 1500 + "won" + " zz" * 499, "--count", 999).values()
    assert (len(moves), moves[0]["name"].split()[0]) == (200, "won")
    assert "\x1b" not in command("explain", run, "--text", "won \x1b[2J")[1]


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_an_answer_whose_probability_rounds_to_one_is_still_explained(command, simple, kind):
    [moves] = lists(command, simple(kind, "naive-bayes"), "--text", "of " + "won " * 80).values()
    assert (moves[0]["name"], moves[0]["weight"] > 1) == ("won", True)


def test_what_cannot_be_explained_is_refused(command, toy_run):
    assert "Give --text" in command("explain", toy_run("classification"))[2]
    assert "a tagger's transitions" in command("explain", toy_run("ner"), "--text", "Anna")[2]
    assert "no word" in command("explain", toy_run("classification"), "--text", " ")[2]
