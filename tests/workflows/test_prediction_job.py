"""Several processes, a killed command, abstaining, and the Python calls."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import finetune
from finetune.api.predict import predict, redact
from finetune.errors import UserError
from finetune.models.base import MAX_ITEMS
from tests import toys

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/saved/format-3"
RULES = ROOT / "docs/examples/span-rules.yaml"


def numbered(path, count, kind="classification"):
    return toys.write(path, [row | {"id": number} for number, row in enumerate(toys.rows(kind, count))])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("naive-bayes", {"fallback": SAVED / "random", "below": 0.99}), ("encoder", {"precision": "fp32", "below": 0.5})],
)
def test_two_processes_write_the_bytes_of_one(tmp_path, name, settings):
    source = numbered(tmp_path / "in.jsonl", 2 * MAX_ITEMS + 5)
    for processes in (1, 2):
        written = predict(SAVED / name, source, out=tmp_path / f"{processes}.jsonl", processes=processes, **settings)
        assert written.rows == 2 * MAX_ITEMS + 5
    assert (tmp_path / "1.jsonl").read_bytes() == (tmp_path / "2.jsonl").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.jsonl", "2.jsonl", "in.jsonl"]


def start(*words):
    return subprocess.Popen([sys.executable, "-m", "finetune", *map(str, words)], cwd=ROOT)


def wait_for_a_batch(process, out):
    while process.poll() is None and not any(out.parent.glob(".*.json")):
        time.sleep(0.005)


def kill_midway(*words):
    out = Path(words[words.index("--out") + 1])
    with start(*words) as process:
        wait_for_a_batch(process, out)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not out.exists()


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_a_killed_command_goes_on(tmp_path, command, suffix):
    source, out = numbered(tmp_path / "in.jsonl", 5 * MAX_ITEMS), tmp_path / "out" / f"answers{suffix}"
    model = shutil.copytree(SAVED / "naive-bayes", tmp_path / "run")
    words = "predict", model, source, "--out", out
    kill_midway(*words)
    [partial] = out.parent.glob(".*.partial")
    with partial.open("ab") as file:
        file.write(b'{"text": "a torn li')

    assert "the settings changed" in command(*words, "--top-k", 2)[2]
    for what, path in (("input", Path(source)), ("model", model / "model/config.json")):
        before = path.read_bytes()
        path.write_bytes(before + b"\n")
        status, _, errors = command(*words)
        assert status == 2 and f"the {what} changed" in errors and "--overwrite" in errors
        path.write_bytes(before)

    status, _, errors = command(*words)
    assert status == 0 and "Going on after" in errors
    assert list(out.parent.iterdir()) == [out]
    assert out.read_bytes() == predict(model, source, out=tmp_path / out.name).out.read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
def test_a_worker_that_dies_leaves_the_work_to_go_on_from(tmp_path, command):
    source, out = numbered(tmp_path / "in.jsonl", 12 * MAX_ITEMS), tmp_path / "out" / "answers.jsonl"
    words = "predict", SAVED / "naive-bayes", source, "--out", out
    process = start(*words, "--processes", 2)
    try:
        wait_for_a_batch(process, out)
        process.send_signal(signal.SIGSTOP)  # or it might finish first
        refusal = command(*words)[2]
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        worker = next(pid for pid in children if b"LokyProcess" in Path(f"/proc/{pid}/cmdline").read_bytes())
        time.sleep(1)  # it may then be in the middle of sending a result
        os.kill(int(worker), signal.SIGKILL)
        process.send_signal(signal.SIGCONT)
        process.wait(60)
    finally:
        process.kill()
    assert process.returncode == 2 and "Another command is writing" in refusal
    assert "Going on after" in command(*words)[2]
    assert [json.loads(line)["id"] for line in out.read_bytes().splitlines()] == list(range(12 * MAX_ITEMS))


def test_overwrite_starts_again_and_a_fault_in_the_input_leaves_nothing(tmp_path, command):
    source, out = Path(numbered(tmp_path / "in.jsonl", 4 * MAX_ITEMS)), tmp_path / "out" / "answers.jsonl"
    words = "predict", SAVED / "naive-bayes", source, "--out", out
    kill_midway(*words)
    source.write_bytes(source.read_bytes() + b"{broken\n")
    status, _, errors = command(*words, "--overwrite")
    assert status == 2 and "not valid JSON" in errors and not any(out.parent.iterdir())


@pytest.mark.parametrize(("name", "kind"), [("naive-bayes", "classification"), ("feature-crf", "ner")])
def test_below_with_no_fallback_abstains(name, kind):
    model, rows = finetune.load(SAVED / name), [row | {"score": "own"} for row in toys.rows(kind, 40)]
    certainties = [certainty for _, certainty in model.with_certainty(model.inputs(rows))]
    below = sorted(certainties)[20]
    records = predict(model, rows, below=below)
    assert [record["abstained"] for record in records] == [certainty < below for certainty in certainties]
    assert 0 < records.to_frame()["abstained"].sum() < 40
    for record, plain, certainty in zip(records, predict(model, rows), certainties, strict=True):
        answer = {"label", "score", "spans", "tags", "label_source"} - ({"score"} if kind == "ner" else set())
        kept = {key: value for key, value in plain.items() if not (record["abstained"] and key in answer)}
        assert record == kept | {"certainty": round(certainty, 6), "abstained": certainty < below}


def test_python_gives_what_the_command_prints(command):
    records = predict(finetune.load(SAVED / "feature-crf"), text="<b> Anna won in Oslo")
    assert records == [json.loads(command("predict", SAVED / "feature-crf", "--text", "<b> Anna won in Oslo")[1])]
    assert "&lt;b&gt;" in records._repr_html_() and "<mark" in records._repr_html_()


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("fasttext", {"below": 0.5}, "no use for --below"),
        ("hmm", {"below": 0.5, "out": "x.conll"}, "CoNLL cannot"),
        ("hmm", {"processes": 0}, "at least 1"),
        ("hmm", {"precison": "fp32"}, "precision"),
    ],
)
def test_refusals(model, keywords, message):
    with pytest.raises(UserError, match=message):
        predict(SAVED / model, ["a"], **keywords)


def test_redact_from_python(tmp_path, command):
    assert redact(RULES, ["to Paris", "nothing"]).data == ["to [LOC]", "nothing"]
    frame = pd.DataFrame({"id": [1, 2], "body": ["Dr Okafor left", "ask Okafor today"]})
    result = redact(RULES, frame, type="PER")
    assert result.to_frame().to_dict("list") == {"id": [1, 2], "body": ["Dr [PER] left", "ask [PER] today"]}
    assert result.counts == {"PER": 2}
    frame.to_csv(tmp_path / "in.csv", index=False)
    printed = command("redact", RULES, tmp_path / "in.csv")[1]
    assert redact(RULES, tmp_path / "in.csv").data == printed
    assert redact(RULES, tmp_path / "in.csv", out=tmp_path / "out.csv").out.read_text() == printed


def test_the_functions_import_nothing_slow():
    code = "import sys, finetune.api.predict; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
