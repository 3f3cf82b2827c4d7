"""Training a network, as each process does it."""

import itertools
import math
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from tqdm.auto import tqdm

from finetune.config import Recipe
from finetune.console import has_listener, log, log_step
from finetune.data.store import total_characters
from finetune.data.types import Example
from finetune.errors import UserError, first_line
from finetune.fast.checks import check_network, tiny_batch
from finetune.fast.fast_paths import EXACT
from finetune.metrics.selection import dev_score
from finetune.models.device import Hardware
from finetune.models.network import Network, TorchBackend
from finetune.models.pipeline import ScoredBatch, WindowedPipeline
from finetune.models.pretrained import fold_calibration
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.tasks.base import Task
from finetune.tasks.ner import Ner
from finetune.tokenization.alignment import WindowConfig
from finetune.training.augmentation import AugmentedDataset
from finetune.training.checkpoint import STATE_FILE, Checkpoint, DevScore, TrainerState, scratch_in
from finetune.training.distributed import accelerated, agree, share_failures
from finetune.training.optimization import Optimizer, Schedule, make_schedule, optimizer_probe
from finetune.training.pruning import PrunableInputs
from finetune.training.setup import EncoderSetup, TrainSetup
from finetune.training.step import TrainDataset, TrainStep
from finetune.training.trackers import Track, TrackedInputs

READ_EVERY = 20  # updates; reading a loss makes the host wait for the device
MAX_SKIPPED = 0.05  # of a hundred updates, or of a shorter run
SCALER_START = 16  # skipped updates, in which a loss scale can fall from its first value to 1
PACE_SECONDS = 10  # of updates, from which the rest is forecast
LONG_SECONDS = 120  # a shorter wait needs no word
BUSY_TOKENS = 256  # With fewer in its share of an update, a process mostly waits for the gradients' sum.


def train(train_step: TrainStep, score_dev: Callable[[int], DevScore] | None, state: TrainerState) -> Iterator[None]:
    """Go on from `state`, yielding after each update. Ends with the best weights in place."""
    schedule, optimizer = train_step.schedule, train_step.optimizer
    skipped: list[int] = []  # since this start, which may have mended their cause
    counted, allowance = state.step, SCALER_START if optimizer.scaler.is_enabled() else 0
    train_step.network.train()
    for indices in schedule.batches(state.step):
        if _has_stalled(state.dev_scores, schedule.patience, schedule.warmup_steps):
            break
        state.unread.append(train_step(state.step, indices))
        is_last = state.step == schedule.steps
        is_dev_due = is_last or (state.step % schedule.dev_every == 0 and state.step >= schedule.first_dev)
        if is_dev_due or state.step % READ_EVERY == 0:
            state.read_losses()
            _check_finite(state.losses, schedule.learning_rate, is_last)
            skipped += [step for step in range(counted, state.step) if not math.isfinite(state.losses[step])]
            counted = state.step
            if is_last or any(map(math.isfinite, state.losses[-3:])):  # an unbroken row has a clearer cause
                _check_skipped(skipped[allowance:], state.step, min(100, schedule.steps))
        if score_dev and is_dev_due and math.isfinite(state.losses[-1]):
            state.dev_scores.append(score_dev(state.step))
            if state.best == state.dev_scores[-1]:
                state.best_weights = None  # freed before its successor is made
                state.best_weights = None if is_last else optimizer.master.to("cpu", copy=True)
        yield
    if state.best_weights is not None:
        optimizer.master.copy_(state.best_weights)
        optimizer.refresh()


def _has_stalled(scores: list[DevScore], patience: int, warmup_steps: int) -> bool:
    """Scores taken while the rate was still rising are not held against the run."""
    if not patience or len(scores) <= patience:
        return False
    earlier, recent = scores[:-patience], scores[-patience:]
    return recent[0].step > warmup_steps and max(dev.score for dev in recent) <= max(dev.score for dev in earlier)


def _check_finite(losses: list[float], lr: float, is_last: bool) -> None:
    """A few skipped updates are how loss scaling finds its scale; a run of them is a run gone wrong."""
    recent = losses[-3:] if is_last else losses[-READ_EVERY:]
    if (is_last or len(recent) == READ_EVERY) and not any(map(math.isfinite, recent)):
        if any(map(math.isfinite, losses)):
            cause = f"The weights have diverged: set a learning_rate below {lr:g}, or precision fp32."
        else:
            cause = "It never was, so the weights are damaged or overflow: try precision fp32, or --no-fast-paths."
        raise UserError(f"The loss is not finite at update {len(losses)} or the {len(recent) - 1} before it. {cause}")


def _check_skipped(skipped: list[int], step: int, window: int) -> None:
    """A model that lost many of its updates is worse, and nothing else would show it."""
    recent = sum(number >= step - window for number in skipped)
    if recent > max(1, MAX_SKIPPED * window):
        raise UserError(
            f"{recent} of the last {min(step, window)} updates were skipped, since their loss or gradient was "
            "not finite. Give --precision fp32 or --no-fast-paths to go on, or a lower learning_rate."
        )


