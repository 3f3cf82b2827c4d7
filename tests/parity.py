"""Our network beside stock transformers on a padded fp32 batch, sharing nothing but the weights."""

import copy
import dataclasses
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.config import Recipe
from finetune.data.load import read_corpus
from finetune.fast.checks import check_network, tiny_batch
from finetune.models.device import Hardware
from finetune.models.pretrained import load_tokenizer, subword_tokenizer
from finetune.training.setup import build_network
from tests import toys

CPU = torch.device("cpu")


class Setup(NamedTuple):
    network: Any
    dataset: Any
    tokenizer: Any
    stock: Any
    task: Any

    def batch(self, items=None):
        """The batch for the mean loss over these items."""
        items = np.arange(len(self.dataset.loss_terms)) if items is None else items
        weights = 1 / self.dataset.loss_terms[items].sum(axis=0)
        return self.network.collate(dataclasses.replace(self.dataset.batch(items), loss_weights=weights))


def set_up(folder, kind, *, count=7, rows=None, device="cpu", precision="fp32", checked=True, **settings):
    recipe = Recipe(
        **{"task": "classification" if kind == "pairs" else kind, "dropout": 0.0, "label_smoothing": 0.0, "crf": False}
        | settings
    )
    corpus = read_corpus(rows or toys.rows(kind, count), recipe)
    hardware = Hardware.choose(dataclasses.replace(recipe, device=device, precision=precision))
    network, task, sizes, _ = build_network(folder, corpus, recipe, hardware)
    tokenizer = load_tokenizer(folder)
    dataset = task.encode(corpus.examples, task.windows(corpus.examples, subword_tokenizer(tokenizer), sizes), recipe)
    stock = type(network.transformer)(copy.deepcopy(network.transformer.config)).eval()
    stock.load_state_dict(network.transformer.state_dict())
    stock.set_attn_implementation("eager")
    if checked:
        check_network(network.to(hardware.device), tiny_batch(subword_tokenizer(tokenizer), sizes, task))
        assert not hardware.fast_paths.failures
    return Setup(network.train().to(device), dataset, tokenizer, stock, task)


def stock_loss(setup):
    """The loss that transformers itself computes."""
    dataset = setup.dataset
    pack = dataset.batch(np.arange(len(dataset.loss_terms)))

    def padded(values, padding):
        rows = [torch.from_numpy(values[start:end]) for start, end in pairwise(pack.cu_seqlens)]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding)

    inputs = {
        "input_ids": padded(pack.input_ids, setup.tokenizer.pad_token_id),
        "attention_mask": padded(np.ones_like(pack.input_ids), 0),
    }
    if "token_type_ids" in setup.tokenizer.model_input_names:
        inputs["token_type_ids"] = padded(pack.token_type_ids, 0)
    [(values, per_token)] = pack.labels
    labels = padded(values, -100) if per_token else torch.from_numpy(values)
    is_class = per_token or labels.ndim == 1
    # transformers averages over a multilabel head's outputs, where we sum.
    return setup.stock(**inputs, labels=labels if is_class else labels.float()).loss * (
        1 if is_class else labels.shape[1]
    )


def gradient(loss, model):
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten().float().cpu() for part in parts])


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())
