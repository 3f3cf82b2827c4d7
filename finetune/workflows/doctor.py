"""What this machine will use, with each part tried on a small random encoder and made-up text."""

import dataclasses
import itertools
import platform
import random
import tempfile
import timeit
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from finetune.config import DeviceConfig, FastPath, InferenceConfig, Recipe
from finetune.console import grid
from finetune.data.load import read_corpus
from finetune.errors import UserError
from finetune.fast.cuda_graphs import COMPILED_FROM
from finetune.fast.fast_paths import DEVICE_TYPES, FAST_PATHS, seeded
from finetune.models.device import Hardware, device_fault, gpus
from finetune.models.loading import load_model
from finetune.models.network import TorchBackend
from finetune.models.pipeline import WindowedPipeline
from finetune.models.train_records import TrainInputs
from finetune.training.distributed import accelerated
from finetune.training.setup import EncoderSetup
from finetune.training.trainer import prepare, schedule_of, train_step_of
from finetune.workflows.runs import LIBRARIES
from finetune.workflows.train import train

_TAGS = {"anna": "B-PER", "boris": "B-PER", "oslo": "B-LOC", "lima": "B-LOC"}
_WORDS = (*_TAGS, "the", "train", "was", "late", "again", "today", "thank", "you", "yes", ".")
Timed = tuple[float, Hardware]


def diagnose(settings: DeviceConfig) -> Iterator[str]:
    """The lines of the report, as they become known. It raises where training would not work."""
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    yield from _devices()
    wanted = Hardware.choose(settings)
    with tempfile.TemporaryDirectory() as scratch:
        given: dict[str, Any] = {"task": "ner", "epochs": 4, "batch_size": 16, "learning_rate": 1e-3, **vars(settings)}
        recipe = Recipe(model=_save_encoder(Path(scratch, "encoder")), out=str(Path(scratch, "run")), **given)
        training = _update_seconds(recipe)
        note = "" if training[1].precision == wanted.precision else f", since {wanted.precision} failed its check"
        yield f"Training uses {wanted.device} in {training[1].precision}{note}."
        f1 = train(dataclasses.replace(recipe, train=_rows(160), dev=_rows(16), test=_rows(32))).scores["test"].headline
        if f1[1] < 0.9:
            raise UserError(f"A tiny tagger learned an easy task to an F1 of only {100 * f1[1]:.0f}.")
        yield f"A tiny tagger was trained, saved and loaded, and predicts with an F1 of {100 * f1[1]:.0f}."
        prediction = _prediction_seconds(recipe)
        rows = [(name, *_verdict(name, recipe, training, prediction)) for name in FAST_PATHS]
    yield from ["", *(line.rstrip() for line in grid(("Fast path", "Gain", "Verdict"), rows, names=3)), ""]
    yield "A gain is the time without that path over the time with it, on a small encoder. Training works here."


def _devices() -> Iterator[str]:
    yield f"cpu: {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    for gpu in gpus():
        fault = device_fault(gpu)
        yield f"{gpu}: does not work ({fault})" if fault else f"{gpu}: {_description(gpu)}"


def _description(gpu: torch.device) -> str:
    if gpu.type != "cuda":
        return "works"
    card = torch.cuda.get_device_properties(gpu)
    build = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return f"{card.name}, {card.total_memory / 2**30:.0f} GB, capability {card.major}.{card.minor}, {build}"


def _verdict(name: FastPath, recipe: Recipe, training: Timed, prediction: Timed) -> tuple[str, str]:
    without = dataclasses.replace(recipe, disable_fast_path=(*recipe.disable_fast_path, name))
    for (seconds, hardware), measure in [(training, _update_seconds), (prediction, _prediction_seconds)]:
        if name in hardware.fast_paths.failures:
            return "", f"off, since {hardware.fast_paths.failures[name]}"
        if name in hardware.fast_paths:
            return f"{measure(without)[0] / seconds:.2f}x", "passed"
    if name in recipe.disable_fast_path or not recipe.fast_paths:
        return "", "off, as you asked"
    if name == "compile" and hardware.fast_paths.awaits(name):
        return "", f"checked at the start of a run of {COMPILED_FROM:,} updates or more"
    if DEVICE_TYPES.get(name, hardware.device.type) != hardware.device.type:
        return "", f"only for {DEVICE_TYPES[name]}"
    return "", "not used with this processor, precision and these other paths"


def _update_seconds(recipe: Recipe) -> Timed:
    inputs = TrainInputs(recipe, Path(recipe.model), read_corpus(_rows(16), recipe), [], None)
    with accelerated(recipe) as (accelerator, hardware):
        setup = prepare(inputs, EncoderSetup(inputs, hardware))
        with setup.training():
            train_step = train_step_of(setup, schedule_of(inputs, setup, 1), accelerator)
            return _seconds(lambda: train_step(0, np.arange(16)).item()), hardware


def _prediction_seconds(recipe: Recipe) -> Timed:
    model = load_model(
        Path(recipe.out or ""), InferenceConfig(**{key: vars(recipe)[key] for key in vars(DeviceConfig())})
    )
    assert isinstance(model, WindowedPipeline) and isinstance(model.backend, TorchBackend)
    rows = _rows(100 if model.backend.hardware.device.type == "cpu" else 2000)
    return _seconds(lambda: model.predict(rows)), model.backend.hardware


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=6))  # the first two may warm up and record


def _rows(count: int) -> list[dict[str, list[str]]]:
    draw = random.Random(count)
    texts = (draw.choices(_WORDS, k=draw.randint(4, 36)) for _ in range(count))
    return [{"tokens": words, "tags": [_TAGS.get(word, "O") for word in words]} for words in texts]


def _save_encoder(folder: Path) -> str:
    pieces = itertools.chain(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], _WORDS)
    tokenizer = transformers.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), hidden_size=256, num_hidden_layers=2, num_attention_heads=4, intermediate_size=1024
    )
    with seeded(torch.device("cpu")):
        transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
