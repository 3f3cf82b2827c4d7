"""Data on disk gives what data in memory gives."""

import json
import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import finetune
from finetune.config import DataConfig
from finetune.data import large, sources
from finetune.data.attributes import normalize_text
from finetune.data.large import store_corpus
from finetune.data.load import read_corpus
from finetune.data.store import StoredExamples
from finetune.training import stored_dataset
from finetune.workflows import splits
from tests import toys


@pytest.fixture
def on_disk(monkeypatch):
    """Makes a small file count as large, in several chunks."""

    def switch():
        monkeypatch.setattr(sources, "LARGE_BYTES", 0)
        monkeypatch.setattr(splits, "MIN_STORED", 0)
        monkeypatch.setattr(large, "CHUNK_BYTES", 1)
        monkeypatch.setattr(large, "SAMPLE_ROWS", 100)
        monkeypatch.setattr(stored_dataset, "CHUNK_CHARACTERS", 9_000)

    return switch


def numbered_rows(kind, count):
    """Each text is another, so that a dev split can be had."""
    rows = toys.rows(kind, count)
    for number, row in enumerate(rows):
        if "text" in row:
            row["text"] += f" {number:b} ."
        else:
            row["tokens"].append(str(number))
            row["tags"].append(row["tags"][-1])
    return rows


def untidy_classes():
    rows = numbered_rows("classification", 1200)
    rows[700]["label"], rows[900]["label"] = "GOOD", None
    rows[1100] |= {"label_source": "llm:any", "note": {"a": [1]}}
    rows[1150] = rows[3] | {"label": "bad" if rows[3]["label"] != "bad" else "good"}
    return rows


