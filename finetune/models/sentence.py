"""A linear head on a sentence encoder's vectors, in a folder that sentence-transformers loads too."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from finetune.config import InferenceConfig
from finetune.errors import UserError
from finetune.fast.fast_paths import FastPaths
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork, for_inference
from finetune.models.heads import ClassificationHead
from finetune.models.metadata import HEAD_FILE, ModelMetadata, write_metadata
from finetune.models.pipeline import WindowedPipeline
from finetune.models.pretrained import Transformer, load_tokenizer, load_transformer, quietly
from finetune.registry import POOLING_FILE, SENTENCE_FILES
from finetune.tasks.base import HeadSpec
from finetune.tokenization.packing import Batch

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


class SentenceHead(ClassificationHead):
    """BERT's stock head cannot pool by the mean, which is worth several points where labels are few."""

    def __init__(self, weight: Tensor, bias: Tensor, mode: str, fast_paths: FastPaths) -> None:
        """`weight` is (classes, hidden)."""
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to draw
            super().__init__(HeadSpec("sentence", len(weight)), weight.shape[1], fast_paths)
        self.classifier.load_state_dict({"weight": weight, "bias": bias})
        self.mode = mode

    def forward(self, hidden_states: Tensor, batch: Batch) -> Tensor:
        return self.of_vectors((batch.mean_tokens if self.mode == "mean" else batch.first_tokens)(hidden_states))

    def of_vectors(self, vectors: Tensor) -> Tensor:
        """(windows, hidden) to (windows, classes)"""
        logits: Tensor = self.classifier(functional.normalize(vectors, dim=1))
        return logits


def load_head(folder: Path, transformer: Transformer, classes: int, fast_paths: FastPaths) -> SentenceHead:
    try:
        saved, mode = load_file(folder / HEAD_FILE), transformer.config.sentence_pooling["mode"]
        return SentenceHead(
            saved["weight"].view(classes, transformer.config.hidden_size), saved["bias"], mode, fast_paths
        )
    except (OSError, SafetensorError, KeyError, AttributeError, RuntimeError) as error:
        raise UserError(f"{HEAD_FILE} or config.json in {folder} is missing or damaged. Copy it again.") from error


def load(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> WindowedPipeline:
    hardware, (transformer, _) = Hardware.choose(config, metadata.precision), load_transformer(folder, per_token=True)
    head = load_head(folder, transformer, len(metadata.task.outputs), hardware.fast_paths)
    assert metadata.window_config
    tokenizer = load_tokenizer(folder, transformer)
    return for_inference(
        EncoderNetwork(transformer, [head], hardware), metadata.task, tokenizer, metadata.window_config
    )


def save_encoder(folder: Path, transformer: Transformer, tokenizer: Any, pooling: Pooling, labels: Any) -> None:
    names = {"id2label": dict(enumerate(labels)), "label2id": {name: number for number, name in enumerate(labels)}}
    transformer.base_model.config.update({**names, "sentence_pooling": pooling._asdict()})
    with quietly():
        transformer.base_model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def save_head(folder: Path, weight: Tensor, bias: Tensor, pooling: Pooling, metadata: ModelMetadata) -> None:
    """Beside the encoder, and again as modules of sentence-transformers, whose `encode` then gives the logits."""
    write_metadata(folder, metadata)
    save_file({"weight": weight, "bias": bias}, folder / HEAD_FILE)
    paths = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize", "3_Dense": "Dense"}
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
        for number, (path, name) in enumerate(paths.items())
    ]
    flags = {f"pooling_mode_{flag}": mode == pooling.mode for flag, mode in _POOLINGS.items()}
    sizes = {"in_features": weight.shape[1], "out_features": len(weight)}
    configs = (
        modules,
        {"max_seq_length": pooling.window, "do_lower_case": False},
        {"word_embedding_dimension": weight.shape[1], **flags},
        {**sizes, "bias": True, "activation_function": "torch.nn.modules.linear.Identity"},
    )
    for name, config in zip(SENTENCE_FILES, configs, strict=False):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / SENTENCE_FILES[-1])
