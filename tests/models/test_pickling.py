"""A loaded model in another process."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import finetune
from finetune.config import InferenceConfig
from finetune.data.types import PredictedSpan, Prediction
from finetune.errors import UserError
from finetune.models.predictions import Predictions
from finetune.registry import MODELS
from finetune.workflows.predict import load_cascade, load_named
from tests.chat_server import ChatServer

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/saved/format-3"
TEXTS = ["Anna won in Oslo on Monday", "the Boris Karl lost", ""]


def python(code, *arguments, **variables):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_kind_answers_alike_in_a_fresh_process_with_its_folder_gone(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "saved")
    shutil.copy(ROOT / "docs/examples/span-rules.yaml", folder)
    names = [*MODELS, "span-rules.yaml"]
    models = {name: finetune.load(folder / name) for name in names}
    first = load_named(str(folder / "naive-bayes"), InferenceConfig(), None)
    models["cascade"] = load_cascade(first, str(folder / "cnn"), 1, InferenceConfig(), None)
    (tmp_path / "models").write_bytes(pickle.dumps(models))
    wanted = {name: model.predict(TEXTS) for name, model in models.items()}
    shutil.rmtree(folder)
    code = f"""import pickle, sys
models = pickle.load(open(sys.argv[1], "rb"))
again = pickle.loads(pickle.dumps(models["encoder"]))
answers = {{name: model.predict({TEXTS}) for name, model in (models | {{"encoder": again}}).items()}}
pickle.dump(answers, open(sys.argv[1], "wb"))"""
    python(code, tmp_path / "models")
    assert pickle.loads((tmp_path / "models").read_bytes()) == wanted


POOLS = """
import json, multiprocessing, sys
from operator import methodcaller
import datasets, finetune, torch

model, texts = finetune.load(sys.argv[1], precision="fp32"), json.loads(sys.argv[2]) * 200
torch.set_num_threads(2)
torch.ones(600, 600) @ torch.ones(600, 600)
spans = lambda answers: [[span.text for span in answer.spans] for answer in answers]
wanted = spans(model.predict(texts))
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = pool.map(methodcaller("predict", texts), [model, model.by_reference()])
    print(method, all(spans(one) == wanted for one in found))
mapped = datasets.Dataset.from_dict({"text": texts}).map(
    lambda rows: {"names": spans(model.predict(rows["text"]))}, batched=True, num_proc=2
)
print("map", list(mapped["names"]) == wanted, any(wanted))
"""


def test_pools_of_processes():
    printed = python(POOLS, SAVED / "encoder", json.dumps(TEXTS), OMP_NUM_THREADS="2")
    assert printed.splitlines() == ["fork True", "spawn True", "map True True"]


def test_copies_and_a_folder_that_changed(tmp_path):
    import cloudpickle

    folder = shutil.copytree(SAVED / "logistic", tmp_path / "run")
    model = finetune.load(folder)
    named = pickle.dumps(model.by_reference())
    assert len(named) < len(pickle.dumps(model)) / 2
    for other in (copy.deepcopy(model), pickle.loads(cloudpickle.dumps(lambda: model))()):
        assert other is not model and other.predict(TEXTS) == model.predict(TEXTS)
    os.utime(folder / "model/model.safetensors", (0, 0))
    with pytest.raises(UserError, match="has changed or gone"):
        pickle.dumps(model)
    code = "import pickle, sys\ntry: pickle.loads(bytes.fromhex(sys.argv[1]))\nexcept Exception as error: print(error)"
    assert "has changed or gone" in python(code, named.hex())


def test_a_prompted_model_stays_in_its_process(tmp_path, monkeypatch, command):
    monkeypatch.setenv("TEST_KEY", "not-a-real-key")
    prompt = ROOT / "docs/examples/prompt.yaml"
    with ChatServer(lambda text: "") as server, (tmp_path / "pickle").open("wb") as file:
        model = finetune.load(prompt, endpoint=server.url, key_env="TEST_KEY", cache=tmp_path)
        with pytest.raises(UserError, match="cannot be pickled"):
            pickle.dump(model, file)
        flags = "--endpoint", server.url, "--cache", tmp_path, "--processes", 2
        status, _, errors = command("predict", prompt, "--text", "a", *flags)
    assert status == 2 and "cap on requests" in errors and not server.bodies
    assert b"not-a-real-key" not in (tmp_path / "pickle").read_bytes()


def test_predictions_as_a_frame_and_in_a_notebook():
    from xml.etree import ElementTree

    spans = PredictedSpan(0, 15, "<ORG>", "Bank of <i>Oslo"), PredictedSpan(11, 15, "LOC", "Oslo")
    answers = Predictions([Prediction("Bank of <i>Oslo & co\x1b", spans=spans)])
    assert answers.to_frame().to_dict("records") == [{"text": answers[0].text, "spans": spans}]
    page = ElementTree.fromstring(answers._repr_html_())
    assert "".join(page.itertext()) == "Bank of <i>Oslo LOC <ORG> & co\\x1b"
    assert page.find("p/mark/mark").text == "Oslo "
    assert "<i>" not in Predictions([Prediction("<i>", label="<i>", score=1.0)])._repr_html_()