def documents():
    rows = [row | {"part": number // 7} for number, row in enumerate(numbered_rows("ner", 1200))]
    rows[1000]["tags"][0], rows[1100]["tags"][0] = "-100", "I-PER"
    return rows


RUNS = {
    "classes": (untidy_classes, {"method": "finetune"}),
    "documents": (documents, {"document_column": "part"}),
    "joint": (lambda: numbered_rows("joint", 1200), {"task": "joint"}),
    "nested": (lambda: numbered_rows("nested", 1200), {}),
    "regression": (lambda: numbered_rows("regression", 1200), {}),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_from_disk_equals_one_from_memory(name, on_disk, encoder, tmp_path):
    make_rows, settings = RUNS[name]
    data, found = toys.write(tmp_path / "data.jsonl", make_rows()), {}
    for place in ("memory", "disk"):
        heard = []
        finetune.train(
            train=data, model=encoder(), max_steps=12, out=tmp_path / place, progress=heard.append, **settings
        )
        metrics = json.loads((tmp_path / place / "metrics.json").read_bytes())
        del metrics["training"]["seconds"]
        lines = [one.message for one in heard if one.message]
        assert any(line.startswith("Tokenizing") for line in lines) == (place == "disk")
        lines = [line for line in lines if not line.startswith(("Preparing", "Tokenizing", "Run:", "Report:"))]
        found[place] = metrics, lines, (tmp_path / place / "model" / "model.safetensors").read_bytes()
        on_disk()
    assert found["disk"] == found["memory"]
    assert found["disk"][0]["training"]["updates"] == 12
    assert not (tmp_path / "disk" / ".work").exists()


@pytest.mark.slow
def test_every_case_is_read_alike(tmp_path):
    for number, path in enumerate(sorted((Path(__file__).parents[1] / "cases").glob("*/*"))):
        try:
            expected = read_corpus(path, DataConfig(), "train")
        except finetune.UserError:
            continue
        found = store_corpus(tmp_path / str(number), path, DataConfig(), "train")
        assert list(found.examples) == [replace(e, extra=json.loads(json.dumps(e.extra))) for e in expected.examples], (
            path
        )
        assert (found.task, sorted(found.notes), found.schemas) == (
            expected.task,
            sorted(expected.notes),
            expected.schemas,
        )


def test_stored_examples_are_a_sequence(on_disk, tmp_path):
    on_disk()
    data = toys.write(tmp_path / "data.jsonl", numbered_rows("nested", 1200))
    stored, listed = (
        store_corpus(tmp_path / "store", data, DataConfig()).examples,
        read_corpus(data, DataConfig()).examples,
    )
    assert isinstance(stored, StoredExamples) and len(stored.sizes) == 3
    assert (stored[-1], stored[500], stored[3::400], stored[5:5]) == (listed[-1], listed[500], listed[3::400], [])
    assert list(stored.subset(np.arange(1, 1200, 2)).subset(np.array([0, 599]))) == [listed[1], listed[1199]]


def test_a_faulty_row_is_named_and_nothing_is_left(on_disk, encoder, tmp_path):
    on_disk()
    rows = numbered_rows("ner", 1200)
    rows[1111]["tags"].pop()
    with pytest.raises(finetune.UserError, match="line 1112"):
        finetune.train(train=toys.write(tmp_path / "data.jsonl", rows), model=encoder(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_large_dataframe_resumes_and_leaves_no_text_behind(on_disk, encoder, tmp_path, monkeypatch):
    def stop(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    on_disk()
    monkeypatch.setattr(sources, "LARGE_ROWS", 0)
    monkeypatch.chdir(tmp_path)
    settings = {"train": pd.DataFrame(numbered_rows("ner", 300)), "model": encoder(), "max_steps": 5, "folds": 0}
    with pytest.raises(KeyboardInterrupt):
        finetune.train(**settings, checkpoint_seconds=0, progress=stop)
    assert list(tmp_path.rglob("*.arrow"))
    heard = []
    finetune.train(**settings, progress=heard.append)
    assert "Resuming from update 2." in [one.message for one in heard]
    assert not list(tmp_path.rglob("*.arrow"))


def test_the_command_ends_well_with_no_dev_data(on_disk, command, encoder, tmp_path):
    on_disk()
    data = toys.write(tmp_path / "data.jsonl", [row | {"part": n % 2} for n, row in enumerate(toys.rows("ner", 60))])
    words = "--train", data, "--document-column", "part", "--folds", 0, "--max-steps", 2
    status, output, _ = command("train", *words, "--model", encoder(), "--out", tmp_path / "run")
    assert (status, "Predictions" in output) == (0, True)


def test_ascii_takes_a_shorter_way_to_the_same_key():
    for code in range(128):
        assert normalize_text(f"A{chr(code)}b") + "é" == normalize_text(f"A{chr(code)}bé")


@pytest.mark.slow
def test_a_full_disk_or_a_kill_leaves_nothing_that_is_trusted(encoder, tmp_path):
    data = toys.write(tmp_path / "data.jsonl", numbered_rows("classification", 170_000))
    words = [sys.executable, "-m", "finetune", "train", "--train", data, "--model", encoder(), "--max-steps", "30"]

    def run(*more, **options):
        return subprocess.run([*words, *more], cwd=tmp_path, capture_output=True, text=True, **options)

    def kill_at(pattern):
        with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            while not any(tmp_path.glob(f"runs/*/.work/*/{pattern}")):
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(signal.SIGKILL)
            return process.stderr.read()

    full = run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)))
    assert (full.returncode, "Make room" in full.stderr, list(tmp_path.glob("runs/*-1"))) == (2, True, [])
    kill_at("train.partial/labelled/0.arrow")
    assert "Preparing" in kill_at("train/*.partial/input_ids")
    assert "Preparing" not in kill_at("train/*[0-9a-f]/arrays.json")
    resumed = run()
    assert resumed.returncode == 0 and "Preparing" not in resumed.stderr and "Tokenizing" not in resumed.stderr
    assert run("--out", "whole").returncode == 0
    [folder] = tmp_path.glob("runs/*-*")
    assert folder.name == "classification-1" and not (folder / ".work").exists()
    assert len({(own / "model" / "model.safetensors").read_bytes() for own in (folder, tmp_path / "whole")}) == 1
