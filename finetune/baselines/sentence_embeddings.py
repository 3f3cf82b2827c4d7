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
from finetune.crf.viterbi import Floats
from finetune.errors import UserError
from finetune.models.base import TrainInputs, TrainResult, batches
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork, for_prediction
from finetune.models.loading import POOLING_FILE
from finetune.models.metadata import HEAD_FILE, ModelMetadata
from finetune.models.network import Batch, mean_by
from finetune.models.pretrained import Transformer, load_tokenizer, load_transformer, max_input_length, quietly
from finetune.registry import SENTENCE_ENCODER
from finetune.tasks.sequence_classification import SequenceClassification
from finetune.tasks.token_classification import Pos
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import offsets_of
from finetune.tokenization.tokenizer import warn_of_unknown_text

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}


class Pooling(NamedTuple):
    mode: str  # mean or cls
    window: int  # subwords

    @classmethod
    def of(cls, folder: Path, longest: int, window: int | None) -> Self:
        """As sentence-transformers' files say; the mean for any other encoder."""
        config = _json_in(folder / POOLING_FILE)
        flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
        mode = "+".join(_POOLINGS.get(flag, flag) for flag in flags) or config.get("pooling_mode", "mean")
        if mode not in _POOLINGS.values():
            raise UserError(
                f"The encoder in {folder} pools by {mode}. Give a sentence_encoder that pools by mean or cls."
            )
        if window and window > longest:
            raise UserError(
                f"max_length is {window}, but this encoder takes {longest}. Longer text is windowed anyway."
            )
        usual = _json_in(folder / "sentence_bert_config.json").get("max_seq_length") or 512
        return cls(mode, window or min(usual, longest))


def _json_in(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


class _MeanNetwork(EncoderNetwork):
    """Gives every token its window's mean, so that the back end finds it at the first."""

    def forward(self, batch: Batch, layout: Any) -> Tensor:
        hidden = super().forward(batch, layout)  # (tokens, hidden)
        windows = batch.token_windows()
        return mean_by(windows, hidden, len(batch.cu_seqlens))[windows]


class SentenceVectors(Features):
    def __init__(self, folder: Path, transformer: Transformer, pooling: Pooling, hardware: Hardware) -> None:
        """A tagger without its head gives the encoder's own output, on the same fast path."""
        self._folder, self.pooling = folder, pooling
        for name, _ in list(transformer.named_children()):
            if name != transformer.base_model_prefix:
                setattr(transformer, name, nn.Identity())
        columns = Pos(tuple(f"dimension {number}" for number in range(transformer.config.hidden_size)))
        network = (_MeanNetwork if pooling.mode == "mean" else EncoderNetwork)(transformer, columns, False, hardware)
        tokenizer = load_tokenizer(folder, transformer)
        self._encoder = for_prediction(network, columns, tokenizer, WindowConfig(pooling.window, pooling.window))
        self.subwords = self._encoder.subwords

    @property
    def names(self) -> list[str]:
        return list(self._encoder.task_spec.outputs)

    def __call__(self, texts: Sequence[str]) -> Floats:
        return np.concatenate([self._vectors(batch) for batch in batches(texts, len)])

    def _vectors(self, texts: list[str]) -> Floats:
        """(texts, hidden), of length 1. A long text gets the mean of its windows."""
        windows = text_windows(texts, None, self._encoder.subwords, self._encoder.sizes)
        sums = np.add.reduceat(self._encoder.backend(windows)().logits, offsets_of(windows.counts)[:-1])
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
    outcome = fitting(partial(_fit, hardware))(inputs)
    return outcome._replace(history=outcome.history | hardware.summary())


def _fit(hardware: Hardware, inputs: TrainInputs, task: SequenceClassification) -> Fitted:
    assert inputs.encoder
    transformer, _ = load_transformer(inputs.encoder, per_token=True)
    pooling = Pooling.of(inputs.encoder, max_input_length(transformer), inputs.recipe.max_length)
    vectors, examples = SentenceVectors(inputs.encoder, transformer, pooling, hardware), inputs.train.examples
    warn_of_unknown_text(examples, vectors.subwords)
    model, strength = fit_head(
        LinearModel, inputs, task, vectors, by_example(vectors(texts_of(examples)), len(examples))
    )
    chosen = {"sentence_encoder": inputs.recipe.sentence_encoder or SENTENCE_ENCODER, "max_length": pooling.window}
    return model, chosen | {"precision": hardware.precision, "regularisation": strength}


def load(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> LinearModel:
    hardware = Hardware.choose(config, metadata.precision)
    transformer, _ = load_transformer(folder, per_token=True)
    with open_model(folder, HEAD_FILE) as saved:
        vectors = SentenceVectors(folder, transformer, Pooling(**saved.config["sentence_pooling"]), hardware)
        return LinearModel.from_head(metadata.task, vectors, saved.arrays)
