"""Runs the commands in the manual's `sh` and `console` blocks, with the samples under the names that they use."""

import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import openpyxl
import pytest

import finetune
from finetune.registry import BASELINES
from tests import toys
from tests.hub_server import USER
from tests.tasks.test_partial_labels import only

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "recipes" / "samples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
LOOP = ROOT / "docs/guides/label.md"  # its `sh` blocks have a test of their own
SLOW = re.compile(r"finetune (tune|doctor)|--lora|train .*--processes")  # a heavy extra, or many processes


def lines_of(page):
    """Those of its `sh` blocks, and the commands of its `console` blocks."""
    lines = []
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if kind == "console":
            lines += re.findall(r"^\$ (.*)", block, re.MULTILINE)
        elif page != LOOP:
            lines += block.splitlines()
    return lines


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def is_ours(line):
    return re.match(r"(.* \| )?finetune |make (train-|baselines|evaluate|push)", line)


@pytest.fixture(scope="module")
def desk(tmp_path_factory, toy_run):
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(SAMPLES / "ner", folder, dirs_exist_ok=True)
    shutil.copytree(SAMPLES / "classifier", folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "docs/examples/rules.yaml", folder)
    for split in ("train", "dev"):
        finetune.data_convert(folder / f"{split}.conll", folder / f"{split}.jsonl")
    with (folder / "train.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    with (folder / "tickets.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label", "customer"), *((*row, n % 3) for n, row in enumerate(rows))])
    for name, count in {"pool": len(rows), "texts": 12, "messages": 12}.items():
        (folder / f"{name}.txt").write_text("".join(text + "\n" for text, _ in rows[:count]), encoding="utf-8")
    made = {"tagged": toys.rows("ner", 20), "nested": toys.rows("nested", 20), "requests": toys.rows("joint", 20)}
    made |= {"people": only("PER", toys.rows("ner", 20)), "places": only("LOC", toys.rows("ner", 20))}
    made["reports"] = [row | {"report": number // 5} for number, row in enumerate(toys.rows("ner", 20))]
    made["dates"] = [{"tokens": ["in", "May"], "tags": ["O", "B-DATE"]}] * 3
    for name, records in made.items():
        toys.write(folder / f"{name}.jsonl", records)
    finetune.train("classifier", model="naive-bayes", out=folder / "runs/tickets")
    shutil.copytree(folder / "runs/tickets", folder / "runs/classifier-1")
    shutil.copytree(toy_run("ner"), folder / "runs/ner-1")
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
    if "--processes" in words:
        words = with_flag(words, "--processes", "2")
    words = with_flag(words, "--epochs", "1")
    return words if model in (*BASELINES, "runs/ner-1") else with_flag(words, "--model", encoder)


def with_flag(words, flag, value):
    at = words.index(flag) if flag in words else len(words)
    return [*words[:at], flag, value, *words[at + 2 :]]


def review(name, truth):
    """Does what a comment asks of the reader."""
    book = openpyxl.load_workbook(name)
    header, *rows = book.worksheets[0].iter_rows()
    for row in rows:
        cells = {title.value: cell for title, cell in zip(header, row, strict=True)}
        cells["label"].value, cells["checked"].value = truth[cells["text"].value], "x"
    book.save(name)


def serve(words):
    """Starts the server, asks it what the quick start asks, and stops it."""
    program = [sys.executable, "-m", "finetune", *words, "--port", "0"]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+", line)))
            body, headers = b'{"inputs": "My parcel never arrived"}', {"Content-Type": "application/json"}
            with urllib.request.urlopen(urllib.request.Request(f"{url}/predict", body, headers)) as response:
                assert json.load(response)["text"] == "My parcel never arrived"
        finally:
            server.terminate()
        assert server.wait() == 0


def scripts():
    """A page's quick commands in order, and each slow one alone."""
    for page in PAGES:
        quick = [line for line in lines_of(page) if not SLOW.search(line)]
        if any(map(is_ours, quick)):
            yield pytest.param(quick, id=name_of(page))
        for number, line in enumerate(filter(SLOW.search, filter(is_ours, lines_of(page)))):
            yield pytest.param([line], id=f"{name_of(page)}-{number}", marks=pytest.mark.slow)


@pytest.fixture
def at_desk(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk[0], tmp_path / "desk"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("lines", list(scripts()))
def test_the_commands_of_a_page_run(lines, desk, at_desk, command, encoder, hub, tmp_path, monkeypatch):
    for line in lines:
        if sheet := re.match(r"# correct (\S+\.xlsx)", line):
            review(sheet[1], desk[1])
        if not is_ours(line):
            continue
        if run := re.search(r"--out (runs/\S+)", line):  # the page makes what others start from
            shutil.rmtree(run[1], ignore_errors=True)
        source, _, line = line.rpartition(" | ")
        if source:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Path(source.split()[-1]).open("rb")))  # noqa: SIM115
        program, *words = shlex.split(line.replace("YOUR_NAME/", f"{USER}/"), comments=True)
        words = words_from_make(words, tmp_path) if program == "make" else words
        if words[0] == "serve":
            serve(words)
            continue
        status, _, err = command(*on_a_tiny_encoder(words, encoder()))
        assert status == 0, f"{line}\n{err}"


@pytest.mark.slow
def test_the_trainer_script_gives_a_checkpoint_that_we_score(at_desk, encoder):
    page = (ROOT / "docs/from-trainer.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code.replace("distilbert/distilbert-base-cased", str(encoder())), {})
    assert finetune.evaluate("tagger", "dev.jsonl").examples == 100


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_of_a_page_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], file


def test_the_index_lists_every_page():
    index = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    names = [name_of(page).removeprefix("docs/") for page in PAGES[1:]]
    assert [name for name in names if f"({name})" not in index] == ["index.md"]


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guide_starts_with_a_command_and_its_output(page):
    assert re.match(r"[^`]*```console\n\$ finetune .*\n[^`$]", page.read_text(encoding="utf-8"))


def test_the_quick_start_and_the_guides_stay_short():
    pages = [*(ROOT / "docs" / name for name in ("quickstart.md", "from-trainer.md", "python.md")), *GUIDES]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) < 9000
