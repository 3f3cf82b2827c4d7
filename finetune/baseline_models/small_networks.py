"""fasttext, cnn and bilstm: a table of vectors, a small body and a linear head."""

import dataclasses
import json
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from finetune.baseline_models.vocabulary import FEATURES, START, UNKNOWN, Vocabulary
from finetune.config import InferenceConfig, Recipe
from finetune.data.words import words_at, words_of
from finetune.errors import UserError
from finetune.fast.checks import check_for_inference, tiny_batch
from finetune.fast.cpu import drop
from finetune.models.device import Hardware
from finetune.models.heads import build_heads
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.models.network import BodyOutput, Network, TorchBackend
from finetune.models.pipeline import WindowedPipeline
from finetune.models.train_records import TrainInputs, TrainResult
from finetune.registry import TOKENIZER_FILE, WEIGHTS_FILE
from finetune.tasks import TASKS
from finetune.tasks.base import Task
from finetune.tasks.token_classification import TokenClassification
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Batch, Ints, first_fit, mean_by, ranges
from finetune.training.optimization import ParamGroup
from finetune.training.schedule import EncoderSize
from finetune.training.setup import TrainSetup, has_crf

_SPANS = 3, 5  # the words that a filter reads, for each half of the filters
_SHUT = -1e4  # the input at which a gate is exactly 0
# oneDNN compiles a kernel for each new shape, so sizes are rounded up to these.
_TOKEN_STEP, _ROW_STEP = 64, 8
INIT_STD = 0.1  # of a word's vector, before training
COSINE_SCALE = 8.0  # so that this one input is learned as fast as the many beside it
WORD_DROPOUT = 1.5  # an entry that occurs once is hidden at this multiple of the dropout rate
REFERENCE_ITEMS = 10_000
MIN_EPOCHS, MAX_EPOCHS = 3, 30
_STEMS = ("word", "start3", "start5", "end3")
_SPELLING = ("word", "shape", "start3", "start5", "end1", "end2", "end3", "end4")
CONFIG_FILE = "config.json"
_CRF = "head_modules.0.crf."  # in the file of weights, this is just "crf."


class Texts(NamedTuple):
    """The texts of a batch; a pair is two. The first token of each is START."""

    lengths: Ints  # (texts,) on the host
    starts: Tensor  # (texts,)
    text_ids: Tensor  # (tokens,) the text of each token

    @classmethod
    def of(cls, is_start: NDArray[np.bool_], device: torch.device) -> Texts:
        starts = np.flatnonzero(is_start)
        text_ids = torch.from_numpy(is_start.cumsum() - 1).to(device)
        return cls(np.diff(starts, append=len(is_start)), torch.from_numpy(starts).to(device), text_ids)


class Body(nn.Module):
    """`forward` takes (tokens, width) to (tokens, size), and computes in the type of its input."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()

    def pool(self, hidden: Tensor, texts: Texts) -> Tensor:
        """(texts, size): each unit's maximum. Gathering it by its place makes the gradient three times as fast."""
        tokens = torch.arange(len(hidden), device=hidden.device)
        *_, places = torch.embedding_bag(hidden.detach(), tokens, texts.starts, mode=2)
        return hidden.gather(0, places)


class Average(Body):
    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        return words

    def pool(self, hidden: Tensor, texts: Texts) -> Tensor:
        return mean_by(texts.text_ids, hidden, len(texts.starts))


