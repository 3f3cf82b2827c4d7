import numpy as np
import pytest
import torch

from finetune.data.types import Example
from finetune.fast.cpu import check_dropout, drop
from finetune.fast.cuda_graphs import fixed_shape
from finetune.fast.families import FAMILIES
from finetune.fast.fast_paths import FastPaths
from finetune.models.encoder import for_inference
from finetune.models.loading import fetch
from finetune.models.pretrained import load_transformer, max_input_length
from finetune.tokenization.alignment import WindowConfig
from finetune.training.optimization import Optimizer
from finetune.training.setup import param_groups
from tests import tiny
from tests.parity import CPU, distance, gradient, set_up, stock_loss

EVERY_FAMILY = tiny.PACKED + tiny.IN_ROWS + tiny.PADDED
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-mpnet-base-v2",
]


@pytest.fixture(scope="module")
def lively(tmp_path_factory):
    """At the usual small weights attention is uniform, which would hide a wrong mask or position."""
    folder = tmp_path_factory.mktemp("lively")
    return {family: tiny.save_encoder(folder / family, family, initializer_range=0.2) for family in EVERY_FAMILY}


def assert_agrees(setup, tolerance):
    loss, expected = setup.network.loss(setup.batch()), stock_loss(setup)
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    assert distance(gradient(loss, setup.network), gradient(expected, setup.stock)) < tolerance


def test_every_packed_family_is_tested_here():
    assert sorted(FAMILIES) == sorted(tiny.PACKED + tiny.IN_ROWS)


@pytest.mark.parametrize("kind", ["ner", "classification", "pairs"])
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_loss_and_gradient_are_those_of_padded_transformers(lively, family, kind, device):
    setup = set_up(lively[family], kind, device=device)
    assert setup.network.is_packed == (family not in tiny.PADDED)
    assert_agrees(setup, 1e-4)


@pytest.mark.parametrize("kind", ["multilabel", "regression", "pos"])
def test_the_other_losses_are_those_of_transformers(lively, kind):
    assert_agrees(set_up(lively["bert"], kind), 1e-4)


@pytest.mark.parametrize("kind", ["ner", "pairs"])
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_bf16_is_close_to_padded_fp32(lively, family, kind, device):
    setup = set_up(lively[family], kind, count=120, precision="bf16", device=device)
    Optimizer(param_groups(setup.network, 0.0, 0.0), 1.0, torch.amp.GradScaler(enabled=False))
    loss, expected = setup.network.loss(setup.batch()), stock_loss(setup)
    assert loss.item() == pytest.approx(expected.item(), rel=0.01)
    found = torch.autograd.grad(loss, list(setup.network.parameters()))
    exact = torch.autograd.grad(expected, list(setup.stock.parameters()))
    # Each tensor on its own, so that a small one cannot hide. A key's bias has no gradient but rounding noise.
    errors = [
        distance(ours.float().cpu(), theirs) for ours, theirs in zip(found, exact, strict=True) if theirs.norm() > 1e-4
    ]
    assert max(errors) < 0.15


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_attention_with_dropout_computes_the_same_when_nothing_is_dropped(lively, family):
    assert_agrees(set_up(lively[family], "ner", dropout=1e-9), 1e-4)


@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet"])
def test_gradient_checkpointing_repeats_the_same_dropout(lively, family):
    if family == "mpnet" and not load_transformer(lively[family], True)[0].supports_gradient_checkpointing:
        with pytest.raises(Exception, match="no gradient checkpointing"):
            set_up(lively[family], "ner", gradient_checkpointing=True)
        return
    gradients = []
    for recompute in (False, True):
        setup = set_up(lively[family], "ner", dropout=0.2, gradient_checkpointing=recompute)
        torch.manual_seed(1)
        gradients.append(gradient(setup.network.loss(setup.batch()), setup.network))
    assert distance(*gradients) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ner", "pairs"])
@pytest.mark.parametrize("name", REAL)
def test_real_encoders_pack_exactly(name, kind):
    setup = set_up(fetch(name).folder, kind)
    assert setup.network.is_packed
    assert_agrees(setup, 1e-3)


