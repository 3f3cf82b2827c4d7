"""What a run records of its data, and what later commands make of that."""

import hashlib
import json
from dataclasses import replace

import pytest
import yaml

import finetune
from finetune import UserError
from finetune.config import Recipe
from finetune.data.store import fingerprint
from finetune.data.types import Example, Span
from finetune.workflows.runs import recorded_settings
from tests import toys


def test_unknown_words_change_a_fingerprint_only_where_there_are_some():
    example = Example("Anna left", spans=(Span(0, 4, "PER"),), document="one")
    spelled = json.dumps([["Anna left", None, None, None, None, None, [[0, 4, "PER"]], None]])
    assert fingerprint([example]) == hashlib.sha256(spelled.encode()).hexdigest()
    assert fingerprint([replace(example, unknown=((5, 9),))]) != fingerprint([example])


def test_several_files_are_recorded_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [toys.write(tmp_path / name, []).resolve() for name in ("a.jsonl", "b.jsonl")]
    settings = recorded_settings(Recipe(train=("a.jsonl", "b.jsonl"), dev=["a.jsonl"], test=toys.rows("ner", 2)), None)
    assert (settings["train"], settings["dev"], "test" in settings) == (list(map(str, files)), str(files[0]), False)


def test_several_sources_are_guarded_and_only_test_data_is_offered_for_scoring(command, tmp_path):
    (tmp_path / "parts").mkdir()
    for seed, name in enumerate(("parts/train.jsonl", "parts/test.jsonl", "more.jsonl")):
        toys.write(tmp_path / name, toys.rows("ner", 9, seed))
    words = "train", "--model", "majority", "--train", tmp_path / "more.jsonl", "--train", tmp_path / "parts"
    assert "its own input" in command(*words, "--out", tmp_path / "parts/run")[2]
    printed = command(*words, "--out", tmp_path / "run")[1]
    assert [line.split()[-1] for line in printed.splitlines() if " evaluate " in line] == [str(tmp_path / "parts")]
    assert command("train", tmp_path / "run/recipe.yaml", "--out", tmp_path / "again")[0] == 0


def test_an_unfinished_run_with_another_dev_split_is_not_resumed(tmp_path, capsys):
    settings = {"model": "majority", "train": toys.rows("ner", 900), "out": tmp_path / "run"}
    finetune.train(**settings)
    (tmp_path / "run/metrics.json").unlink()
    recipe = yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    # The same examples, divided otherwise.
    finetune.train(**settings | {"seed": 1, "out": tmp_path / "other"})
    other = yaml.safe_load((tmp_path / "other/recipe.yaml").read_text())["provenance"]["identity"]
    recipe["provenance"]["identity"] |= {key: other[key] for key in ("train data", "dev data")}
    (tmp_path / "run/recipe.yaml").write_text(yaml.safe_dump(recipe))
    with pytest.raises(UserError, match=r"dev data differs.* another automatic dev split"):
        finetune.train(**settings)
    finetune.train(**settings, overwrite=True)


def test_an_export_scores_only_what_was_held_out(encoder, command, tmp_path):
    data = toys.write(tmp_path / "train.jsonl", toys.rows("classification", 20))
    finetune.train(model=encoder(), train=data, epochs=1, out=tmp_path / "run")
    status, printed, errors = command("export", tmp_path / "run", tmp_path / "export")
    assert status == 0, errors
    assert "20 texts of the run's training data" in printed
    assert "dev data" not in printed and "gold" not in printed


@pytest.mark.parametrize("is_changed", [False, True])
def test_an_export_calls_a_dev_split_so_only_while_it_is_the_runs(encoder, command, tmp_path, is_changed):
    rows = toys.rows("ner", 700)
    data = toys.write(tmp_path / "train.jsonl", rows)
    finetune.train(model=encoder(), train=data, epochs=1, batch_size=256, out=tmp_path / "run")
    toys.write(data, rows[::-1] if is_changed else rows)
    printed = command("export", tmp_path / "run", tmp_path / "export")[1]
    assert ("dev data" in printed, "gold" in printed, "training data" in printed) == (*[not is_changed] * 2, is_changed)
