import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import finetune
from tests import toys

pytestmark = pytest.mark.slow


@pytest.fixture
def data(tmp_path):
    sizes = {"train": 160, "dev": 40, "test": 30}
    return {name: toys.write(tmp_path / f"{name}.jsonl", toys.rows("ner", size, size)) for name, size in sizes.items()}


def weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


def test_the_best_trial_is_the_run_and_its_recipe_repeats_it(data, encoder, tmp_path):
    heard = []

    def watch(progress):
        """The test file is unreadable until the last trial is over."""
        heard.append(progress.message or "")
        if heard[-1].startswith("Trial 6 "):
            data["test"].write_bytes(content)

    content = data["test"].read_bytes()
    data["test"].write_bytes(b"\xff{")
    run = tmp_path / "run"
    tuned = finetune.tune(**data, model=encoder(), epochs=3, learning_rate=1e-6, trials=6, out=run, progress=watch)
    first, second, *_ = tuned.trials
    assert (second.settings["learning_rate"], second.score) == (1e-6, None)
    assert tuned.best.score == max(trial.score or 0 for trial in tuned.trials)
    assert tuned.run.scores["dev"].f1 == pytest.approx(tuned.best.score)
    assert len(tuned.to_frame()) == 6 and "<svg" in (run / "trials.svg").read_text(encoding="utf-8")
    assert not (run / ".work").exists()

    finetune.train(run / "recipe.yaml", out=tmp_path / "again")
    assert weights(tmp_path / "again") == weights(run)
    plain = finetune.train(**data, model=encoder(), epochs=3, out=tmp_path / "plain")
    assert plain.evaluate(data["dev"]).f1 == pytest.approx(first.score)


def test_a_killed_search_goes_on_in_several_processes(data, tmp_path):
    words = [sys.executable, "-m", "finetune", "tune", "--model", "feature-crf", "--trials", "7"]
    words += [word for name, path in data.items() for word in (f"--{name}", path)]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        earlier = next(line for line in process.stderr if line.startswith("Trial 3 "))
        os.kill(process.pid, signal.SIGKILL)
    done = subprocess.run([*words, "--processes", "2"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert earlier not in done.stderr and "Trial 1 " not in done.stderr
    [run] = tmp_path.glob("runs/*-*")
    trials = json.loads((run / "metrics.json").read_bytes())["training"]["tuning"]["trials"]
    assert len({trial["settings"]["regularisation"] for trial in trials}) == len(trials) == 7
    assert "No trial beat the default settings" in done.stdout


def test_trials_outlive_a_faulty_test_file_but_not_a_change_of_dev(data, tmp_path):
    def trials_tried():
        heard = []
        with suppress(finetune.UserError):
            finetune.tune(**data, model="feature-crf", trials=3, out=tmp_path / "run", progress=heard.append)
        return sum((one.message or "").startswith("Trial ") for one in heard)

    content = data["test"].read_bytes()
    data["test"].write_bytes(b"\xff{")
    assert (trials_tried(), trials_tried()) == (3, 0)
    toys.write(data["dev"], toys.rows("ner", 40, seed=7))
    assert trials_tried() == 3
    data["test"].write_bytes(content)
    assert trials_tried() == 0 and (tmp_path / "run" / "metrics.json").exists()


def test_a_small_gain_is_called_noise():
    from finetune.metrics.comparison import Difference
    from finetune.tuning.results import Trial, verdict

    assert "within the noise" in verdict(Trial(3, {}, 0.9), "f1", Difference(0.01, -0.01, 0.03))
    assert "noise" not in verdict(Trial(3, {}, 0.9), "f1", Difference(0.02, 0.01, 0.03))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "hmm"}, "no setting left to search"),
        ({"model": "feature-crf", "search": "dropout"}, "does not use dropout"),
        ({"model": "feature-crf", "search": "regularization"}, "Did you mean regularisation"),
        ({"model": "feature-crf", "test": "missing.jsonl"}, "no file or folder"),
        ({"model": "feature-crf", "trials": 1}, "2 or more"),
    ],
)
def test_a_search_that_cannot_work_is_refused_and_leaves_nothing(data, tmp_path, settings, message):
    with pytest.raises(finetune.UserError, match=message):
        finetune.tune(**data | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
