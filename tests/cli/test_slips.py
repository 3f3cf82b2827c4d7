"""The mistakes of a first day, and what a first run says."""

import json
import shlex
import shutil
import socket
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import finetune
from finetune.errors import UserError, needing_extra
from finetune.training import callbacks
from tests import toys
from tests.chat_server import ChatServer

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    (folder / "parts").mkdir()
    for part in ("train", "test"):
        toys.write(folder / "parts" / f"{part}.jsonl", toys.rows("classification", 30, len(part)))
    shutil.copy(folder / "parts/train.jsonl", folder / "my data.jsonl")
    shutil.copy(EXAMPLES / "rules.yaml", folder)
    (folder / "numbers.csv").write_text("text,label\nthe won of,0\nthe lost of,1\n")
    (folder / "app").mkdir()
    (folder / "app/config.json").write_text('{"port": 1}')
    finetune.train(train=folder / "parts", model="naive-bayes", out=folder / "runs/shop-1")
    return folder


@pytest.fixture
def desk(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "desk"))


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("evaluate parts runs/shop-1", "comes first: finetune evaluate runs/shop-1 parts"),
        ("predict 'my data.jsonl' runs/shop-1", "finetune predict runs/shop-1 'my data.jsonl'"),
        ("redact numbers.csv runs/shop-1", "finetune redact runs/shop-1 numbers.csv"),
        ("push tester/shop runs/shop-1", "finetune push runs/shop-1 tester/shop"),
        ("export new runs/shop-1", "finetune export runs/shop-1 new"),
        ("label rules numbers.csv rules.yaml", "finetune label rules rules.yaml numbers.csv"),
        ("evaluate numbers.csv tester/shop", "and any data after it"),
        ("score runs/shop-1 numbers.csv", "finetune evaluate"),
        ("train ner 'my data.jsonl'", "--train 'my data.jsonl'"),
        ("train --train parts --lr 1", "Did you mean --learning-rate?"),
        ("predict runs/shop-1 'we won it'", "--text 'we won it'"),
        ("predict runs/shop-1 numbers.csv --out labelled.jsonl.gz", "pipe that to gzip"),
        ("predict runs/shop-2 --text a", "Did you mean runs/shop-1?"),
        ("push shop-1 tester/shop", "Did you mean runs/shop-1?"),
        ("predict runs --text a", "such as runs/shop-1"),
        ("predict logistic --text a", "finetune train --model logistic"),
        ("predict app --text a", "app is not a model"),
        ("evaluate runs/shop-1 numbers.csv", "--labels NAME,NAME"),
    ],
)
def test_a_slip_gets_its_remedy_without_asking_the_hub(desk, command, hub, line, remedy):
    status, output, errors = command(*shlex.split(line))
    assert (status, output, errors.count("error: "), hub.calls) == (2, "", 1, [])
    assert remedy in errors


@pytest.mark.parametrize("kind", ["naive-bayes", "fasttext", "embeddings", "crf"])
def test_a_model_that_lost_its_metadata_is_neither_run_nor_pushed(desk, command, encoder, kind):
    settings = {"train": "parts", "model": kind, "epochs": 1, "sentence_encoder": encoder()}
    if kind == "crf":
        settings |= {"train": toys.rows("ner", 8), "model": encoder()}
    finetune.train(out="run", **settings)
    Path("run/model/finetune.json").unlink()
    for words in (["predict", "run", "--text", "a"], ["push", "run", "tester/shop", "--dry-run"]):
        status, _, errors = command(*words)
        assert (status, "lacks finetune.json" in errors) == (2, True)


def test_a_hub_that_never_answers_is_given_up_for_the_cache(desk, command, hub, monkeypatch):
    from huggingface_hub import constants

    assert command("push", "runs/shop-1", "tester/shop")[0] == 0
    answer = command("predict", "tester/shop", "--text", "we won")[1]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        assert command("predict", "tester/shop", "--text", "we won")[:2] == (0, answer)
        for words in (["predict", "tester/other", "--text", "a"], ["push", "runs/shop-1", "tester/shop"]):
            status, _, errors = command(*words)
            assert (status, "timed out" in errors) == (2, True)


def test_the_next_steps_name_the_report_and_the_test_data(desk, command):
    output = command("train", "--train", "parts", "--model", "majority", "--out", "run")[1]
    assert "run/report.html" in output.partition("Next\n")[2]
    assert "evaluate run parts\n" in output
    assert "finetune data split" in command("train", "--train", "my data.jsonl", "--model", "majority", "--folds", 0)[1]


def test_a_cpu_hears_of_quicker_models_before_the_default_is_downloaded(desk, command, hub):
    status, _, errors = command("train", "--train", "parts", "--method", "finetune")  # this hub has no encoder
    assert status == 2
    assert "--model logistic" in errors.partition("error: ")[0]


@pytest.mark.parametrize(("long", "said"), [(0, 1), (1e9, 0)])
def test_a_long_wait_is_forecast_once_and_no_update_is_lost(monkeypatch, capsys, long, said):
    monkeypatch.setattr(callbacks, "PACE_SECONDS", 0)
    monkeypatch.setattr(callbacks, "LONG_SECONDS", long)
    assert len(list(callbacks._with_forecast(iter([None] * 9), 9, lambda: None))) == 9
    assert capsys.readouterr().err.count("At this pace") == said


def test_an_inputs_score_never_passes_for_a_prompts(desk, command):
    Path("pool.csv").write_text("text,score,certainty\nThank you,0.2,0.3\n")
    with ChatServer(lambda text: {"label": "praise"}) as server:
        words = "pool.csv", "--endpoint", server.url, "--cache", "answers"
        row = json.loads(command("predict", EXAMPLES / "prompt.yaml", *words)[1])
    assert (row["label"], row["input_score"], row["input_certainty"]) == ("praise", "0.2", "0.3")
    assert not {"score", "certainty"} & row.keys()


def test_a_missing_extra_comes_with_a_command_that_needs_no_checkout():
    with pytest.raises(UserError) as caught, needing_extra("llm", "This"):
        raise ModuleNotFoundError(name="openai")
    *program, library = shlex.split(str(caught.value).partition("with: ")[2])
    assert program == [sys.executable, "-m", "pip", "install"]
    assert library.startswith("openai")


def test_the_version_and_help_answer(command, capsys):
    assert command("--version")[:2] == (0, f"finetune {version('finetune-encoders')}\n")
    with pytest.raises(SystemExit):
        command("help", "compare")
    assert "rules or of a prompt" in " ".join(capsys.readouterr().out.split())
