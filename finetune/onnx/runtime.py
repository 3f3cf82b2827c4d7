"""An exported model, on ONNX Runtime. Nothing here imports torch or transformers."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from finetune.config import InferenceConfig
from finetune.console import log
from finetune.crf.viterbi import Transitions
from finetune.errors import UserError, first_line, needing_extra
from finetune.models.metadata import ModelMetadata
from finetune.models.pipeline import WindowedPipeline
from finetune.registry import CRF_FILE, TOKENIZER_FILE
from finetune.tasks.base import Scores, Task
from finetune.tokenization.packing import Ints, PackedBatch, Windows, ranges
from finetune.tokenization.tokenizer import SubwordTokenizer, Template, plain_encoder
from finetune.workers import cpu_count

GRAPH_FILE = "model.onnx"
BATCH_TOKENS = 320  # enough to pay for reading the weights, and few enough to stay in a core's cache
_SLOW_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]  # on a CPU, each is slower than its parts


def load(folder: Path, metadata: ModelMetadata, inference_config: InferenceConfig) -> WindowedPipeline:
    with _reading(folder / TOKENIZER_FILE):
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    with _reading(folder / "config.json"):
        config = json.loads((folder / "config.json").read_bytes())
        subwords, weights = _load_subwords(tokenizer, **config["subwords"]), config["weights"]
    if inference_config.precision not in ("auto", weights):
        log(f"{folder} was exported in {weights}, so it does not run in {inference_config.precision}.")
    if inference_config.device not in (None, "cpu"):
        log(f"{folder} is an export, so it runs on the CPU and not on {inference_config.device}.")
    transitions = _load_transitions(folder / CRF_FILE, metadata.task) if metadata.crf else None
    backend = OnnxBackend(_load_session(folder / GRAPH_FILE), transitions, cpu_count())
    assert metadata.window_config is not None
    return WindowedPipeline(metadata.task, subwords, metadata.window_config, backend)


@dataclass(frozen=True)
class OnnxBackend:
    """Each thread runs batches of its own, so none waits for another."""

    session: Any
    transitions: Transitions | None
    threads: int

    def __call__(self, windows: Windows) -> Callable[[], Scores]:
        words, shapes = windows.first_subwords, [output.shape for output in self.session.get_outputs()]
        per_token = [len(shape) == 3 for shape in shapes]
        sizes = [len(words.values if each else words.lengths) for each in per_token]
        outputs = [np.empty((size, shape[-1]), np.float32) for size, shape in zip(sizes, shapes, strict=True)]
        batches = list(_batches(windows.input_ids.lengths, self.threads))
        with ThreadPoolExecutor(self.threads) as pool:
            forward = partial(self._logits, windows)
            results = pool.map(forward, batches) if len(batches) > 1 else map(forward, batches)
            for rows, result in zip(batches, results, strict=True):
                for logits, part, each in zip(outputs, result, per_token, strict=True):
                    logits[ranges(words.offsets[rows], words.lengths[rows]) if each else rows] = part
        if not all(np.isfinite(logits).all() for logits in outputs):
            raise UserError("The export's scores are not finite. Use the model that it was made from.")
        return lambda: Scores(outputs[0], self.transitions, extra_logits=outputs[1:])

    def _logits(self, windows: Windows, rows: Ints) -> list[NDArray[np.float32]]:
        """For each head, (words or windows, outputs)."""
        batch = PackedBatch.of(windows, rows)
        known = {
            "input_ids": batch.input_ids,
            "attention_mask": np.ones_like(batch.input_ids),
            "token_type_ids": batch.token_type_ids,
        }
        inputs = {wanted.name: known[wanted.name].reshape(len(rows), -1) for wanted in self.session.get_inputs()}
        try:
            outputs = self.session.run(None, inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise UserError(
                f"The export fails on {len(batch.input_ids) // len(rows)} subwords ({first_line(error)}). "
                "Use the model that it was made from."
            ) from error
        tokens = len(batch.input_ids)
        return [logits.reshape(tokens, -1)[batch.first_subwords] if logits.ndim == 3 else logits for logits in outputs]


def _batches(lengths: Ints, threads: int) -> Iterator[Ints]:
    """Windows of one length go together, so nothing is padded. The longest come first, so that threads end together."""
    budget = min(BATCH_TOKENS, math.ceil(lengths.sum() / threads))
    for length in sorted(set(lengths.tolist()), reverse=True):
        rows = np.flatnonzero(lengths == length)
        yield from np.array_split(rows, min(len(rows), math.ceil(len(rows) * length / budget)))


def _load_session(path: Path) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or its official builds report their use to Microsoft
    with needing_extra("onnx", "An exported model"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised as well
    with _reading(path):
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=_SLOW_FUSIONS)


def _load_transitions(path: Path, task: Task[Any]) -> Transitions:
    assert task.allowed is not None
    with _reading(path):
        return Transitions(**load_file(path)) + task.allowed


def subwords_config(subwords: SubwordTokenizer, specials: Mapping[int, str]) -> dict[str, Any]:
    """What transformers knows of a tokenizer, and tokenizer.json does not say."""
    templates = {"single": subwords.single._asdict(), "pair": subwords.pair._asdict()}
    return templates | {"specials": dict(specials), "unknown": subwords.unknown}


def _load_subwords(
    tokenizer: Tokenizer, single: Any, pair: Any, specials: Mapping[str, str], unknown: int
) -> SubwordTokenizer:
    by_id = {int(number): token for number, token in specials.items()}
    return SubwordTokenizer(plain_encoder(tokenizer), Template(**single), Template(**pair), by_id, unknown)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file format raises its own
        raise UserError(f"{path} cannot be loaded ({first_line(error)}). Copy it again, or export again.") from error
