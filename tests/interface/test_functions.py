"""Every command is a function of `finetune`, whose keywords are its flags."""

import importlib
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pandas as pd
import pytest

import finetune
from finetune.cli.main import COMMANDS, main
from scripts.generate import generated
from tests import toys
from tests.interface.keys import EXAMPLES

ACTIONS = {"data": ("check", "convert", "split", "agreement"), "label": ("select", "rules", "llm", "review")}
NAMES = [f"{name} {action}".strip() for name in COMMANDS for action in ACTIONS.get(name, ("",))]
OWN_FLAGS = {"help", "json", "types", "text_column"}  # for printing, and second spellings


def keywords_of(function):
    """Annotations name types that are imported only for a type checker, so just the one is evaluated."""
    parameters = inspect.signature(
        function, annotation_format=importlib.import_module("annotationlib").Format.FORWARDREF
    ).parameters
    [settings] = typing.get_args(parameters["settings"].annotation)
    return {*parameters, *settings.__annotations__}


@pytest.mark.parametrize("name", NAMES)
def test_a_commands_flags_are_its_functions_keywords(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        main([*name.split(), "--help"])
    flags = {flag.replace("-", "_") for flag in re.findall(r"^  (?:-h, )?--([\w-]+)", capsys.readouterr().out, re.M)}
    function = getattr(finetune, name.replace(" ", "_"))
    assert function.__name__ in finetune.__all__ and function.__doc__
    assert flags - OWN_FLAGS <= keywords_of(function)
    assert "progress" in keywords_of(function)


def test_the_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text] == []


def test_importing_finetune_imports_nothing_slow():
    code = "import sys, finetune; print({'numpy', 'yaml', 'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
def test_a_wrong_keyword_or_value_fails_mypy(tmp_path):
    lines = [
        "import finetune",
        "model = finetune.train(train='a.csv', learning_rate=1e-4, disable_fast_path=['packing'], progress=False)",
        "finetune.train(learning_rat=1e-4)",
        "finetune.evaluate(model, 'a.csv', precision='fp64')",
        "model.predict(['a'], text_colum='body')",
    ]
    (tmp_path / "script.py").write_text("\n".join(lines))
    words = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    output = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert re.findall(r"script.py:(\d+): error", output) == ["3", "4", "5"], output


def test_progress_is_silenced_or_sent_to_a_callback(encoder, tmp_path, capfd):
    settings = {"train": toys.rows("ner", 32), "dev": toys.rows("ner", 8), "model": encoder(), "epochs": 2}
    capfd.readouterr()
    heard = []
    finetune.train(**settings, out=tmp_path / "heard", progress=heard.append)
    model = finetune.train(**settings, out=tmp_path / "silent", progress=False)
    assert capfd.readouterr() == ("", "")
    assert [(one.step, one.total) for one in heard if one.message is None] == [(n, 4) for n in (1, 2, 3, 4)]
    assert heard[0].message.startswith("Task: ner")
    assert (model.run.folder, list(model.run.scores)) == (tmp_path / "silent", ["dev"])


def test_a_dataframe_goes_through_the_data_and_labelling_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(Path(__file__).parents[2] / "recipes" / "samples" / "classifier" / "train.csv")
    [summary] = finetune.data_check(frame)
    assert summary.labels == frame["label"].value_counts().to_dict()
    parts = finetune.data_split(finetune.data_convert(frame, "all.jsonl"), out="parts").to_frame()
    assert parts["examples"].tolist() == [288, 36, 36]

    model = finetune.train(train=frame[:100], dev=frame[100:130], model="naive-bayes")
    pool = frame[["text"]][130:]
    chosen = finetune.label_select(pool, count=5, model=model).to_frame()
    assert len(chosen) == 5 and set(chosen["text"]) <= set(pool["text"])
    labelled = finetune.label_rules(EXAMPLES / "rules.yaml", pool, gold=frame[:100], out="labelled.jsonl")
    assert labelled.to_frame()["label"].count() == labelled.report["labelled"] > 0
    assert len(finetune.label_review("labelled.jsonl", model=model, count=3, out="review.csv")) == 3
    assert "config.json" in finetune.push(model, "name/model", dry_run=True).to_frame()["file"].tolist()
    with pytest.raises(finetune.UserError, match="Did you mean text_column"):
        finetune.label_select(pool, count=5, text_colum="text")


def test_answers_line_up_with_a_filtered_frame_and_keep_its_ids(tmp_path):
    rows = [row | {"label": int(row["label"] == "good")} for row in toys.rows("classification", 90)]
    frame = pd.DataFrame(rows, index=pd.RangeIndex(500, 590, name="ticket"))
    model = finetune.train(train=frame, dev=frame, model="naive-bayes", positive=1, folds=0, out=tmp_path / "run")
    assert model.run.decision.positive == "1"
    part = frame[40::3]
    for answers in (model.predict(part["text"]), finetune.predict(model, part[["text"]])):
        assert answers.to_frame()["label"].equals(part["label"])
    finetune.predict(model, part, out=tmp_path / "part.csv")
    assert pd.read_csv(tmp_path / "part.csv")["ticket"].tolist() == part.index.tolist()
    doubtful = finetune.predict(model, text=["won won won", ""], below=0.9).to_frame()["label"]
    assert (str(doubtful.dtype), doubtful.isna().tolist()) == ("Int64", [False, True])
    sliced = finetune.evaluate(
        model, [{"text": "won won won", "label": 1}, {"text": "zz", "label": 0}], by="label", below=0.9
    )
    assert "Not answered, by slice: 0 1 of 1." in sliced.notes


def test_an_input_among_several_is_never_replaced_and_the_training_file_is_named(tmp_path):
    first, second = (toys.write(tmp_path / f"{n}.jsonl", toys.rows("classification", 30, n)) for n in (1, 2))
    model = finetune.train(train=first, model="naive-bayes", folds=0, out=tmp_path / "run")
    with pytest.raises(finetune.UserError, match="is the input"):
        finetune.evaluate(model, [first, second], report=first)
    with pytest.raises(finetune.UserError, match="is the input"):
        finetune.data_convert([first, second], first, overwrite=True)
    assert ["trained on this file" in "".join(finetune.evaluate(model, file).notes) for file in (first, second)] == [
        True,
        False,
    ]
