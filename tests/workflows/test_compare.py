import gc
import json
import shutil

import pytest

from finetune.metrics.comparison import Cost, rank, render_ranking
from finetune.models.base import Model
from tests import toys
from tests.metrics.builders import score_answers


@pytest.fixture
def runs(toy_run):
    return toy_run("classification", learning_rate=0, epochs=1), toy_run("classification")


def test_each_model_scores_as_in_evaluate_and_the_best_comes_first(command, runs, tmp_path):
    rows = [{"body": row["text"], "kind": row["label"].upper()} for row in toys.rows("classification", 40)]
    data, flags = toys.write(tmp_path / "data.jsonl", rows), ("--label-column", "kind", "--json")
    best, worst = json.loads(command("compare", *runs, "--data", data, *flags)[1])
    difference = worst.pop("difference")
    assert difference["value"] == worst["accuracy"] - best["accuracy"]
    assert difference["low"] < difference["value"] < difference["high"] < 0
    assert (difference["significant"], best.pop("difference")) == (True, None)
    for run, result in zip(runs, (worst, best), strict=True):
        assert result.pop("training_seconds") == json.loads((run / "metrics.json").read_text())["training"]["seconds"]
        assert result.pop("bytes") == sum(path.stat().st_size for path in (run / "model").iterdir())
        assert result.pop("examples_per_second") > 0
        alone = json.loads(command("evaluate", run, data, *flags)[1])
        assert result | {"coverage": alone["coverage"]} == {"model": str(run), "tokens": None, **alone}


def test_equal_models_do_not_differ_and_none_stays_in_memory(command, runs, tmp_path):
    def models():
        gc.collect()
        return sum(issubclass(type(thing), Model) for thing in gc.get_objects())

    before, copy = models(), shutil.copytree(runs[1], tmp_path / "copy")
    status, out, _ = command("compare", runs[1], copy, "--data", runs[1].parent / "test.jsonl")
    assert (status, models()) == (0, before)
    assert f"The difference between {copy} and {runs[1]} is not significant" in out


def test_mistakes_are_refused(command, runs, toy_run):
    data = runs[1].parent / "test.jsonl"
    for words, message in [
        ((runs[1], toy_run("ner"), "--data", data), f"is classification, but that of {toy_run('ner')} is ner"),
        ((runs[1], "--data", data), "two or more"),
        ((runs[1], runs[1], "--data", data), "each once"),
        ((*runs, "--data", "-"), "cannot come from a pipe"),
    ]:
        status, out, err = command("compare", *words)
        assert (status, out) == (2, "")
        assert message in err


def test_the_table_shows_the_known_costs_and_each_models_notes():
    answers = {"lazy": "a" * 20, "good": "ab" * 10}
    reports = {name: score_answers("classification", "ab" * 10, row, interval=True) for name, row in answers.items()}
    lines = render_ranking(rank(reports, {"lazy": Cost(bytes=1234), "good": Cost(61.27, bytes=10**8)})).splitlines()
    assert lines == [
        "model  accuracy      95% interval  difference  paired 95% interval  training s      MB",
        "good     100.00  100.00 to 100.00        best                             61.3  100.00",
        "lazy      50.00    25.00 to 75.00      -50.00     -75.00 to -25.00              0.0012",
        "",
        "Examples: 20.",
        "lazy is significantly worse than good.",
        "",
        "lazy: The model learned nothing: it answers a everywhere.",
    ]


@pytest.mark.parametrize("kind", ["classification", "ner", "pos"])
def test_a_file_of_predictions_has_its_models_interval_and_calibration(command, toy_run, tmp_path, kind):
    run, out = toy_run(kind), tmp_path / "out.jsonl"
    data = run.parent / "test.jsonl"
    command("predict", run, data, "--out", out)
    direct, from_file = (
        json.loads(command(*words, "--json")[1]) for words in (("evaluate", run, data), ("score", data, out))
    )
    assert from_file["interval"] == direct["interval"]
    assert from_file["calibration_error"] == pytest.approx(direct["calibration_error"], abs=1e-3)
