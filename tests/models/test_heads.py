import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import finetune
from finetune.config import Recipe
from finetune.fast.fast_paths import FastPaths
from finetune.models.heads import HEADS, ClassificationHead, TokenHead
from finetune.publishing.hub import plan
from finetune.tasks import TASKS
from finetune.tasks.base import HeadSpec
from finetune.tasks.ner import Ner
from finetune.tokenization.packing import IGNORE_INDEX, Labels
from tests import tiny, toys
from tests.fast import simulated


@pytest.fixture
def documented_head(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text(encoding="utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setitem(HEADS, "mean", None)  # so that both are put back
    monkeypatch.setitem(TASKS, "ner", Ner)
    names = {"ClassificationHead": ClassificationHead, "HeadSpec": HeadSpec, "Labels": Labels, "Ner": Ner}
    exec(code, names | {"HEADS": HEADS, "TASKS": TASKS, "np": np, "replace": replace})


@pytest.mark.parametrize(("family", "replays"), [("bert", False), ("bert", True), ("mpnet", False), ("ernie", False)])
def test_the_manuals_head_is_trained_saved_and_read(documented_head, encoder, tmp_path, monkeypatch, family, replays):
    if replays:
        simulated.imitate_cuda(monkeypatch)
    plain = [{"tokens": row["text"].split()} for row in toys.rows("classification", 80)]
    rows = toys.rows("ner", 160) + [row | {"tags": ["O"] * len(row["tokens"])} for row in plain]
    settings = {"epochs": 10, "learning_rate": 3e-3, "precision": "bf16", "crf": not replays, "dev": rows[150:170]}
    finetune.train(model=encoder(family), train=rows, out=tmp_path, patience=0, **settings)
    assert ("cuda_graphs" in tiny.metrics_of(tmp_path)["training"]["fast_paths"]) == replays

    named, unnamed = finetune.load(tmp_path).predict(["the of Boris Karl in Oslo .", "in the won of at"])
    assert (named.label, [span.text for span in named.spans]) == ("name", ["Boris Karl", "Oslo"])
    assert (unnamed.label, unnamed.spans) == ("none", ())
    assert "extra_heads.safetensors" in plan(tmp_path, "tester/model").files

    finetune.train(model=tmp_path, train=rows, out=tmp_path.with_suffix(".again"), epochs=1, learning_rate=0)
    first, again = (run / "model" / "extra_heads.safetensors" for run in (tmp_path, tmp_path.with_suffix(".again")))
    assert first.read_bytes() == again.read_bytes()


@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 2.0, 5.0])])
def test_soft_labels_give_the_mean_of_the_hard_losses_and_unknown_ones_nothing(weights):
    head = TokenHead(HeadSpec("token", 3), 4, FastPaths(torch.device("cpu")))
    head.label_smoothing, head.class_weights = Recipe.label_smoothing, weights
    logits, hard = torch.randn(4, 3, generator=torch.manual_seed(0)), torch.tensor([2, IGNORE_INDEX, 0, 1])
    one_hot = torch.eye(3)[hard.clamp(min=0)].masked_fill(hard[:, None] < 0, IGNORE_INDEX)
    torch.testing.assert_close(head.loss(logits, one_hot, None), head.loss(logits, hard, None))
    if weights is None:
        each = [head.loss(logits, torch.full((4,), label), None) for label in range(3)]
        mixed = torch.tensor([0.2, 0.3, 0.5])
        torch.testing.assert_close(head.loss(logits, mixed.expand(4, 3), None), mixed @ torch.stack(each))
