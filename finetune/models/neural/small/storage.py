"""A small network's folder."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from finetune.baselines.vocabulary import FEATURES, START, Vocabulary
from finetune.errors import UserError
from finetune.fast.checks import check_network, tiny_pack
from finetune.models.device import Hardware
from finetune.models.metadata import Facts, write_facts
from finetune.models.network import TorchBackend
from finetune.models.neural.small.network import Design, SmallNetwork
from finetune.models.windowed import WindowedModel
from finetune.registry import TOKENIZER_FILE, WEIGHTS_FILE
from finetune.tasks.base import Task
from finetune.tokenization.alignment import Sizes

CONFIG_FILE = "config.json"


def load_small_model(folder: Path, facts: Facts, hardware: Hardware) -> WindowedModel:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        design = Design(*(config[name] for name in Design._fields))
        if unknown := set(design.features) - set(FEATURES):
            raise ValueError(f"no feature is named {min(unknown)}")
        vocabulary = Vocabulary.read(design.features, folder / TOKENIZER_FILE)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to draw
            network = SmallNetwork(facts.kind, design, len(vocabulary.ids), facts.task, facts.crf, hardware)
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
        assert facts.sizes
    except Exception as error:  # each file format raises its own
        raise UserError(
            f"{CONFIG_FILE}, {WEIGHTS_FILE} or {TOKENIZER_FILE} in {folder} is missing, damaged or of another model "
            f"({' '.join(str(error).split())}). Copy them again."
        ) from error
    return small_for_prediction(network, facts.task, vocabulary, facts.sizes)


def small_for_prediction(network: SmallNetwork, task: Task[Any], vocabulary: Vocabulary, sizes: Sizes) -> WindowedModel:
    network.requires_grad_(False).eval().to(network.hardware.device)
    with network.hardware.in_use(), torch.no_grad():
        check_network(network, tiny_pack(task, vocabulary, sizes))
    return WindowedModel(task, vocabulary, sizes, TorchBackend(network))


def save_small_model(folder: Path, network: SmallNetwork, vocabulary: Vocabulary, facts: Facts) -> None:
    folder.mkdir(exist_ok=True)
    write_facts(folder, facts)
    config = {"id2label": dict(enumerate(facts.task.outputs)), **network.design._asdict()}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    # Equally rare entries are numbered in the order in which they were met, which would spell the training text out.
    entries = sorted(vocabulary.ids, key=lambda entry: (min(vocabulary.ids[entry], START + 1), entry))
    embeddings = network.embeddings.detach()[[vocabulary.ids[entry] for entry in entries]]
    (folder / WEIGHTS_FILE).write_bytes(save(network.state_dict() | {"embeddings": embeddings}))
    Vocabulary(vocabulary.features, {entry: row for row, entry in enumerate(entries)}).write(folder / TOKENIZER_FILE)