def run_with_callbacks(
    updates: Iterator[None],
    state: TrainerState,
    steps: int,
    accelerator: Any,
    save: Callable[[], None],
    seconds: float,
    track: Track,
) -> None:
    """Run the updates to their end."""
    first_step, saved_at = state.step, time.monotonic()
    shown, scored = len(state.losses), len(state.dev_scores)
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar = tqdm(
        total=steps,
        initial=first_step,
        unit="update",
        mininterval=0.2 if is_watched else 15,  # a log file needs few lines
        disable=not accelerator.is_main_process or has_listener(),
    )
    with bar, _deferred_stop(alone=accelerator.num_processes == 1) as stop:
        for _ in _with_forecast(updates, steps - first_step, bar.clear):
            bar.update()
            log_step(state.step, steps)
            if len(state.losses) > shown:
                shown, loss = len(state.losses), statistics.fmean(state.losses[-READ_EVERY:])
                latest = {"dev": f"{state.dev_scores[-1].score:.4f}"} if state.dev_scores else {}
                bar.set_postfix({"loss": f"{loss:.4f}", **latest}, refresh=False)
                track({"loss": loss}, shown)
            if len(state.dev_scores) > scored:
                scored = len(state.dev_scores)
                track({"dev_score": state.dev_scores[-1].score}, state.step)
            if stop.is_set() or time.monotonic() - saved_at >= seconds:
                save()
                saved_at = time.monotonic()
            if stop.is_set():
                bar.close()
                log(f"Stopped at update {state.step} of {steps}. The same command goes on from there.")
                raise KeyboardInterrupt


def _with_forecast(updates: Iterator[None], count: int, make_room: Callable[[], None]) -> Iterator[None]:
    """The updates, with one word on how long they will take, as soon as their pace is known."""
    yield from itertools.islice(updates, 1)  # it also pays for warming up
    started = time.monotonic()
    for done, _ in enumerate(updates, 1):
        yield
        if (elapsed := time.monotonic() - started) >= PACE_SECONDS:
            if (left := elapsed / done * (count - 1 - done)) >= LONG_SECONDS:
                make_room()
                wait = f"{left / 60:.0f} minutes" if left < 7200 else f"{left / 3600:.1f} hours"
                log(f"At this pace, the rest takes about {wait}. If you stop it, the same command goes on from there.")
            break
    yield from updates


@contextmanager
def _deferred_stop(alone: bool) -> Iterator[threading.Event]:
    """Let the update finish after a first Ctrl-C or SIGTERM, so that it can be saved. A second one acts at once.

    Several processes would have to agree on that update, so they fall back on their last timed checkpoint.
    """
    stop = threading.Event()
    can_defer = alone and threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if can_defer}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(*_: object) -> None:
        stop.set()
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield stop
    finally:
        restore()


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
    return TrainStep(network, optimizer, setup.dataset, schedule, accelerator, recipe)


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


class DevScorer:
    """It keeps the logits of the best score, so that calibrating needs no further pass over dev."""

    def __init__(self, model: WindowedPipeline, dev: Sequence[Example], accelerator: Any, recipe: Recipe) -> None:
        self._model, self._dev, self._accelerator, self._recipe = model, dev, accelerator, recipe
        # A document stays in one process, where its sentences are each other's context.
        keys = (example.document_key if model.window_config.context else None for example in dev)
        groups = itertools.groupby(enumerate(keys), key=lambda item: item[1] or item[0])
        shares = [[number for number, _ in group] for _, group in groups]
        self._numbers = list(itertools.chain(*shares[accelerator.process_index :: accelerator.num_processes]))
        self._best: tuple[DevScore, ScoredBatch] | None = None

    def score(self, step: int) -> DevScore:
        """Each process predicts a share. Gathered by their numbers, no example is lost or counted twice."""
        numbers = self._numbers
        batches = list(self._model.scored_batches([[self._dev[number] for number in numbers]] if numbers else []))
        predictions = [prediction for batch in batches for prediction in self._model.task_spec.decode(*batch)]
        found = dict(gather_object(list(zip(numbers, predictions, strict=True))))
        in_order = [found[number] for number in range(len(self._dev))]
        result = DevScore(step, dev_score(self._model.task, self._dev, in_order, self._recipe))
        if len(numbers) == len(self._dev) and (self._best is None or result.score >= self._best[0].score):
            self._best = result, batches[0]
        return result

    def calibrate(self, best: DevScore | None) -> None:
        """For the weights that scored `best`, which are in place."""
        if self._best and self._best[0] == best:
            self._model.task_spec = self._model.task_spec.calibrate(*self._best[1])
        else:  # they were scored before a resume, or by several processes
            self._model.calibrate(self._dev)
