"""Training a network, as each process does it."""

import math
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from finetune.console import say
from finetune.data.types import Example
from finetune.errors import UserError, first_line
from finetune.fast.checks import check_network, tiny_pack
from finetune.fast.paths import EXACT
from finetune.models.base import Model
from finetune.models.device import Hardware
from finetune.models.job import Job, Outcome
from finetune.models.network import TorchBackend
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.heads import fold
from finetune.models.neural.training import loop
from finetune.models.neural.training.accelerator import accelerated, agree, check_trackers, share_failures
from finetune.models.neural.training.plan import Plan, make_plan
from finetune.models.neural.training.watch import watch
from finetune.models.windowed import WindowedModel
from finetune.scoring.scorers import score
from finetune.tasks.base import Task
from finetune.tokenization.alignment import Sizes
from finetune.tokenization.packing import Lessons
from finetune.training.checkpoint import STATE_FILE, Checkpoint, scratch_in
from finetune.training.optimization import Optimiser, optimiser_probe
from finetune.training.setup import Pretrained, Small, Trainee
from finetune.training.step import Stepper

BUSY_TOKENS = 256  # With fewer in its share of an update, a process mostly waits for the gradients' sum.


@torch.enable_grad()
def fit(job: Job) -> Outcome:
    """Train, and save the model if this process has a folder."""
    check_trackers(job.recipe.trackers)
    with accelerated(job.recipe, job.folders and job.folders.logs) as (accelerator, hardware), ExitStack() as unsaved:
        trainee = prepared(job, hardware)
        network, task, sizes, lessons = trainee.network, trainee.task, trainee.sizes, trainee.lessons
        model = WindowedModel(task, trainee.subwords, task.sizes_after(lessons, sizes), TorchBackend(network))
        plan = plan_of(job, trainee, accelerator.num_processes)
        chosen = {name: getattr(plan, name) for name in ("epochs", "batch_size", "learning_rate", "patience")}
        chosen |= {"max_length": sizes.window, "crf": network.crf is not None, "precision": hardware.precision}
        chosen |= {} if trainee.recipe.dropout is None else {"dropout": trainee.recipe.dropout}
        say(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        accelerator.init_trackers("finetune", chosen)
        with trainee.training():
            history = _train(job, accelerator, trainee, model, plan, unsaved)
        task = fold(trainee.head, network.crf, model.job)
        if job.folders:
            _save(job, trainee, task, model.sizes, job.folders.model)
        unsaved.pop_all()
    return Outcome(chosen, history, None if job.folders else trainee.for_prediction(task, model.sizes))


def prepared(job: Job, hardware: Hardware) -> Trainee:
    """The network on its device, with its saving, its precision and its fast paths tried."""
    trainee = Pretrained(job, hardware) if job.encoder else Small(job, hardware)
    network, task = trainee.network, trainee.task
    if job.recipe.class_weights:
        network.class_weights = torch.tensor(task.class_weights(trainee.lessons.targets), dtype=torch.float32)
    if job.folders and not (job.folders.checkpoint / STATE_FILE).exists():
        with scratch_in(job.folders.checkpoint) as scratch:
            _save(job, trainee, task, trainee.sizes, scratch)
    check_network(network.to(hardware.device), tiny_pack(task, trainee.subwords, trainee.sizes))
    hardware.fast_paths.check("fused_adamw", lambda: [optimiser_probe(hardware.device, hardware.fast_paths)], [EXACT])
    agree(hardware)
    return trainee


def _save(job: Job, trainee: Trainee, task: Task[Any], sizes: Sizes, folder: Path) -> None:
    facts = job.facts(task, sizes, crf=trainee.network.crf is not None)
    try:
        trainee.save(folder, facts)
    except Exception as error:  # each file format raises its own
        raise UserError(
            f"The model cannot be saved ({first_line(error)}). Mend that, and give the same command again."
        ) from error


def stepper_of(trainee: Trainee, plan: Plan, accelerator: Any) -> Stepper:
    recipe, hardware = trainee.recipe, trainee.network.hardware
    network = trainee.network.to(hardware.device)
    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
    groups = trainee.treatments(plan.learning_rate)
    optimiser = Optimiser(groups, recipe.max_grad_norm, scaler, "fused_adamw" in hardware.fast_paths)
    return Stepper(network, optimiser, trainee.lessons, plan, accelerator, recipe)


def plan_of(job: Job, trainee: Trainee, processes: int) -> Plan:
    lessons = trainee.lessons
    dev_share = sum(len(example.text) for example in job.dev) / max(1, sum(len(e.text) for e in job.train.examples))
    plan = make_plan(trainee.recipe, lessons.tokens, type(trainee.task), dev_share, trainee.size, processes)
    if len(set(gather_object([(plan, int(lessons.windows.ids.values.sum()), len(job.dev))]))) > 1:
        raise UserError("The processes have different data or settings. Give every machine the same files and command.")
    return plan


def _say_how(network: BaseNetwork[Any], lessons: Lessons, plan: Plan, processes: int) -> None:
    batches, device = "packed" if network.is_packed else "padded", network.hardware.device.type
    where = f"{processes} {device} processes" if processes > 1 else f"the {device} device"
    say(f"Fast paths that passed their checks: {', '.join(network.hardware.fast_paths) or 'none'}.")
    say(f"Training for {plan.steps:,} updates on {batches} batches, on {where}.")
    if processes > 1 and lessons.tokens.mean() * min(plan.batch_size, plan.items) / processes < BUSY_TOKENS:
        say(f"An update is too small to keep {processes} processes busy, so more of them cannot help. One will do.")


def _train(
    job: Job, accelerator: Any, trainee: Trainee, model: WindowedModel, plan: Plan, unsaved: ExitStack
) -> dict[str, Any]:
    """After the last update, it leaves a checkpoint on `unsaved`, to be written if the model is not."""
    stepper, started = stepper_of(trainee, plan, accelerator), time.perf_counter()
    network, optimiser, hardware = stepper.network, stepper.optimiser, stepper.network.hardware
    checkpoint = Checkpoint(job.folders and job.folders.checkpoint, network, optimiser)
    progress = checkpoint.restore(accelerator)
    _say_how(network, trainee.lessons, plan, accelerator.num_processes)
    if progress.step:
        say(f"Resuming from update {progress.step:,}.")
    updates = loop.train(stepper, partial(_dev_score, model, job.dev, accelerator) if job.dev else None, progress)
    watch(updates, progress, plan.steps, accelerator, partial(checkpoint.save, progress), job.recipe.checkpoint_seconds)
    unsaved.callback(checkpoint.save, progress)
    if job.dev:
        network.eval()
        model.tune(job.dev)
    optimiser.release()
    share_failures(hardware.fast_paths)

    if progress.step < plan.steps:
        say(f"Stopped early, after {plan.patience} dev scores with no gain.")
    best = progress.best.step if progress.best else progress.step
    if best < progress.step:
        say(f"Kept the weights of update {best:,}, which scored best on dev.")
    if skipped := sum(not math.isfinite(loss) for loss in progress.losses):
        say(f"Updates that were skipped, since their loss or gradient was not finite: {skipped:,}.")
    return {
        **hardware.summary(),
        "processes": accelerator.num_processes,
        "packed": network.is_packed,
        "seconds": round(time.perf_counter() - started, 1),
        "updates": progress.step,
        "skipped_updates": skipped,
        "best_update": best,
        "dev_scores": [dev._asdict() for dev in progress.dev_scores],
        "losses": [float(f"{loss:.6g}") if math.isfinite(loss) else None for loss in progress.losses],
    }


def _dev_score(model: Model, dev: list[Example], accelerator: Any) -> float:
    """Each process predicts a share. Gathered by their numbers, no example is lost or counted twice."""
    numbers = range(accelerator.process_index, len(dev), accelerator.num_processes)
    found = dict(gather_object(list(zip(numbers, model.stream(dev[number] for number in numbers), strict=True))))
    return score(model.task, dev, [found[number] for number in range(len(dev))]).headline[1]
