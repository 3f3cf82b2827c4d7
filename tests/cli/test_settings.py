import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from finetune import UserError
from finetune.cli.main import COMMANDS
from finetune.config import Recipe
from finetune.recipe_files import built_in_recipes, load_recipe
from finetune.registry import BASELINES

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train ner --learnig-rate 1", "Did you mean --learning-rate?"),
        ("train ner --epochs many", "epochs takes a whole number"),
        ("train ner --batch_size 0", "at least 1"),
        ("train ner --learning-rate nan", "takes a number"),
        ("train ner --task tagging", "one of classification"),
        ("train nerr", "Did you mean ner?"),
        ("train", "nothing to train on"),
        ("trian", "Did you mean train?"),
        ("evaluate", "required: MODEL, DATA"),
    ],
)
def test_a_mistake_is_one_message(command, words, message):
    status, output, errors = command(*words.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_a_recipe_is_checked_and_its_paths_start_beside_it(tmp_path):
    recipe = tmp_path / "mine.yaml"
    (tmp_path / "data.csv").touch()
    recipe.write_text("train: data.csv\nlearning_rate: 2e-5\ncrf: no\nlabel_column: 2\ntext_column: body\n")
    expected = Recipe(
        train=str(tmp_path / "data.csv"), learning_rate=2e-5, crf=True, label_column=2, text_column="body"
    )
    assert load_recipe(recipe, {"crf": True}) == expected
    recipe.write_text("epoch: 3\n")
    with pytest.raises(UserError, match=r"mine.yaml: .* Did you mean epochs\?"):
        load_recipe(recipe, {})


def test_new_training_data_drops_what_belonged_to_the_old(tmp_path):
    assert load_recipe("ner", {"train": "mine.conll"}) == Recipe(task="ner", train="mine.conll")
    (tmp_path / "real.yaml").write_text("train: a\ndev: b\ntest: c\nlabel_column: 3\nmodel: m\nepochs: 2\n")
    assert load_recipe(tmp_path / "real.yaml", {"train": "d", "test": "e"}) == Recipe(
        train="d", test="e", model="m", epochs=2
    )


def test_another_kind_of_model_drops_what_suited_the_old(tmp_path, capsys):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("train: a\nmodel: m\nlearning_rate: 2e-5\nepochs: 2\nseed: 3\n")
    assert load_recipe(recipe, {"model": "cnn", "epochs": 4}) == Recipe(train="a", model="cnn", epochs=4, seed=3)
    assert "cnn does not take them: learning_rate." in capsys.readouterr().err
    assert load_recipe(recipe, {"model": "other"}).learning_rate == 2e-5


@pytest.mark.parametrize("name", BASELINES)
def test_a_simpler_models_name_is_never_a_folder_beside_the_recipe(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / "mine.yaml").write_text(f"train: a\nmodel: {name}\n")
    assert load_recipe(tmp_path / "mine.yaml", {}).model in BASELINES


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_load(name):
    assert load_recipe(name, {}).task


@pytest.mark.parametrize("name", COMMANDS)
def test_help_imports_nothing_heavy(name):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "finetune", name, "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert f"usage: finetune {name}" in done.stdout
    assert imported.isdisjoint({"torch", "transformers", "sklearn", "pandas", "datasets"})


def test_the_reference_page_has_every_setting_as_it_is_declared():
    page = (ROOT / "docs" / "reference" / "settings.md").read_text(encoding="utf-8")
    for field in dataclasses.fields(Recipe):
        default = "" if field.default in (None, ()) else f"`{field.default}`"
        assert f"| `{field.name}` | {default} | {field.metadata['about']} |" in page


def test_make_passes_paths_as_they_are_and_ignores_the_shells_variables(tmp_path, monkeypatch):
    program = tmp_path / "finetune"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("TEST", "1")
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    odd = 'it\'s a $HOME `x` "file", 1.csv'
    words = [
        "make",
        "-s",
        "train-ner",
        f"BIN={tmp_path}",
        "INSTALLED=Makefile",
        "-o",
        "Makefile",
        f"TRAIN={odd}",
        "GPUS=2",
        "ARGS=--seed 3",
    ]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["train", "ner", "--train", odd, "--processes", "2", "--seed", "3"]
