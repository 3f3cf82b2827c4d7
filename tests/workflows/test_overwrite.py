"""Replacing a run removes its own files, and never the user's."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from finetune.publishing.files import is_saved_by_training
from tests import tiny, toys

MINE = [
    *("model/LICENSE", "model/model.onnx", "model/extra.safetensors", "model/old/config.json"),
    *("logs/notes.txt", "logs/finetune/notes.txt", "seeds/words.txt", "notes.txt"),
]


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def words(encoder, command, run, tmp_path):
    """The command that replaces a finished run, among whose files are some of the user's."""
    words = ["train", "--train", toys.write(tmp_path / "data.jsonl", toys.rows("ner", 20)), "--out", run]
    assert command(*words, "--model", encoder(), "--epochs", 1, "--trackers", "tensorboard")[0] == 0
    (run / "model" / "vocab.txt").write_text("as older tokenizers were saved")
    for name in MINE:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text(name)
    return [*words, "--overwrite"]


def assert_replaced_by_hmm(run):
    model = [f"model/{name}" for name in ("config.json", "finetune.json", "model.safetensors", "vocabulary.json")]
    files = files_in(run)
    assert files.keys() - {"report.html"} == {*MINE, *model, "model/README.md", "metrics.json", "recipe.yaml"}
    assert all(files[name] == name.encode() for name in MINE)
    assert not (run / ".replaced").exists()


def test_the_old_runs_files_go_and_the_users_stay(words, command, run):
    assert command(*words, "--model", "hmm")[0] == 0
    assert_replaced_by_hmm(run)


def test_a_replacement_that_fails_leaves_all_as_it_was(words, encoder, command, run):
    before = files_in(run)
    assert command(*words, "--model", encoder(), "--max-length", 9999)[0] == 2
    assert files_in(run) == before


def test_a_replacement_that_is_killed_loses_nothing(words, encoder, command, run):
    before = files_in(run)
    endless = ["--model", encoder(), "--epochs", "9999", "--folds", "0", "--checkpoint-seconds", "0"]
    with subprocess.Popen([sys.executable, "-m", "finetune", *words, *endless]) as process:
        while not (run / "checkpoint" / "state.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert all((run / name).is_file() for name in MINE)
    assert command(*words, "--model", encoder(), "--max-length", 9999)[0] == 2
    assert files_in(run) == before


def test_the_users_files_come_back_from_where_an_earlier_version_set_them_aside(words, command, run):
    (run / ".replaced").mkdir()
    for name in ("metrics.json", "model", "logs", "seeds", "report.html", "recipe.yaml"):
        (run / name).rename(run / ".replaced" / name)
    (run / "recipe.yaml").write_bytes((run / ".replaced" / "recipe.yaml").read_bytes())
    assert command(*words, "--model", "hmm")[0] == 0
    assert_replaced_by_hmm(run)


def test_a_linked_model_folder_is_not_emptied(words, command, run, tmp_path):
    (run / "model").symlink_to((run / "model").rename(tmp_path / "elsewhere"))
    before = files_in(tmp_path / "elsewhere")
    assert command(*words, "--model", "hmm")[0] == 0
    assert files_in(tmp_path / "elsewhere") == before


def test_every_file_that_training_saves_is_known_as_its_own(encoder):
    saved = [
        path for path in (Path(__file__).parents[1] / "saved").glob("*/*/model/*") if path.suffix not in (".onnx", "")
    ]
    saved += [path for family in tiny.PACKED for path in encoder(family).iterdir()]
    assert [path for path in saved if not is_saved_by_training(path.name)] == []
