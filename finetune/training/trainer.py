"""Training a network, as each process does it."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from finetune.console import log
from finetune.data.store import total_characters
from finetune.errors import UserError, first_line
from finetune.fast.checks import check_network, tiny_batch
from finetune.fast.fast_paths import EXACT
from finetune.models.device import Hardware
from finetune.models.network import Network, TorchBackend
from finetune.models.pipeline import WindowedPipeline
from finetune.models.pretrained import fold_calibration
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.tasks.base import Task
from finetune.tasks.ner import Ner
from finetune.tokenization.alignment import WindowConfig
from finetune.training.augmentation import AugmentedDataset
from finetune.training.callbacks import run_with_callbacks
from finetune.training.checkpoint import STATE_FILE, Checkpoint, DevScore, scratch_in
from finetune.training.dev_scorer import DevScorer
from finetune.training.distributed import accelerated, agree, share_failures
from finetune.training.loop import train
from finetune.training.optimization import Optimizer, optimizer_probe
from finetune.training.pruning import PrunableInputs
from finetune.training.schedule import Schedule, make_schedule
from finetune.training.setup import EncoderSetup, TrainSetup
from finetune.training.step import TrainDataset, TrainStep
from finetune.training.trackers import Track, TrackedInputs

BUSY_TOKENS = 256  # With fewer in its share of an update, a process mostly waits for the gradients' sum.


@torch.enable_grad()
def fit(inputs: TrainInputs, make_setup: Callable[[TrainInputs, Hardware], TrainSetup] = EncoderSetup) -> TrainResult:
    """Train, and save the model if this process has a folder."""
    with accelerated(inputs.recipe) as (accelerator, hardware), ExitStack() as unsaved:
        setup = prepare(inputs, make_setup(inputs, hardware))
        network, task, window_config, dataset = setup.network, setup.task, setup.window_config, setup.dataset
        cut, least = task.inference_windows(dataset.lengths.values, window_config), setup.min_windows
        cut = cut._replace(window=max(cut.window, least.window), passage=max(cut.passage, least.passage))
        model = WindowedPipeline(task, setup.subwords, cut, TorchBackend(network))
        schedule = schedule_of(inputs, setup, accelerator.num_processes)
        chosen = {name: getattr(schedule, name) for name in ("epochs", "batch_size", "learning_rate", "patience")}
        chosen |= {"max_length": window_config.window, "crf": network.crf is not None, "precision": hardware.precision}
        chosen |= {} if setup.recipe.dropout is None else {"dropout": setup.recipe.dropout}
        chosen |= {"context": True} if window_config.context else {}
        chosen |= {"nested": True} if isinstance(task, Ner) and task.inner_layers else {}
        chosen |= {"augment": True} if isinstance(dataset, AugmentedDataset) else {}
        log(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        _track_of(inputs)(chosen, None)
        with setup.training():
            history = _train(inputs, accelerator, setup, model, schedule, unsaved)
        task = fold_calibration(setup.last_layer, network.crf, model.task_spec.calibrated_as(inputs.calibrated))
        if inputs.folders:
            _save(inputs, setup, task, model.window_config, inputs.folders.model)
            setup.save_adapter(inputs.folders.adapter)
        unsaved.pop_all()
    return TrainResult(chosen, history, None if inputs.folders else setup.for_inference(task, model.window_config))


def _track_of(inputs: TrainInputs) -> Track:
    """Only the main process has folders, and only it tracks."""
    return inputs.track if isinstance(inputs, TrackedInputs) and inputs.folders else lambda values, step: None


def prepare(inputs: TrainInputs, setup: TrainSetup) -> TrainSetup:
    """The network on its device, with its saving, its precision and its fast paths tried."""
    network, task, hardware = setup.network, setup.task, setup.network.hardware
    network.heads[0].class_weights = setup.class_weights
    if inputs.folders and not (inputs.folders.checkpoint / STATE_FILE).exists():
        with scratch_in(inputs.folders.checkpoint) as scratch:
            _save(inputs, setup, task, setup.window_config, scratch)
    check_network(network.to(hardware.device), tiny_batch(setup.subwords, setup.window_config, task))
    fast_paths = hardware.fast_paths
    fast_paths.check("fused_adamw", lambda: [optimizer_probe(hardware.device, "fused_adamw" in fast_paths)], [EXACT])
    agree(hardware)
    return setup


def _save(inputs: TrainInputs, setup: TrainSetup, task: Task[Any], window_config: WindowConfig, folder: Path) -> None:
    metadata = inputs.metadata(task, window_config, crf=setup.network.crf is not None)
    try:
        setup.save(folder, metadata)
    except Exception as error:  # each file format raises its own
        raise UserError(
            f"The model cannot be saved ({first_line(error)}). Mend that, and give the same command again."
        ) from error


def train_step_of(setup: TrainSetup, schedule: Schedule, accelerator: Any) -> TrainStep:
    recipe, hardware = setup.recipe, setup.network.hardware
    network = setup.network.to(hardware.device)
    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
    groups = setup.param_groups(schedule.learning_rate)
    optimizer = Optimizer(groups, recipe.max_grad_norm, scaler, "fused_adamw" in hardware.fast_paths)
    return TrainStep(network, optimizer, setup.dataset, schedule, accelerator, recipe, setup.pass_tokens)


def schedule_of(inputs: TrainInputs, setup: TrainSetup, processes: int) -> Schedule:
    dataset = setup.dataset
    dev_share = total_characters(inputs.dev) / max(1, total_characters(inputs.train.examples))
    tokens = dataset.lengths.sums
    # Context changes what an update's sentences see, and not how many they are.
    per_item = max(1.0, len(inputs.train.examples) / len(tokens)) if setup.window_config.context else 1.0
    schedule = make_schedule(
        setup.recipe, tokens, type(setup.task), dev_share, setup.encoder_size, processes, per_item, setup.lr_scale
    )
    if per_item > 1 or isinstance(dataset, AugmentedDataset):
        schedule = schedule.with_late_dev()
    if len(set(gather_object([(schedule, int(dataset.token_ids.sum()), len(inputs.dev))]))) > 1:
        raise UserError("The processes have different data or settings. Give every machine the same files and command.")
    return schedule


def _log_start(network: Network, dataset: TrainDataset, schedule: Schedule, processes: int) -> None:
    batches, device = "packed" if network.is_packed else "padded", network.hardware.device.type
    where = f"{processes} {device} processes" if processes > 1 else f"the {device} device"
    log(f"Fast paths that passed their checks: {', '.join(network.hardware.fast_paths) or 'none'}.")
    log(f"Training for {schedule.steps:,} updates on {batches} batches, on {where}.")
    if processes > 1 and dataset.lengths.sums.sum() / schedule.steps_per_epoch / processes < BUSY_TOKENS:
        log(f"An update is too small to keep {processes} processes busy, so more of them cannot help. One will do.")


def _train(
    inputs: TrainInputs,
    accelerator: Any,
    setup: TrainSetup,
    model: WindowedPipeline,
    schedule: Schedule,
    unsaved: ExitStack,
) -> dict[str, Any]:
    """After the last update, it leaves a checkpoint on `unsaved`, to be written if the model is not."""
    train_step, started = train_step_of(setup, schedule, accelerator), time.perf_counter()
    network, optimizer, hardware = train_step.network, train_step.optimizer, train_step.network.hardware
    checkpoint = Checkpoint(inputs.folders and inputs.folders.checkpoint, network, optimizer)
    state = checkpoint.restore(accelerator)
    _log_start(network, setup.dataset, schedule, accelerator.num_processes)
    if state.step:
        log(f"Resuming from update {state.step:,}.")
    dev = DevScorer(model, inputs.dev, accelerator, inputs.recipe)

    def score_dev(step: int) -> DevScore:
        network.eval()
        found = dev.score(step)
        network.train()
        return found

    updates = train(train_step, score_dev if inputs.dev else None, state)
    if isinstance(inputs, PrunableInputs) and inputs.dev:
        updates = inputs.watched(updates, schedule.steps, lambda: score_dev(state.step).score)
    save = partial(checkpoint.save, state)
    seconds = inputs.recipe.checkpoint_seconds
    run_with_callbacks(updates, state, schedule.steps, accelerator, save, seconds, _track_of(inputs))
    unsaved.callback(save)
    network.eval()
    dev.calibrate(state.best)
    optimizer.release()
    share_failures(hardware.fast_paths)

    if state.step < schedule.steps:
        log(f"Stopped early, after {schedule.patience} dev scores with no gain.")
    best = state.best.step if state.best else state.step
    if best < state.step:
        log(f"Kept the weights of update {best:,}, which scored best on dev.")
    if skipped := sum(not math.isfinite(loss) for loss in state.losses):
        log(f"Updates that were skipped, since their loss or gradient was not finite: {skipped:,}.")
    return {
        **hardware.summary(),
        "processes": accelerator.num_processes,
        "packed": network.is_packed,
        "seconds": round(time.perf_counter() - started, 1),
        "updates": state.step,
        "planned_updates": schedule.steps,
        "skipped_updates": skipped,
        "best_update": best,
        "dev_scores": [dev._asdict() for dev in state.dev_scores],
        "losses": [float(f"{loss:.6g}") if math.isfinite(loss) else None for loss in state.losses],
    }
