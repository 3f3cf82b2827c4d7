"""An encoder model's folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from finetune.errors import UserError
from finetune.fast.checks import check_network, tiny_pack
from finetune.models.device import Hardware
from finetune.models.encoder import Network
from finetune.models.metadata import Facts, write_facts
from finetune.models.network import TorchBackend
from finetune.models.neural.fast.onednn import check_prepacking
from finetune.models.neural.heads import load_crf
from finetune.models.neural.small.storage import load_small_model
from finetune.models.pretrained import (
    load_tokenizer,
    load_transformer,
    longest_input,
    mark_word_starts,
    quietly,
    subwords_of,
)
from finetune.models.windowed import WindowedModel
from finetune.registry import CRF_FILE, ENCODER
from finetune.running import Running
from finetune.tasks.base import Task
from finetune.tokenization.alignment import Sizes

FOREIGN_SIZES = Sizes(window=512, passage=64)  # most published taggers were trained on sentences


def load(folder: Path, facts: Facts, running: Running) -> WindowedModel:
    hardware = Hardware.choose(running, facts.precision)
    if facts.kind != ENCODER:
        return load_small_model(folder, facts, hardware)
    transformer, missing = load_transformer(folder, facts.task.by_token)
    if missing:
        raise UserError(f"The weights in {folder} lack {min(missing)}, so its answers would be random. Train it first.")
    network = Network(transformer, facts.task, facts.crf, hardware)
    if network.crf:
        load_crf(network.crf, folder, facts.task.outputs, facts.task.outputs)
    sizes = facts.sizes or FOREIGN_SIZES._replace(window=min(FOREIGN_SIZES.window, longest_input(transformer)))
    return for_prediction(network, facts.task, load_tokenizer(folder, transformer), sizes)


def for_prediction(network: Network, task: Task[Any], tokenizer: Any, sizes: Sizes) -> WindowedModel:
    hardware, subwords = network.hardware, subwords_of(tokenizer)
    with hardware.in_use(), torch.no_grad():
        network.requires_grad_(False).eval().to(hardware.device)
        check_network(network, tiny_pack(task, subwords, sizes))
        for parameter in network.bf16_parameters():
            parameter.data = parameter.data.bfloat16()
        # Autocast would hand a prepacked weight an input of another type.
        if network.is_packed and (hardware.precision == "fp32" or "bf16_weights" in hardware.fast_paths):
            check_prepacking(network.transformer.base_model, hardware.fast_paths)
    return WindowedModel(task, subwords, sizes, TorchBackend(network, replays=True))


def save_encoder_model(folder: Path, network: Network, tokenizer: Any, facts: Facts) -> None:
    """Plain transformers loads the result."""
    folder.mkdir(exist_ok=True)
    write_facts(folder, facts)  # first, so that half a model never passes for someone else's
    tokenizer.model_max_length = longest_input(network.transformer)
    if facts.task.by_token:
        mark_word_starts(tokenizer)
    try:
        with quietly():
            network.transformer.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        if network.crf:
            save_file(network.crf.state_dict(), folder / CRF_FILE)
    except SafetensorError as error:
        raise OSError(str(error)) from error
