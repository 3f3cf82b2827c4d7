"""One update, against the stock optimiser and against itself divided in other ways."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from finetune.config import Recipe
from finetune.errors import UserError
from finetune.fast.cuda_graphs import fixed_shape
from finetune.fast.fast_paths import EXACT
from finetune.models.pretrained import layers_of
from finetune.tasks.ner import Ner
from finetune.training.distributed import accelerated
from finetune.training.optimization import Optimizer, optimizer_probe
from finetune.training.schedule import EncoderSize, Schedule, make_schedule
from finetune.training.setup import param_groups, subset_embedding
from finetune.training.step import TrainStep
from tests import tiny
from tests.parity import distance, set_up, stock_loss

SCHEDULE = Schedule(items=7, epochs=6, batch_size=7, learning_rate=1e-3, warmup=0.34, seed=0, dev_every=1, patience=0)
ALL = np.arange(7)


@pytest.fixture
def accelerator():
    with accelerated(Recipe(precision="fp32")) as (accelerator, _):
        yield accelerator


def train_step_of(setup, accelerator, passes=1, scaler=None, schedule=SCHEDULE, fused=True):
    fast_paths, device = setup.network.hardware.fast_paths, setup.network.hardware.device
    fast_paths.check("fused_adamw", lambda: [optimizer_probe(device, "fused_adamw" in fast_paths)], [EXACT])
    groups = param_groups(setup.network, schedule.learning_rate, 0.1, lowest_rate=0.25)
    optimizer = Optimizer(groups, 0.5, scaler or torch.amp.GradScaler(enabled=False), fused)
    return TrainStep(setup.network, optimizer, setup.dataset, schedule, accelerator, Recipe(accumulation=passes))


def weights_of(model):
    # A key's bias has no effect on attention, so Adam only amplifies its rounding noise.
    return torch.cat([p.detach().flatten().cpu() for name, p in model.named_parameters() if "key.bias" not in name])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_updates_are_those_of_stock_adamw_with_clipping(encoder, accelerator, scaled, fused):
    setup = set_up(encoder(), "ner")
    before = weights_of(setup.stock)
    with subset_embedding(setup.network, setup.dataset.windows.input_ids.values):
        train_step = train_step_of(setup, accelerator, scaler=torch.amp.GradScaler("cpu", enabled=scaled), fused=fused)
        losses = [train_step(step, ALL).item() for step in range(6)]
        train_step.optimizer.release()

    rates = {"classifier": 1e-2, "layer.1": 1e-3, "layer.0": 5e-4, "embeddings": 2.5e-4}
    groups = [
        {
            "params": [p],
            "lr": next(rate for part, rate in rates.items() if part in name),
            "weight_decay": 0.1 * (p.ndim > 1 and "embeddings" not in name),
        }
        for name, p in setup.stock.named_parameters()
    ]
    adamw = torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.LambdaLR(adamw, [0.5, 1, 1, 0.75, 0.5, 0.25, 0].__getitem__)
    for loss in losses:
        expected = stock_loss(setup)
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        expected.backward()
        torch.nn.utils.clip_grad_norm_(setup.stock.parameters(), 0.5)
        adamw.step()
        schedule.step()
        adamw.zero_grad()
    assert distance(weights_of(setup.network.transformer) - before, weights_of(setup.stock) - before) < 1e-3


@pytest.mark.parametrize(("kind", "crf"), [("ner", True), ("classification", False)])
@pytest.mark.parametrize(("passes", "budget"), [(2, 999), (3, 999), (20, 999), (1, 40)])
def test_a_divided_update_has_the_same_gradient(encoder, accelerator, kind, crf, passes, budget):
    totals = []
    for count, tokens in [(1, 999), (passes, budget)]:
        train_step = train_step_of(set_up(encoder(), kind, crf=crf), accelerator, count)
        train_step.budget = tokens
        train_step(0, ALL)
        totals.append(train_step.optimizer.totals)
    assert distance(*totals) < 1e-5


def test_the_loop_takes_any_data_set_that_gives_lengths_and_batches(encoder, accelerator):
    stored, made = (set_up(encoder(), "ner", crf=True) for _ in range(2))
    steps = []

    def batch(indices, step):
        steps.append(step)
        return stored.dataset.batch(indices, step)

    own = SimpleNamespace(lengths=stored.dataset.lengths, loss_terms=stored.dataset.loss_terms, batch=batch)
    expected, found = train_step_of(stored, accelerator), train_step_of(made._replace(dataset=own), accelerator)
    assert [found(step, ALL).item() for step in range(3)] == [expected(step, ALL).item() for step in range(3)]
    assert steps == [0, 1, 2]


def run_out_of_memory_past(tokens, setup):
    def allocate(module, inputs):
        if inputs[0].numel() > tokens:
            raise torch.OutOfMemoryError

    setup.network.transformer.get_input_embeddings().register_forward_pre_hook(allocate)


def test_an_update_that_runs_out_of_memory_is_divided(encoder, accelerator):
    roomy, cramped = (train_step_of(set_up(encoder(), "ner", crf=True), accelerator) for _ in range(2))
    run_out_of_memory_past(45, cramped)
    assert cramped(0, ALL).item() == pytest.approx(roomy(0, ALL).item(), rel=1e-5)
    assert cramped.budget < 100
    assert distance(cramped.optimizer.totals, roomy.optimizer.totals) < 1e-5


def test_an_example_too_large_for_memory_is_an_error(encoder, accelerator):
    train_step = train_step_of(set_up(encoder(), "ner"), accelerator)
    run_out_of_memory_past(3, train_step)
    with pytest.raises(UserError, match="max_length"):
        train_step(0, ALL)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_an_update_that_overflows_is_skipped(encoder, accelerator, scaled, fused):
    setup = set_up(encoder(), "ner")
    scaler = torch.amp.GradScaler("cpu", enabled=scaled)
    train_step = train_step_of(setup, accelerator, scaler=scaler, fused=fused)
    before = train_step.optimizer.master.clone()
    hook = setup.network.transformer.classifier.weight.register_hook(lambda gradient: gradient * torch.inf)
    assert train_step(0, ALL).isnan()
    assert torch.equal(train_step.optimizer.master, before)
    assert not train_step.optimizer.steps.any()
    assert scaler.get_scale() == (2**15 if scaled else 1)
    hook.remove()
    assert train_step(1, ALL).isfinite()
    assert not torch.equal(train_step.optimizer.master, before)


@pytest.mark.parametrize("kind", ["ner", "pairs", "multilabel", "regression"])
@pytest.mark.parametrize("family", tiny.PACKED)
def test_the_cuda_step_needs_no_value_on_the_host(encoder, family, kind):
    assert_runs_without_values(
        set_up(encoder(family), kind, precision="bf16", dropout=0.1, disable_fast_path=["strip_dropout"])
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert"])
def test_a_layer_with_flash_attention_compiles_as_one_graph(encoder, family):
    setup = set_up(encoder(family), "ner", precision="bf16", dropout=0.1, disable_fast_path=["strip_dropout"])
    for layer in layers_of(setup.network.transformer):
        layer.compile(dynamic=True, fullgraph=True, backend="aot_eager")
    assert_runs_without_values(setup)


def assert_runs_without_values(setup):
    """Meta tensors have shapes and no values, so whatever a CUDA graph could not record fails on them."""
    batch = fixed_shape(setup.dataset.batch(ALL)).to_tensors().to(torch.device("meta"))
    setup.network.hardware.fast_paths._on.add("flash_attention")  # which a CPU could not pass
    network = setup.network.to("meta")
    for parameter in network.bf16_parameters():
        parameter.data = parameter.data.bfloat16()
    loss = network.loss(batch)
    gradients = torch.autograd.grad(loss, list(network.parameters()))
    assert [gradient.shape for gradient in gradients] == [parameter.shape for parameter in network.parameters()]


def test_a_recorded_update_follows_the_schedule(encoder, accelerator):
    """A trace, like a CUDA graph, keeps the operations and forgets the Python around them."""
    plain, replayed = (train_step_of(set_up(encoder(), "ner", precision="bf16"), accelerator) for _ in range(2))
    plain(0, ALL)
    update = replayed.optimizer.update
    replayed.optimizer.update = lambda: vars(replayed.optimizer).update(update=make_fx(lambda: update())())
    replayed(0, ALL)
    for step in range(1, 6):
        assert replayed(step, ALL).item() == plain(step, ALL).item()
    assert torch.equal(replayed.optimizer.master, plain.optimizer.master)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("kind", "crf"), [("ner", True), ("pairs", False)])
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("family", tiny.PACKED)
def test_graphs_give_the_losses_of_plain_calls_and_never_wait(encoder, accelerator, family, kind, crf, passes):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU takes the portable path")
    losses = []
    for replays in (False, True):
        train_step = train_step_of(
            set_up(encoder(family), kind, crf=crf, device="cuda", precision="bf16"), accelerator, passes
        )
        assert "cuda_graphs" in train_step.network.hardware.fast_paths
        if not replays:
            train_step.network.hardware.fast_paths.turn_off("cuda_graphs", "this test compares them")
        found = [train_step(step, ALL) for step in range(3)]
        torch.cuda.set_sync_debug_mode("error")
        try:
            found += [train_step(step, ALL) for step in range(3, 6)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        losses.append(torch.stack(found).tolist())
        assert train_step.optimizer.steps.unique().tolist() == [6]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("first_step", [0, 1, 3, 4, 11])
def test_the_order_is_a_function_of_seed_and_step(first_step):
    schedule = Schedule(items=10, epochs=3, batch_size=3, learning_rate=1, warmup=0.1, seed=5, dev_every=1, patience=0)
    whole = [batch.tolist() for batch in schedule.batches(0)]
    epochs = [[item for batch in whole[start : start + 4] for item in batch] for start in (0, 4, 8)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(10))] * 3
    assert epochs[0] != epochs[1]
    assert [batch.tolist() for batch in schedule.batches(first_step)] == whole[first_step:]


def test_the_batch_grows_with_the_processes_only_where_the_data_allows():
    def batch_size(items, processes, **settings):
        return make_schedule(
            Recipe(**settings), np.full(items, 20), Ner, 0.1, EncoderSize(768, 12), processes
        ).batch_size

    assert batch_size(100_000, 8) == 8 * batch_size(100_000, 1)
    assert batch_size(500, 8) == batch_size(500, 1)
    assert batch_size(100_000, 8, batch_size=10) == 10


@pytest.mark.parametrize(
    ("items", "hidden", "epochs"), [(100, 384, 58), (5424, 384, 6), (5424, 768, 4), (13084, 384, 4), (50_000, 384, 3)]
)
def test_a_narrow_encoder_gets_more_passes_over_few_spans(items, hidden, epochs):
    assert make_schedule(Recipe(), np.full(items, 20), Ner, 0.1, EncoderSize(hidden, 6), 1).epochs == epochs


@pytest.mark.parametrize(
    ("settings", "steps"), [({"max_steps": 250}, 250), ({"max_steps": 250, "epochs": 2}, 250), ({"max_steps": 5}, 5)]
)
def test_max_steps_sets_the_length_of_the_schedule(settings, steps):
    schedule = make_schedule(Recipe(**settings), np.full(100, 20), Ner, 0.1, EncoderSize(768, 12), 1)
    assert len(list(schedule.batches(0))) == schedule.steps == steps
    assert 0 < schedule.lr_factor(steps - 1) <= 1 / (0.8 * steps)
