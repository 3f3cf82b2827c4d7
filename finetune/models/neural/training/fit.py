"""Training a network, as each process does it."""

import math
import time
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object

from finetune.data.records import Example
from finetune.encoding.packs import Lessons
from finetune.errors import UserError
from finetune.messages import say
from finetune.models.job import Job, Outcome
from finetune.models.model import Model
from finetune.models.neural.backend import TorchBackend
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.heads import fold
from finetune.models.neural.training import checkpoints, loop
from finetune.models.neural.training.accelerator import accelerated, check_trackers
from finetune.models.neural.training.optimiser import Optimiser
from finetune.models.neural.training.plan import Plan, make_plan
from finetune.models.neural.training.step import Stepper
from finetune.models.neural.training.trainees import Pretrained, Small, Trainee
from finetune.models.neural.training.watch import watch
from finetune.models.windowed import WindowedModel
from finetune.scoring.scorers import score

BUSY_TOKENS = 256  # With fewer in its share of an update, a process mostly waits for the gradients' sum.


@torch.enable_grad()
@torch.random.fork_rng(devices=[])  # the caller's own random numbers are not ours to seed
def fit(job: Job) -> Outcome:
    """Train, and save the model if this process has a folder."""
    recipe = job.recipe
    check_trackers(recipe.trackers)
    with accelerated(recipe.precision, recipe.trackers, job.folders and job.folders.logs) as (accelerator, hardware):
        trainee = Pretrained(job, hardware) if job.encoder else Small(job, hardware)
        network, task, sizes, lessons = trainee.network, trainee.task, trainee.sizes, trainee.lessons
        if recipe.class_weights:
            network.class_weights = torch.tensor(task.class_weights(lessons.targets), dtype=torch.float32)
        model = WindowedModel(task, trainee.subwords, task.sizes_after(lessons, sizes), TorchBackend(network))
        plan = _plan(job, trainee, accelerator.num_processes)
        chosen = {name: getattr(plan, name) for name in ("epochs", "batch_size", "learning_rate", "patience")}
        chosen |= {"max_length": sizes.window, "crf": network.crf is not None, "precision": hardware.precision}
        chosen |= {} if trainee.recipe.dropout is None else {"dropout": trainee.recipe.dropout}
        say(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        _say_how(network, lessons, plan, accelerator.num_processes)
        accelerator.init_trackers("finetune", chosen)
        with trainee.training():
            history = _train(job, accelerator, trainee, model, plan)

    task = fold(trainee.head, network.crf, model.job)
    if not job.folders:
        return Outcome(chosen, history, trainee.for_prediction(task, model.sizes))
    trainee.save(job.folders.model, job.facts(task, model.sizes, crf=network.crf is not None))
    return Outcome(chosen, history, None)


def _plan(job: Job, trainee: Trainee, processes: int) -> Plan:
    lessons = trainee.lessons
    dev_share = sum(len(example.text) for example in job.dev) / max(1, sum(len(e.text) for e in job.train.examples))
    plan = make_plan(trainee.recipe, lessons.tokens, type(trainee.task), dev_share, trainee.size, processes)
    if len(set(gather_object([(plan, int(lessons.windows.ids.values.sum()), len(job.dev))]))) > 1:
        raise UserError("The processes have different data or settings. Give every machine the same files and command.")
    return plan


def _say_how(network: BaseNetwork[Any], lessons: Lessons, plan: Plan, processes: int) -> None:
    batches, device = "packed" if network.is_packed else "padded", network.hardware.device.type
    where = f"{processes} {device} processes" if processes > 1 else f"the {device} device"
    say(f"Training for {plan.steps:,} updates on {batches} batches, on {where}.")
    if processes > 1 and lessons.tokens.mean() * min(plan.batch_size, plan.items) / processes < BUSY_TOKENS:
        say(f"An update is too small to keep {processes} processes busy, so more of them cannot help. One will do.")


def _train(job: Job, accelerator: Any, trainee: Trainee, model: WindowedModel, plan: Plan) -> dict[str, Any]:
    recipe, folder = job.recipe, job.folders and job.folders.checkpoint
    network = trainee.network.to(accelerator.device)
    groups = trainee.treatments(plan.learning_rate)
    optimiser = Optimiser(groups, recipe.max_grad_norm, accelerator.scaler or torch.amp.GradScaler(enabled=False))
    started = time.perf_counter()  # only now, since a process's first optimiser imports torch's compiler
    progress = checkpoints.restore(folder, optimiser, accelerator)
    if progress.step:
        say(f"Resuming from update {progress.step:,}.")
    stepper = Stepper(network, optimiser, trainee.lessons, plan, accelerator, recipe)
    updates = loop.train(stepper, partial(_dev_score, model, job.dev, accelerator) if job.dev else None, progress)
    save = partial(checkpoints.save, folder, optimiser, progress) if folder else lambda: None
    watch(updates, progress, plan.steps, accelerator, save, recipe.checkpoint_seconds)
    if job.dev:
        network.eval()
        model.tune(job.dev)
    optimiser.release()

    if progress.step < plan.steps:
        say(f"Stopped early, after {plan.patience} dev scores with no gain.")
    best = progress.best.step if progress.best else progress.step
    if best < progress.step:
        say(f"Kept the weights of update {best:,}, which scored best on dev.")
    return {
        "device": accelerator.device.type,
        "processes": accelerator.num_processes,
        "packed": network.is_packed,
        "seconds": round(time.perf_counter() - started, 1),
        "updates": progress.step,
        "best_update": best,
        "dev_scores": [dev._asdict() for dev in progress.dev_scores],
        "losses": [float(f"{loss:.6g}") if math.isfinite(loss) else None for loss in progress.losses],
    }


def _dev_score(model: Model, dev: list[Example], accelerator: Any) -> float:
    """Each process predicts a share. Gathered by their numbers, no example is lost or counted twice."""
    numbers = range(accelerator.process_index, len(dev), accelerator.num_processes)
    found = dict(gather_object(list(zip(numbers, model.stream(dev[number] for number in numbers), strict=True))))
    return score(model.task, dev, [found[number] for number in range(len(dev))]).headline[1]
