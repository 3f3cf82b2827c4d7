import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import tiny, toys


@pytest.fixture
def train(command, encoder, tmp_path):
    def run(model, *flags):
        words = ["--model", encoder() if model == "encoder" else model, "--epochs", 2, "--out", tmp_path / "run"]
        for seed, split in enumerate(("train", "dev", "test")):
            words += [f"--{split}", toys.write(tmp_path / f"{split}.jsonl", toys.rows("classification", 24, seed))]
        return command("train", *words, *flags)

    return run


@pytest.mark.parametrize(("model", "processes"), [("logistic", 1), ("fasttext", 1), ("encoder", 1), ("encoder", 2)])
def test_one_record_has_the_settings_and_the_scores(train, tmp_path, model, processes):
    status, _, errors = train(model, "--trackers", "tensorboard", "--processes", processes)
    assert status == 0 and "trackers" not in errors.replace(str(tmp_path), ""), errors
    logs, metrics = tmp_path / "run/logs/finetune", tiny.metrics_of(tmp_path / "run")
    assert len(list(logs.glob("events.*"))) == 1
    events = EventAccumulator(str(logs)).Reload()
    for split in ("dev", "test"):
        assert [event.value for event in events.Scalars(f"{split}/accuracy")] == [
            pytest.approx(metrics[split]["accuracy"])
        ]
    [text] = (path.read_text() for path in logs.glob("*/hparams.yml"))
    settings = yaml.safe_load(text)
    assert (settings["model"], settings["task"], str(tmp_path.parent) in text) == (model, "classification", False)
    assert settings["regularisation" if model == "logistic" else "learning_rate"] > 0
    assert model == "logistic" or events.Scalars("loss")[-1].step == metrics["training"]["updates"]


@pytest.mark.parametrize("model", ["logistic", "encoder"])
def test_a_tracker_that_cannot_start_gives_one_message_before_training(train, tmp_path, model):
    assert train("majority")[0] == 0
    (tmp_path / "run/logs").mkdir()
    (tmp_path / "run/logs/finetune").write_text("in the way of its folder")
    status, _, errors = train(model, "--trackers", "tensorboard", "--overwrite")
    assert (status, "The tracker tensorboard cannot start" in errors, "Settings:" in errors) == (2, True, False)
    assert (tmp_path / "run/metrics.json").exists()
    assert train(model, "--overwrite")[0] == 0