@pytest.mark.parametrize(
    ("kind", "crf"), [("ner", True), ("classification", False), ("multilabel", False), ("regression", False)]
)
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_filling_a_pack_to_a_fixed_shape_changes_nothing(lively, family, kind, crf):
    setup = set_up(lively[family], kind, crf=crf, max_length=8)
    batch = setup.batch()
    filled = fixed_shape(batch.packed)
    assert np.diff(filled.cu_seqlens).max() <= filled.max_length
    loss, expected = setup.network.loss(filled.to_tensors()), setup.network.loss(batch)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert distance(gradient(loss, setup.network), gradient(expected, setup.network)) < 1e-5


def test_a_convolution_over_neighbours_keeps_deberta_padded(tmp_path):
    setup = set_up(tiny.save_encoder(tmp_path, "deberta-v2", conv_kernel_size=3), "ner")
    assert not setup.network.is_packed


def test_a_classifiers_last_layer_goes_on_with_the_first_tokens_alone(lively):
    setup, rows = set_up(lively["bert"], "classification"), []
    for layer in setup.network.layers():
        layer.intermediate.register_forward_hook(lambda _, inputs, __: rows.append(inputs[0].shape[1]))
    setup.network.loss(batch := setup.batch())
    assert rows == [len(batch.input_ids), 7]


def test_a_padded_batch_cannot_pass_through_packed_attention(encoder):
    setup = set_up(encoder(), "ner")
    with pytest.raises(TypeError, match="layout"):
        setup.network.transformer(input_ids=torch.ones(2, 3, dtype=torch.long), attention_mask=torch.ones(2, 3))


@pytest.mark.parametrize(("family", "unusable"), [("bert", 0), ("roberta", 2), ("mpnet", 2), ("modernbert", 0)])
def test_the_length_limit_comes_from_the_model(encoder, family, unusable):
    transformer, _ = load_transformer(encoder(family), per_token=True)
    assert max_input_length(transformer) == tiny.POSITIONS - unusable
    assert transformer(torch.full((1, max_input_length(transformer)), 7)).logits.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_each_unit_at_its_rate_and_on_its_own(dtype):
    torch.manual_seed(0)
    fast_paths = FastPaths(CPU)
    check_dropout(torch.nn.Identity(), dtype, fast_paths)
    assert "strip_dropout" in fast_paths
    masks = torch.stack([drop(torch.ones(200, dtype=dtype), 0.1, fast_paths) for _ in range(4000)]).float()
    assert masks.mean().item() == pytest.approx(1, abs=0.01)
    assert ((masks == 0).float().mean(0) - 0.1).abs().max() < 0.025
    assert (torch.corrcoef(masks.T) - torch.eye(200)).abs().max() < 0.09


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_prediction_gives_the_logits_of_transformers(lively, family, device, precision, tolerance):
    setup = set_up(lively[family], "ner", count=90, device=device, precision=precision, checked=False)
    windows = setup.dataset.windows
    model = for_inference(setup.network, setup.task, setup.tokenizer, WindowConfig(64, 64))
    assert setup.network.is_packed == (family not in tiny.PADDED)
    assert not setup.network.hardware.fast_paths.failures
    rows = [np.array([row]) for row in range(len(windows.input_ids.lengths))]
    alone = [
        setup.stock(torch.from_numpy(windows.input_ids.take(row).values)[None]).logits[
            0, windows.first_subwords.take(row).values
        ]
        for row in rows
    ]
    assert distance(torch.from_numpy(model.backend(windows)().logits), torch.cat(alone).detach()) < tolerance


@pytest.mark.parametrize("longest", [200, 600])
def test_long_windows_pack_exactly(tmp_path, longest):
    folder = tiny.save_encoder(tmp_path, "modernbert", initializer_range=0.2, max_position_embeddings=1024)
    rows = [{"text": "the won of " * (size // 3), "label": str(size)} for size in (longest, longest // 2, 30)]
    assert_agrees(set_up(folder, "classification", rows=rows, max_length=1024), 1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["ner", "classification"])
def test_a_replayed_prediction_gives_the_logits_of_the_cpu(lively, kind):
    setups = [set_up(lively["bert"], kind, checked=False, **on) for on in ({}, {"device": "cuda", "precision": "bf16"})]
    models = [for_inference(setup.network, setup.task, setup.tokenizer, WindowConfig(64, 64)) for setup in setups]
    for text in ["the won of", "in Oslo", "Anna Maria Karl was in New York", "at"]:
        windows = models[0].task_spec.windows([Example(text)], models[0].subwords, models[0].window_config)
        expected, found = (torch.from_numpy(model.backend(windows)().logits) for model in models)
        assert distance(found, expected) < 0.05
