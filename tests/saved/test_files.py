"""The recipe, rules, paid answers and reviews that an earlier version wrote still open, and nothing in them is lost."""

import csv
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
import yaml

import finetune
from tests import toys
from tests.saved.save_files import FixedPortServer

FILES = Path(__file__).parent / "files-1"
ANSWER = {"classification": "label", "multilabel": "labels", "ner": "spans"}
# For the first item: what a person types into its cell, and what that means.
CORRECTIONS = {
    "classification": ("bad", "bad"),
    "multilabel": ("bad; good", ["bad", "good"]),
    "ner": ("Anna won in [Oslo](LOC)", [{"start": 12, "end": 16, "label": "LOC", "text": "Oslo"}]),
}


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def items(task):
    return lines((FILES / task / "items.jsonl").read_bytes())


def answers(rows, task):
    if task == "ner":
        return [[(span["start"], span["end"], span["label"]) for span in row["spans"]] for row in rows]
    return [row[ANSWER[task]] for row in rows]


def test_a_recipe_trains_again_with_every_setting_and_knows_its_data(command, tmp_path):
    saved = (FILES / "recipe.yaml").read_text()
    toys.write(tmp_path / "train.jsonl", toys.rows("ner", 20))
    toys.write(tmp_path / "dev.jsonl", toys.rows("ner", 10, 1))
    (tmp_path / "recipe.yaml").write_text(f"train: train.jsonl\ndev: dev.jsonl\n{saved}")
    status, _, errors = command("train", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    assert status == 0, errors
    then, now = yaml.safe_load(saved), yaml.safe_load((tmp_path / "run" / "recipe.yaml").read_text())
    identity = then.pop("provenance")["identity"]
    for key in ("train data", "dev data"):
        assert now["provenance"]["identity"][key] == identity[key]
    assert then.items() <= now.items()


def test_weighted_rules_vote_as_they_did():
    predictions = finetune.load(FILES / "rules.yaml").predict(["We won", "LOST", "she said", "she Said"])
    assert [prediction.label for prediction in predictions] == ["good", "bad", "other", "other"]
    weights = [rule["weight"] for rule in yaml.safe_load((FILES / "rules.yaml").read_text())["rules"]]
    assert [prediction.score for prediction in predictions[:3]] == pytest.approx([w / (1 + w) for w in weights])
    assert predictions[3].score != predictions[2].score  # the default class, since that rule minds the case


def test_paid_answers_are_not_asked_for_again(command, tmp_path):
    """One test for all tasks, since only one server at a time can have the port."""
    cache = shutil.copytree(FILES / "cache", tmp_path / "cache")
    with FixedPortServer(lambda text: "unused") as server:
        for task in ANSWER:
            out = tmp_path / f"{task}.jsonl"
            words = ["--endpoint", server.url, "--cache", cache, "--out", out, "--json"]
            status, report, errors = command(
                "label", "llm", FILES / task / "prompt.yaml", FILES / "texts.jsonl", *words
            )
            assert (status, server.bodies) == (0, []), errors
            assert (json.loads(report)["cached"], json.loads(report)["tokens"]["prompt"]) == (3, 90)
            assert answers(lines(out.read_bytes()), task) == answers(items(task), task)


@pytest.fixture
def merge(command):
    def run(task, reviewed):
        status, merged, errors = command("label", "review", FILES / task / "items.jsonl", "--merge", reviewed)
        assert status == 0, errors
        return lines(merged)

    return run


def fill_in(source, target, cells):
    """Type into a sheet's cells, which are given by row (from 1, under the header) and column name."""
    if source.suffix == ".xlsx":
        book = openpyxl.load_workbook(source)
        header = [cell.value for cell in book.active[1]]
        for (row, column), value in cells.items():
            book.active.cell(row + 1, header.index(column) + 1, value)
        book.save(target)
        return
    rows = list(csv.reader(source.read_text(encoding="utf-8-sig").splitlines()))
    for (row, column), value in cells.items():
        rows[row][rows[0].index(column)] = value
    with target.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)


@pytest.mark.parametrize("name", ["review.xlsx", "review.csv"])
@pytest.mark.parametrize("task", ANSWER)
def test_a_sheet_merges_with_a_correction_an_unread_row_and_a_mark(merge, tmp_path, task, name):
    typed, meant = CORRECTIONS[task]
    fill_in(FILES / task / name, tmp_path / name, {(1, ANSWER[task]): typed, (3, "checked"): "x"})
    merged = merge(task, tmp_path / name)
    assert [row["label_source"] for row in merged] == ["person", "llm:tiny", "person"]
    assert answers(merged, task) == answers([{ANSWER[task]: meant}, *items(task)[1:]], task)


@pytest.mark.parametrize("task", ANSWER)
def test_label_studios_tasks_merge_once_they_are_submitted(merge, tmp_path, task):
    tasks = json.loads((FILES / task / "review.json").read_bytes())
    submitted = [one | {"annotations": [{"result": one["predictions"][0]["result"]}]} for one in tasks]
    (tmp_path / "export.json").write_text(json.dumps(submitted))
    merged = merge(task, tmp_path / "export.json")
    assert [row["label_source"] for row in merged] == ["person"] * 3
    assert answers(merged, task) == answers(items(task), task)
