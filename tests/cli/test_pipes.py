"""Readers that leave early, and two commands at one output, with real processes and real pipes."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

from finetune.workflows.outputs import output_file
from tests import toys

FINETUNE = [sys.executable, "-m", "finetune"]
SAVED = Path(__file__).parents[1] / "saved" / "format-2"
CLASSIFIER, TAGGER = SAVED / "naive-bayes" / "model", SAVED / "feature-crf" / "model"


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture
def data(tmp_path):
    return toys.write(tmp_path / "data.jsonl", toys.rows("ner", 60))


def unread(*words):
    """The exit status of a command whose output and errors go to a pipe that nobody reads any more."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        return subprocess.run([*FINETUNE, *map(str, words)], stdout=pipe, stderr=pipe).returncode


def test_training_and_its_push_outlive_their_reader(encoder, hub, data, tmp_path):
    words = ["--model", encoder(), "--train", data, "--epochs", 1, "--out", tmp_path / "run"]
    assert unread("train", *words, "--push-to", "tester/toy") == 0
    assert (tmp_path / "run" / "metrics.json").is_file()
    assert "model.safetensors" in hub.repositories["tester/toy"].files


@pytest.mark.parametrize(
    "words",
    [
        ["data", "split", "DATA", "--out"],
        ["redact", TAGGER, "DATA", "--out"],
        ["predict", TAGGER, "DATA", "--out"],
        ["evaluate", TAGGER, "DATA", "--report"],
    ],
    ids=lambda words: words[0],
)
def test_a_file_is_written_though_nobody_reads_the_messages(data, tmp_path, words):
    assert unread(*(data if word == "DATA" else word for word in words), tmp_path / "result.html") == 0
    assert (tmp_path / "result.html").exists()


def test_a_second_output_is_written_though_nobody_reads_the_first(tmp_path):
    rules = {
        "task": "classification",
        "rules": [{"label": label, "keywords": [cue]} for label, cue in toys.CUES.items()],
    }
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    data = toys.write(tmp_path / "data.jsonl", toys.rows("classification", 300))
    options = ["--relabel", "--gold", data, "--weighted", tmp_path / "weighted.yaml"]
    assert unread("label", "rules", tmp_path / "rules.yaml", data, *options) == 0
    assert (tmp_path / "weighted.yaml").is_file()


@pytest.mark.parametrize(("words", "status"), [(["train", "--train", "absent.csv"], 2), (["train", "--help"], 0)])
def test_the_status_is_kept_with_no_reader(words, status):
    assert unread(*words) == status


@pytest.mark.parametrize("out", [[], ["--out", "/dev/stdout"]])
def test_an_endless_input_ends_quietly_with_its_reader(out):
    words = [*FINETUNE, "predict", CLASSIFIER, "-", *out]
    with (
        subprocess.Popen(["yes", "the won of"], stdout=PIPE) as yes,
        subprocess.Popen(words, stdin=yes.stdout, stdout=PIPE, stderr=PIPE) as process,
    ):
        assert json.loads(process.stdout.readline())["text"] == "the won of"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(("ending", "expected"), [("reader", ("", 0)), ("ctrl-c", ("Interrupted.\n", 130))])
def test_predict_ends_quietly_while_its_input_is_open_and_silent(ending, expected):
    words = [*FINETUNE, "predict", CLASSIFIER, "-"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it as ignored
    with subprocess.Popen(words, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, preexec_fn=heed) as process:
        print("the won of", file=process.stdin, flush=True)
        process.stdout.readline()
        if ending == "reader":
            process.stdout.close()
            print("in lost at", file=process.stdin, flush=True)
        else:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == expected


def test_two_writers_of_one_file_leave_the_whole_of_the_last(tmp_path):
    out = tmp_path / f"{'long' * 62}.jsonl"
    with output_file(out) as first:
        first.write(b"a" * 10_000)
        with output_file(out) as second:
            second.write(b"b" * 50_000)
        assert out.read_bytes() == b"b" * 50_000
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"a" * 10_000]


def test_of_two_splits_into_one_folder_one_is_refused(tmp_path):
    data = toys.write(tmp_path / "data.jsonl", toys.rows("ner", 2000))
    words = [*FINETUNE, "data", "split", data, "--out", tmp_path / "parts", "--seed"]
    processes = [subprocess.Popen([*words, seed]) for seed in "12"]
    assert sorted(process.wait() for process in processes) == [0, 2]
    rows = [row for path in (tmp_path / "parts").iterdir() for row in path.read_text().splitlines()]
    assert sorted(rows) == sorted(data.read_text().splitlines())


def test_two_training_processes_outlive_their_reader(encoder, data, tmp_path):
    words = ["--model", encoder(), "--train", data, "--epochs", 1, "--out", tmp_path / "run"]
    assert unread("train", *words, "--processes", 2) == 0
    assert (tmp_path / "run" / "metrics.json").is_file()
