"""A linear model on the vectors of a frozen sentence encoder."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from finetune.baselines.bag_of_words import fit_head
from finetune.baselines.base import Arrays, Fitted, fitting, open_model, write_arrays
from finetune.baselines.linear import Features, LinearModel, by_example, texts_of
from finetune.config import InferenceConfig
from finetune.errors import UserError
from finetune.fast.checks import check_for_inference, tiny_batch
from finetune.models.base import TrainInputs, TrainResult, batches
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork
from finetune.models.heads import Head
from finetune.models.loading import POOLING_FILE
from finetune.models.metadata import HEAD_FILE, ModelMetadata
from finetune.models.network import TorchBackend
from finetune.models.pretrained import (
    Transformer,
    load_tokenizer,
    load_transformer,
    max_input_length,
    quietly,
    subword_tokenizer,
)
from finetune.registry import SENTENCE_ENCODER
from finetune.tasks.base import HeadSpec
from finetune.tasks.sequence_classification import SequenceClassification
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import Batch, Floats, offsets_of
from finetune.tokenization.tokenizer import warn_of_unknown_text

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}


class Pooling(NamedTuple):
    mode: str  # mean or cls
    window: int  # subwords

    @classmethod
    def of(cls, folder: Path, limit: int, window: int | None) -> Self:
        """As sentence-transformers' files say; the mean for any other encoder."""
        config = _json_in(folder / POOLING_FILE)
        flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
        mode = "+".join(_POOLINGS.get(flag, flag) for flag in flags) or config.get("pooling_mode", "mean")
        if mode not in _POOLINGS.values():
            raise UserError(
                f"The encoder in {folder} pools by {mode}. Give a sentence_encoder that pools by mean or cls."
            )
        if window and window > limit:
            raise UserError(f"max_length is {window}, but this encoder takes {limit}. Longer text is windowed anyway.")
        own = _json_in(folder / "sentence_bert_config.json").get("max_seq_length") or 512
        return cls(mode, window or min(own, limit))


def _json_in(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


class PoolingHead(Head):
    """Its logits are the window's vector. The linear model on them is fitted afterwards, with no gradient steps."""

    def __init__(self, spec: HeadSpec) -> None:
        nn.Module.__init__(self)  # it has no layers
        self.spec = spec

    def forward(self, hidden_states: Tensor, batch: Batch) -> Tensor:
        return batch.mean_tokens(hidden_states) if self.spec.kind == "mean" else batch.first_tokens(hidden_states)


class SentenceVectors(Features):
    def __init__(self, folder: Path, transformer: Transformer, pooling: Pooling, hardware: Hardware) -> None:
        self._folder, self.pooling, self._size = folder, pooling, transformer.config.hidden_size
        self.subwords = subword_tokenizer(load_tokenizer(folder, transformer))
        self._window_config = WindowConfig(pooling.window, pooling.window)
        network = EncoderNetwork(transformer, [PoolingHead(HeadSpec(pooling.mode, self._size))], hardware)
        check_for_inference(network, tiny_batch(self.subwords, self._window_config))
        self._backend = TorchBackend(network, replays=True)

    @property
    def names(self) -> list[str]:
        return [f"dimension {number}" for number in range(self._size)]

    def __call__(self, texts: Sequence[str]) -> Floats:
        return np.concatenate([self._vectors(batch) for batch in batches(texts, len)])

    def _vectors(self, texts: list[str]) -> Floats:
        """(texts, hidden), of length 1. A long text gets the mean of its windows."""
        windows = text_windows(texts, None, self.subwords, self._window_config)
        sums = np.add.reduceat(self._backend(windows)().logits, offsets_of(windows.counts)[:-1])
        vectors: Floats = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        return vectors

    def save(self, folder: Path, outputs: Sequence[str], head: Arrays) -> None:
        encoder = load_transformer(self._folder, per_token=True)[0].base_model  # afresh: ours is rounded and rearranged
        names = {"id2label": dict(enumerate(outputs)), "label2id": {name: n for n, name in enumerate(outputs)}}
        encoder.config.update({**names, "sentence_pooling": self.pooling._asdict()})
        with quietly():
            encoder.save_pretrained(folder)
            load_tokenizer(self._folder).save_pretrained(folder)
        write_arrays(folder / HEAD_FILE, head)


def fit(inputs: TrainInputs) -> TrainResult:
    hardware = Hardware.choose(inputs.recipe)
    result = fitting(partial(_fit, hardware))(inputs)
    return result._replace(history=result.history | hardware.summary())


def _fit(hardware: Hardware, inputs: TrainInputs, task: SequenceClassification) -> Fitted:
    assert inputs.encoder
    transformer, _ = load_transformer(inputs.encoder, per_token=True)
    pooling = Pooling.of(inputs.encoder, max_input_length(transformer), inputs.recipe.max_length)
    vectors, examples = SentenceVectors(inputs.encoder, transformer, pooling, hardware), inputs.train.examples
    warn_of_unknown_text(examples, vectors.subwords)
    model, l2 = fit_head(LinearModel, inputs, task, vectors, by_example(vectors(texts_of(examples)), len(examples)))
    chosen = {"sentence_encoder": inputs.recipe.sentence_encoder or SENTENCE_ENCODER, "max_length": pooling.window}
    return model, chosen | {"precision": hardware.precision, "regularisation": l2}


def load(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> LinearModel:
    hardware = Hardware.choose(config, metadata.precision)
    transformer, _ = load_transformer(folder, per_token=True)
    with open_model(folder, HEAD_FILE) as saved:
        vectors = SentenceVectors(folder, transformer, Pooling(**saved.config["sentence_pooling"]), hardware)
        return LinearModel.from_head(metadata.task, vectors, saved.arrays)
