"""Fine-tuning an encoder, as each process does it."""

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
from finetune.models.facts import Facts
from finetune.models.job import Job, Outcome
from finetune.models.model import Model
from finetune.models.neural.backend import TorchBackend
from finetune.models.neural.hardware import accelerated, check_trackers
from finetune.models.neural.heads import fold
from finetune.models.neural.network import Network
from finetune.models.neural.pretrained import load_tokenizer, subwords_of
from finetune.models.neural.storage import for_prediction, save_encoder_model
from finetune.models.neural.training import checkpoints, loop
from finetune.models.neural.training.optimiser import Optimiser
from finetune.models.neural.training.plan import EncoderSize, Plan, make_plan
from finetune.models.neural.training.start import starting_point
from finetune.models.neural.training.step import Stepper
from finetune.models.neural.training.trainable import frozen_in_bf16, only_seen_rows, treatments
from finetune.models.neural.training.watch import watch
from finetune.models.windowed import WindowedModel
from finetune.recipe import Precision
from finetune.scoring.scorers import score

BUSY_TOKENS = 256  # With fewer in its share of an update, a process mostly waits for the gradients' sum.


@torch.enable_grad()
@torch.random.fork_rng(devices=[])  # the caller's own random numbers are not ours to seed
def fit(job: Job) -> Outcome:
    """Train, and save the model if this process has a folder."""
    recipe = job.recipe
    assert job.encoder
    check_trackers(recipe.trackers)
    with accelerated(recipe.precision, recipe.trackers, job.folders and job.folders.logs) as (accelerator, hardware):
        network, task, sizes = starting_point(job.encoder, job.train, recipe, hardware)
        tokenizer = load_tokenizer(job.encoder, network.transformer)
        subwords = subwords_of(tokenizer)
        lessons = task.lessons(job.train.examples, task.windows(job.train.examples, subwords, sizes), recipe)
        if recipe.class_weights:
            network.class_weights = torch.tensor(task.class_weights(lessons), dtype=torch.float32)
        _warn_of_unknown_text(lessons, subwords.unknown)
        model = WindowedModel(task, subwords, task.sizes_after(lessons, sizes), TorchBackend(network))
        plan = _plan(job, network, lessons, task.usual_epochs, accelerator.num_processes)
        chosen = {name: getattr(plan, name) for name in ("epochs", "batch_size", "learning_rate", "patience")}
        chosen |= {"max_length": sizes.window, "crf": network.crf is not None, "precision": hardware.precision}
        say(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        _say_how(network, lessons, plan, accelerator.num_processes)
        accelerator.init_trackers("finetune", chosen)
        with only_seen_rows(network, lessons.windows.ids.values), frozen_in_bf16(network):
            history = _train(job, accelerator, network, model, lessons, plan)

    task, (factor, offset) = model.job.folded(), model.job.affine
    fold(network.transformer, network.crf, factor, offset - task.affine[1])
    if not job.folders:
        return Outcome(chosen, history, for_prediction(network, task, tokenizer, model.sizes))
    precision: Precision = "fp32" if recipe.precision == "fp32" else "auto"
    columns = job.train.columns if recipe.names_a_column else None
    facts = Facts(task, model.sizes, network.crf is not None, precision, columns)
    save_encoder_model(job.folders.model, network, tokenizer, facts)
    return Outcome(chosen, history, None)


def _plan(job: Job, network: Network, lessons: Lessons, usual_epochs: int, processes: int) -> Plan:
    config = network.transformer.config
    dev_share = sum(len(example.text) for example in job.dev) / max(1, sum(len(e.text) for e in job.train.examples))
    plan = make_plan(
        job.recipe,
        lessons.tokens,
        usual_epochs,
        dev_share,
        EncoderSize(config.hidden_size, config.num_hidden_layers),
        processes,
    )
    if len(set(gather_object([(plan, int(lessons.windows.ids.values.sum()), len(job.dev))]))) > 1:
        raise UserError("The processes have different data or settings. Give every machine the same files and command.")
    return plan


def _warn_of_unknown_text(lessons: Lessons, unknown: int) -> None:
    ids = lessons.windows.ids
    share = (ids.values == unknown).sum() / max(1, len(ids.values) - 2 * len(ids.lengths))
    if share > 0.1:
        say(
            f"The encoder's tokenizer does not know {share:.0%} of this text, so it will learn little. "
            "Give a --model for the text's language, or FacebookAI/xlm-roberta-base."
        )


def _say_how(network: Network, lessons: Lessons, plan: Plan, processes: int) -> None:
    batches, device = "packed" if network.is_packed else "padded", network.hardware.device.type
    where = f"{processes} {device} processes" if processes > 1 else f"the {device} device"
    say(f"Training for {plan.steps:,} updates on {batches} batches, on {where}.")
    if processes > 1 and lessons.tokens.mean() * min(plan.batch_size, plan.items) / processes < BUSY_TOKENS:
        say(f"An update is too small to keep {processes} processes busy, so more of them cannot help. One will do.")


def _train(
    job: Job, accelerator: Any, network: Network, model: WindowedModel, lessons: Lessons, plan: Plan
) -> dict[str, Any]:
    started, recipe, folder = time.perf_counter(), job.recipe, job.folders and job.folders.checkpoint
    groups = treatments(network.to(accelerator.device), plan.learning_rate, recipe.weight_decay, recipe.lowest_rate)
    optimiser = Optimiser(groups, recipe.max_grad_norm, accelerator.scaler or torch.amp.GradScaler(enabled=False))
    progress = checkpoints.restore(folder, optimiser, accelerator)
    if progress.step:
        say(f"Resuming from update {progress.step:,}.")
    stepper = Stepper(network, optimiser, lessons, plan, accelerator, recipe)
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
