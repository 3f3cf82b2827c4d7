"""A linear model on the vectors of a frozen sentence encoder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from finetune.baseline_models.bag_of_words import fit_head
from finetune.baseline_models.base import Arrays, Fitted, fitting, open_model, write_arrays
from finetune.baseline_models.linear import Features, LinearModel, by_example, texts_of
from finetune.config import InferenceConfig
from finetune.fast.checks import check_for_inference, tiny_batch
from finetune.models.base import batches
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork
from finetune.models.heads import Head
from finetune.models.metadata import HEAD_FILE, ModelMetadata
from finetune.models.network import TorchBackend
from finetune.models.pretrained import (
    Transformer,
    load_tokenizer,
    load_transformer,
    max_input_length,
    subword_tokenizer,
)
from finetune.models.sentence import Pooling, save_encoder
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.registry import SENTENCE_ENCODER
from finetune.tasks.base import HeadSpec
from finetune.tasks.sequence_classification import SequenceClassification
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import Batch, Floats, Ints, offsets_of
from finetune.tokenization.tokenizer import warn_of_unknown_text


class PoolingHead(Head):
    """Its logits are the window's vector. The linear model on them is fitted afterwards, with no gradient steps."""

    def __init__(self, spec: HeadSpec) -> None:
        nn.Module.__init__(self)  # it has no layers
        self.spec = spec

    def forward(self, hidden_states: Tensor, batch: Batch) -> Tensor:
        return batch.mean_tokens(hidden_states) if self.spec.kind == "mean" else batch.first_tokens(hidden_states)


def unit_length(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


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
        return self._pooled(self._backend(windows)().logits, windows.counts)

    def _pooled(self, vectors: Floats, counts: Ints) -> Floats:
        return unit_length(np.add.reduceat(vectors, offsets_of(counts)[:-1]))

    def save(self, folder: Path, outputs: Sequence[str], head: Arrays) -> None:
        transformer, _ = load_transformer(self._folder, per_token=True)  # afresh: ours is rounded and rearranged
        save_encoder(folder, transformer, load_tokenizer(self._folder), self.pooling, outputs)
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
