"""Runs the commands in the manual's `sh` blocks, page by page, with the samples under the names that they use."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

import finetune
from finetune.registry import BASELINES
from tests import toys
from tests.chat_server import ChatServer
from tests.hub_server import USER
from tests.tasks.test_partial_labels import only

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "recipes" / "samples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The loop has a test of its own. The others need several GPUs, or the public data.
ELSEWHERE = ("labelling.md", "processes.md", "results.md")


def lines_of(page):
    return "".join(re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)).splitlines()


def is_ours(line):
    return re.match(r"(.* \| )?finetune |make (train-|baselines|evaluate|push)", line)


@pytest.fixture(scope="module")
def desk(tmp_path_factory, toy_run):
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(SAMPLES / "ner", folder, dirs_exist_ok=True)
    shutil.copytree(SAMPLES / "classifier", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    shutil.copy(ROOT / "docs/examples/prompt.yaml", folder)
    shutil.copy(folder / "train.conll", folder / "people.conll")
    with (folder / "train.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    tables = {
        "tickets.csv": [("subject", "body", "label"), *(("A question", *row) for row in rows)],
        "pool.csv": [("text",), *(row[:1] for row in rows)],
    }
    for name, table in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    for name in ("texts", "messages", "notes", "ruling"):
        (folder / f"{name}.txt").write_text("".join(text + "\n" for text, _ in rows[:12]), encoding="utf-8")
    made = {"tagged": toys.rows("ner", 20), "nested": toys.rows("nested", 20), "requests": toys.rows("joint", 20)}
    made |= {"people": only("PER", toys.rows("ner", 20)), "places": only("LOC", toys.rows("ner", 20))}
    made["reports"] = [row | {"report": number // 5} for number, row in enumerate(toys.rows("ner", 20))]
    made["dates"] = [{"tokens": ["in", "May"], "tags": ["O", "B-DATE"]}] * 3
    for name, records in made.items():
        toys.write(folder / f"{name}.jsonl", records)
    finetune.train("classifier", model="naive-bayes", out=folder / "runs/small")
    for name in ("large", "shop", "classifier-1"):
        shutil.copytree(folder / "runs/small", folder / "runs" / name)
    for name in ("ner-1", "pii-1"):
        shutil.copytree(toy_run("ner"), folder / "runs" / name)
    suggestions = [{"text": text, "label": label, "label_source": "llm:any"} for text, label in rows[:20]]
    (folder / "suggested.jsonl").write_text("".join(json.dumps(row) + "\n" for row in suggestions), encoding="utf-8")
    return folder, dict(rows)


def words_from_make(words, folder):
    """What make would give the command."""
    (folder / "finetune").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (folder / "finetune").chmod(0o755)
    make = ["make", "--no-print-directory", "-f", ROOT / "Makefile", f"BIN={folder}", "INSTALLED=", *words]
    alone = {"PATH": os.environ["PATH"]}  # a make that runs these tests would pass its own variables on
    return subprocess.run(make, env=alone, capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


def on_a_tiny_encoder(words, encoder):
    model = words[words.index("--model") + 1] if "--model" in words else None
    if words[0] == "baselines":
        return [*words, *(word for name in ("embeddings", "cnn", "bilstm") for word in ("--skip", name))]
    if words[0] == "distil":
        return [*words, "--model", encoder, "--epochs", "1"]
    if words[0] != "train":
        return words
    if "--unlabelled" in words:
        return words if model else [*words, "--model", encoder]
    if model == "embeddings":
        return with_flag(words, "--sentence-encoder", encoder)
    words = with_flag(words, "--epochs", "1")
    return words if model in (*BASELINES, "runs/ner-1") else with_flag(words, "--model", encoder)


def with_flag(words, flag, value):
    at = words.index(flag) if flag in words else len(words)
    return [*words[:at], flag, value, *words[at + 2 :]]


def review(name, truth):
    """Does what a comment asks of the reader."""
    if name.endswith(".json"):
        tasks = json.loads(Path(name).read_bytes())
        done = [task | {"annotations": [{"result": task["predictions"][0]["result"]}]} for task in tasks]
        Path("export.json").write_text(json.dumps(done), encoding="utf-8")
        return
    book = openpyxl.load_workbook(name)
    header, *rows = book.worksheets[0].iter_rows()
    for row in rows:
        cells = {title.value: cell for title, cell in zip(header, row, strict=True)}
        cells["label"].value, cells["checked"].value = truth[cells["text"].value], "x"
    book.save(name)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ELSEWHERE and any(map(is_ours, lines_of(page)))],
    ids=lambda page: page.name,
)
def test_the_commands_of_a_page_run(page, desk, command, encoder, hub, tmp_path, monkeypatch):
    folder, truth = desk
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "desk"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ChatServer(lambda text: {"label": truth.get(text, "praise")}) as server:
        for line in lines_of(page):
            if sheet := re.match(r"# (?:correct|label|review) (\S+\.(?:xlsx|json))", line):
                review(sheet[1], truth)
            if not is_ours(line):
                continue
            source, _, line = line.rpartition(" | ")
            if source:
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Path(source.split()[-1]).open("rb")))  # noqa: SIM115
            line = re.sub(r"\$ENDPOINT|http://127\.0\.0\.1:8000/v1", server.url, line)
            program, *words = shlex.split(re.sub(r"\b(YOUR_NAME|name)/", f"{USER}/", line), comments=True)
            words = words_from_make(words, tmp_path) if program == "make" else words
            status, _, err = command(*on_a_tiny_encoder(words, encoder()))
            assert status == 0, f"{line}\n{err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_of_a_page_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], file


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