class Filters(Body):
    def __init__(self, width: int, size: int) -> None:
        super().__init__(width, size)
        self.filters = nn.ModuleList(nn.Linear(span * width, size // 2) for span in _SPANS)

    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        spare = _TOKEN_STEP + -len(words) % _TOKEN_STEP  # so that rolling never brings a text's end to its start
        padded, text_ids = functional.pad(words, (0, 0, 0, spare)), functional.pad(texts.text_ids, (0, spare), value=-1)
        near = [padded.roll(shift, 0) * (text_ids.roll(shift) == text_ids)[:, None] for shift in (1, -1, 2, -2)]
        context = torch.cat([padded, *near], dim=1)  # (tokens, 5 * width), the nearest words first
        with torch.autocast(words.device.type, words.dtype, enabled=words.dtype != torch.float32):
            found = [layer(context[:, : n * words.shape[1]]) for n, layer in zip(_SPANS, self.filters, strict=True)]
        return torch.cat(found, dim=1)[: len(words)].relu()


class BiLSTM(Body):
    """A fused LSTM takes rows of one length. So texts share rows, and START wipes the state between them."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__(width, size)
        self.lstm = nn.LSTM(width, size // 2, bidirectional=True)

    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        steps = -(-int(texts.lengths.max()) // _ROW_STEP) * _ROW_STEP
        row, step = np.divmod(ranges(first_fit(texts.lengths, steps), texts.lengths), steps)
        rows = int(row.max()) + 1
        slots = torch.from_numpy(step * rows + row).to(words.device)  # (tokens,)
        wipes = words.new_zeros(len(words), 1).index_fill(0, texts.starts, 1)
        blank = functional.pad(words.new_zeros(steps * rows, words.shape[1]), (0, 1), value=1)
        inputs = blank.index_copy(0, slots, torch.cat([words, wipes], dim=1)).view(steps, rows, -1)
        return self._run(inputs).flatten(0, 1).index_select(0, slots)

    def _run(self, inputs: Tensor) -> Tensor:
        """(steps, rows, width + 1) to (steps, rows, size). The last input shuts every gate, by a fixed weight."""
        weights = [
            (functional.pad(weight, (0, 1), value=_SHUT) if "weight_ih" in name else weight).to(inputs.dtype)
            for name, weight in self.lstm.named_parameters()
        ]
        state = inputs.new_zeros(2, inputs.shape[1], self.lstm.hidden_size)
        # cuDNN copies the weights into one block, and warns of it.
        with warnings.catch_warnings(action="ignore") if inputs.is_cuda else nullcontext():
            return torch.lstm(inputs, (state, state), weights, True, 1, 0.0, torch.is_grad_enabled(), True, False)[0]


BODIES: dict[str, type[Body]] = {"fasttext": Average, "cnn": Filters, "bilstm": BiLSTM}


class SmallConfig(NamedTuple):
    features: tuple[str, ...]  # of a word, whose vector is the sum of theirs
    width: int  # of that vector
    size: int  # of the body's output
    dropout: float


class SmallNetwork(Network):
    batch_factor = 16
    counts: Tensor  # (entries,) in the training text

    def __init__(
        self, kind: str, small_config: SmallConfig, entries: int, task: Task[Any], crf: bool, hardware: Hardware
    ) -> None:
        super().__init__(build_heads(task, crf, small_config.size, hardware.fast_paths), hardware)
        self.small_config, self._pairs = small_config, bool(getattr(task, "pairs", False))
        self.embeddings = nn.Parameter(
            torch.randn(entries, small_config.width) * INIT_STD / len(small_config.features) ** 0.5
        )
        self.body = BODIES[kind](small_config.width, small_config.size)
        self.head = nn.Linear(4 * small_config.size + 1 if self._pairs else small_config.size, len(task.outputs))
        self.register_buffer("counts", torch.ones(entries), persistent=False)

    def encode(self, batch: Batch) -> BodyOutput:
        texts = Texts.of(batch.packed.input_ids[:, 0] == START, self.hardware.device)
        rate = self.small_config.dropout if self.training else 0.0
        dropout = partial(drop, rate=rate, fast_paths=self.hardware.fast_paths)
        words = dropout(self._embedded(batch.input_ids, rate))
        hidden_states = self.body(words.to(self.hardware.dtype), texts).float()  # (tokens, size)
        features = hidden_states if self.heads[0].per_token else self.body.pool(hidden_states, texts)
        features = _pair_features(features[0::2], features[1::2], dropout) if self._pairs else dropout(features)
        return BodyOutput(hidden_states, self.head(features))

    def _embedded(self, ids: Tensor, rate: float) -> Tensor:
        """(tokens, features) to (tokens, width). Training hides entries, the rare ones most, as new text will."""
        if rate:
            chances = rate * WORD_DROPOUT * self.counts[ids] ** -0.25
            ids = ids.masked_fill(torch.rand_like(chances) < chances, UNKNOWN)
        return functional.embedding_bag(ids, self.embeddings, mode="sum", padding_idx=UNKNOWN)


def _pair_features(first: Tensor, second: Tensor, dropout: Callable[[Tensor], Tensor]) -> Tensor:
    """(pairs, 4 * size + 1). The cosine shows shared words from the first update on."""
    both = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
    return torch.cat([dropout(both), COSINE_SCALE * functional.cosine_similarity(first, second)[:, None]], dim=1)


class Defaults(NamedTuple):
    small_config: SmallConfig
    learning_rate: float
    batch_size: int  # for REFERENCE_ITEMS
    epochs: int  # likewise

    def fill(self, recipe: Recipe, items: int) -> Recipe:
        """The recipe with its schedule set. More data takes larger batches and fewer passes."""
        growth = items / REFERENCE_ITEMS
        defaults = {
            "learning_rate": self.learning_rate,
            "batch_size": 8 * max(1, round(self.batch_size * growth**0.5 / 8)),
            "epochs": min(max(round(self.epochs / growth**0.5), MIN_EPOCHS), MAX_EPOCHS),
            "dropout": self.small_config.dropout,
            "patience": 0,  # at so high a rate, the gains come as it falls
        }
        return dataclasses.replace(
            recipe, **{key: value for key, value in defaults.items() if vars(recipe)[key] is None}
        )


# By the model's name, and whether it tags words.
DEFAULTS = {
    ("fasttext", False): Defaults(SmallConfig((*_STEMS, "bigram"), 64, 64, 0.3), 2e-2, 128, 8),
    ("cnn", False): Defaults(SmallConfig(_STEMS, 64, 256, 0.3), 5e-3, 64, 12),
    ("bilstm", False): Defaults(SmallConfig(_STEMS, 64, 256, 0.3), 1e-2, 64, 10),
    ("bilstm", True): Defaults(SmallConfig(_SPELLING, 64, 192, 0.3), 1e-2, 48, 8),
}


def load_small_model(folder: Path, metadata: ModelMetadata, inference_config: InferenceConfig) -> WindowedPipeline:
    hardware = Hardware.choose(inference_config, metadata.precision)
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        small_config = SmallConfig(*(config[name] for name in SmallConfig._fields))
        if unknown := set(small_config.features) - set(FEATURES):
            raise ValueError(f"no feature is named {min(unknown)}")
        vocabulary = Vocabulary.read(small_config.features, folder / TOKENIZER_FILE)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to draw
            network = SmallNetwork(
                metadata.kind, small_config, len(vocabulary.ids), metadata.task, metadata.crf, hardware
            )
        saved = load_file(folder / WEIGHTS_FILE)
        network.load_state_dict({name.replace("crf.", _CRF): saved[name] for name in saved})
        assert metadata.window_config
    except Exception as error:  # each file format raises its own
        raise UserError(
            f"{CONFIG_FILE}, {WEIGHTS_FILE} or {TOKENIZER_FILE} in {folder} is missing, damaged or of another model "
            f"({' '.join(str(error).split())}). Copy them again."
        ) from error
    return small_for_inference(network, metadata.task, vocabulary, metadata.window_config)


def small_for_inference(
    network: SmallNetwork, task: Task[Any], vocabulary: Vocabulary, window_config: WindowConfig
) -> WindowedPipeline:
    check_for_inference(network, tiny_batch(vocabulary, window_config, task))
    return WindowedPipeline(task, vocabulary, window_config, TorchBackend(network))


def save_small_model(folder: Path, network: SmallNetwork, vocabulary: Vocabulary, metadata: ModelMetadata) -> None:
    folder.mkdir(exist_ok=True)
    write_metadata(folder, metadata)
    config = {"id2label": dict(enumerate(metadata.task.outputs)), **network.small_config._asdict()}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    # Equally rare entries are numbered in the order in which they were met, which would spell the training text out.
    entries = sorted(vocabulary.ids, key=lambda entry: (min(vocabulary.ids[entry], START + 1), entry))
    embeddings = network.embeddings.detach()[[vocabulary.ids[entry] for entry in entries]]
    weights = {name.replace(_CRF, "crf."): tensor for name, tensor in network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(save(weights | {"embeddings": embeddings}))
    Vocabulary(vocabulary.features, {entry: row for row, entry in enumerate(entries)}).write(folder / TOKENIZER_FILE)


class SmallSetup(TrainSetup):
    network: SmallNetwork
    subwords: Vocabulary

    def __init__(self, inputs: TrainInputs, hardware: Hardware) -> None:
        recipe, examples = inputs.recipe, inputs.train.examples
        self.task = task = TASKS[inputs.train.task].from_examples(examples, (), recipe)
        crf, defaults = has_crf(task, recipe), DEFAULTS[recipe.model, task.per_token]
        small_config = (
            defaults.small_config if recipe.dropout is None else defaults.small_config._replace(dropout=recipe.dropout)
        )
        self.subwords = Vocabulary.learned(small_config.features, _words(task, inputs))
        window = recipe.max_length or task.default_max_length
        self.window_config, self.encoder_size = WindowConfig(window, window), EncoderSize(small_config.size, 1)
        self.dataset = self._encode(inputs)
        self.recipe = defaults.fill(recipe, len(self.dataset.loss_terms))

        torch.default_generator.manual_seed(recipe.seed)
        self.network = SmallNetwork(recipe.model, small_config, len(self.subwords.ids), task, crf, hardware)
        self.last_layer = self.network.head
        for head in self.network.heads:
            head.label_smoothing = recipe.label_smoothing
        counts = np.bincount(self.dataset.token_ids.ravel(), minlength=len(self.subwords.ids))
        self.network.counts = torch.tensor(counts, dtype=torch.float32)

    def param_groups(self, lr: float) -> dict[ParamGroup, list[nn.Parameter]]:
        return small_param_groups(self.network, lr, self.recipe.weight_decay)

    def for_inference(self, task: Task[Any], window_config: WindowConfig) -> WindowedPipeline:
        self.network.hardware.precision = "fp32"
        return small_for_inference(self.network, task, self.subwords, window_config)

    def save(self, folder: Path, metadata: ModelMetadata) -> None:
        # Prediction is quick in any case, and in fp32 it does not depend on the machine or the batch.
        save_small_model(folder, self.network, self.subwords, metadata._replace(precision="fp32"))


def _words(task: Task[Any], inputs: TrainInputs) -> list[list[str]]:
    """Of each training text, as the task will split it."""
    if isinstance(task, TokenClassification):
        return [words_at(example.text, task.words(example)) for example in inputs.train.examples]
    sides = (side for example in inputs.train.examples for side in (example.text, example.pair) if side)
    return list(map(words_of, sides))


def small_param_groups(network: nn.Module, lr: float, weight_decay: float) -> dict[ParamGroup, list[nn.Parameter]]:
    """Every part starts from nothing, so all learn at one rate."""
    groups: dict[ParamGroup, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        groups.setdefault(ParamGroup(True, lr, weight_decay if "weight" in name else 0.0), []).append(parameter)
    return groups


def fit(inputs: TrainInputs) -> TrainResult:
    from finetune.training import trainer  # it imports Accelerate, which prediction does without

    return trainer.fit(inputs, SmallSetup)
