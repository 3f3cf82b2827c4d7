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

from finetune.baselines.vocabulary import FEATURES, START, UNKNOWN, Vocabulary
from finetune.config import InferenceConfig, Recipe
from finetune.data.words import words_at, words_of
from finetune.errors import UserError
from finetune.fast.checks import check_network, tiny_pack
from finetune.fast.cpu import drop
from finetune.models.base import TrainInputs, TrainResult, WindowedPipeline
from finetune.models.device import Hardware
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.models.network import Batch, Network, TorchBackend, mean_by
from finetune.registry import TOKENIZER_FILE, WEIGHTS_FILE
from finetune.tasks import TASKS
from finetune.tasks.base import Task
from finetune.tasks.token_classification import TokenClassification
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Ints, PackedBatch, first_fit, ranges
from finetune.training import trainer
from finetune.training.optimization import EncoderSize, ParamGroup
from finetune.training.setup import TrainSetup, has_crf

_SPANS = 3, 5  # the words that a filter reads, for each half of the filters
_SHUT = -1e4  # the input at which a gate is exactly 0
# oneDNN compiles a kernel for each new shape, so sizes are rounded up to these.
_TOKEN_STEP, _ROW_STEP = 64, 8
FIRST_SPREAD = 0.1  # of a word's vector, before training
COSINE_SCALE = 8.0  # so that this one input is learned as fast as the many beside it
HIDING = 1.5  # an entry that occurs once is hidden at this multiple of the dropout rate
USUAL_ITEMS = 10_000
FEWEST_EPOCHS, MOST_EPOCHS = 3, 30
_STEMS = ("word", "start3", "start5", "end3")
_SPELLING = ("word", "shape", "start3", "start5", "end1", "end2", "end3", "end4")
CONFIG_FILE = "config.json"


class Texts(NamedTuple):
    """The texts of a pack; a pair is two. The first token of each is START."""

    lengths: Ints  # (texts,) on the host
    starts: Tensor  # (texts,)
    owners: Tensor  # (tokens,) the text of each token

    @classmethod
    def of(cls, is_start: NDArray[np.bool_], device: torch.device) -> "Texts":
        starts = np.flatnonzero(is_start)
        owners = torch.from_numpy(is_start.cumsum() - 1).to(device)
        return cls(np.diff(starts, append=len(is_start)), torch.from_numpy(starts).to(device), owners)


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
        return mean_by(texts.owners, hidden, len(texts.starts))


class Filters(Body):
    def __init__(self, width: int, size: int) -> None:
        super().__init__(width, size)
        self.filters = nn.ModuleList(nn.Linear(span * width, size // 2) for span in _SPANS)

    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        spare = _TOKEN_STEP + -len(words) % _TOKEN_STEP  # so that rolling never brings a text's end to its start
        padded, owners = functional.pad(words, (0, 0, 0, spare)), functional.pad(texts.owners, (0, spare), value=-1)
        near = [padded.roll(shift, 0) * (owners.roll(shift) == owners)[:, None] for shift in (1, -1, 2, -2)]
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


class Design(NamedTuple):
    features: tuple[str, ...]  # of a word, whose vector is the sum of theirs
    width: int  # of that vector
    size: int  # of the body's output
    dropout: float


class SmallNetwork(Network[Texts]):
    pack_factor = 16
    counts: Tensor  # (entries,) in the training text

    def __init__(self, kind: str, design: Design, entries: int, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__(task, crf, hardware)
        self.design, self._pairs = design, bool(getattr(task, "pairs", False))
        self.embeddings = nn.Parameter(torch.randn(entries, design.width) * FIRST_SPREAD / len(design.features) ** 0.5)
        self.body = BODIES[kind](design.width, design.size)
        self.head = nn.Linear(4 * design.size + 1 if self._pairs else design.size, len(task.outputs))
        self.register_buffer("counts", torch.ones(entries), persistent=False)

    def inputs(self, pack: PackedBatch, weight: float = 1.0) -> tuple[Batch, Texts]:
        device = self.hardware.device
        return Batch.of(pack, weight).to(device), Texts.of(pack.input_ids[:, 0] == START, device)

    def forward(self, batch: Batch, layout: Texts) -> Tensor:
        rate = self.design.dropout if self.training else 0.0
        dropout = partial(drop, rate=rate, fast_paths=self.hardware.fast_paths)
        words = dropout(self._embedded(batch.input_ids, rate))
        hidden = self.body(words.to(self.hardware.dtype), layout).float()  # (tokens, size)
        if not self.per_token:
            hidden = self.body.pool(hidden, layout)  # (texts, size)
        logits: Tensor = self.head(_compared(hidden[0::2], hidden[1::2], dropout) if self._pairs else dropout(hidden))
        return logits

    def _embedded(self, ids: Tensor, rate: float) -> Tensor:
        """(tokens, features) to (tokens, width). Training hides entries, the rare ones most, as new text will."""
        if rate:
            chances = rate * HIDING * self.counts[ids] ** -0.25
            ids = ids.masked_fill(torch.rand_like(chances) < chances, UNKNOWN)
        return functional.embedding_bag(ids, self.embeddings, mode="sum", padding_idx=UNKNOWN)


def _compared(first: Tensor, second: Tensor, dropout: Callable[[Tensor], Tensor]) -> Tensor:
    """(pairs, 4 * size + 1). The cosine shows shared words from the first update on."""
    both = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
    return torch.cat([dropout(both), COSINE_SCALE * functional.cosine_similarity(first, second)[:, None]], dim=1)


class Defaults(NamedTuple):
    design: Design
    learning_rate: float
    batch_size: int  # for USUAL_ITEMS
    epochs: int  # likewise

    def filling(self, recipe: Recipe, items: int) -> Recipe:
        """The recipe with its schedule set. More data takes larger batches and fewer passes."""
        growth = items / USUAL_ITEMS
        usual = {
            "learning_rate": self.learning_rate,
            "batch_size": 8 * max(1, round(self.batch_size * growth**0.5 / 8)),
            "epochs": min(max(round(self.epochs / growth**0.5), FEWEST_EPOCHS), MOST_EPOCHS),
            "patience": 0,  # at so high a rate, the gains come as it falls
        }
        return dataclasses.replace(recipe, **{key: value for key, value in usual.items() if vars(recipe)[key] is None})


# By the model's name, and whether it tags words.
DEFAULTS = {
    ("fasttext", False): Defaults(Design((*_STEMS, "bigram"), 64, 64, 0.3), 2e-2, 128, 8),
    ("cnn", False): Defaults(Design(_STEMS, 64, 256, 0.3), 5e-3, 64, 12),
    ("bilstm", False): Defaults(Design(_STEMS, 64, 256, 0.3), 1e-2, 64, 10),
    ("bilstm", True): Defaults(Design(_SPELLING, 64, 192, 0.3), 1e-2, 48, 8),
}


def load_small_model(folder: Path, metadata: ModelMetadata, inference_config: InferenceConfig) -> WindowedPipeline:
    hardware = Hardware.choose(inference_config, metadata.precision)
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        design = Design(*(config[name] for name in Design._fields))
        if unknown := set(design.features) - set(FEATURES):
            raise ValueError(f"no feature is named {min(unknown)}")
        vocabulary = Vocabulary.read(design.features, folder / TOKENIZER_FILE)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to draw
            network = SmallNetwork(metadata.kind, design, len(vocabulary.ids), metadata.task, metadata.crf, hardware)
        network.load_state_dict(load_file(folder / WEIGHTS_FILE))
        assert metadata.sizes
    except Exception as error:  # each file format raises its own
        raise UserError(
            f"{CONFIG_FILE}, {WEIGHTS_FILE} or {TOKENIZER_FILE} in {folder} is missing, damaged or of another model "
            f"({' '.join(str(error).split())}). Copy them again."
        ) from error
    return small_for_prediction(network, metadata.task, vocabulary, metadata.sizes)


def small_for_prediction(
    network: SmallNetwork, task: Task[Any], vocabulary: Vocabulary, sizes: WindowConfig
) -> WindowedPipeline:
    network.requires_grad_(False).eval().to(network.hardware.device)
    with network.hardware.in_use(), torch.no_grad():
        check_network(network, tiny_pack(task, vocabulary, sizes))
    return WindowedPipeline(task, vocabulary, sizes, TorchBackend(network))


def save_small_model(folder: Path, network: SmallNetwork, vocabulary: Vocabulary, metadata: ModelMetadata) -> None:
    folder.mkdir(exist_ok=True)
    write_metadata(folder, metadata)
    config = {"id2label": dict(enumerate(metadata.task.outputs)), **network.design._asdict()}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    # Equally rare entries are numbered in the order in which they were met, which would spell the training text out.
    entries = sorted(vocabulary.ids, key=lambda entry: (min(vocabulary.ids[entry], START + 1), entry))
    embeddings = network.embeddings.detach()[[vocabulary.ids[entry] for entry in entries]]
    (folder / WEIGHTS_FILE).write_bytes(save(network.state_dict() | {"embeddings": embeddings}))
    Vocabulary(vocabulary.features, {entry: row for row, entry in enumerate(entries)}).write(folder / TOKENIZER_FILE)


class SmallSetup(TrainSetup):
    network: SmallNetwork
    subwords: Vocabulary

    def __init__(self, inputs: TrainInputs, hardware: Hardware) -> None:
        recipe, examples = inputs.recipe, inputs.train.examples
        self.task = task = TASKS[inputs.train.task].from_examples(examples, (), recipe)
        crf, defaults = has_crf(task, recipe), DEFAULTS[recipe.model, task.per_token]
        design = defaults.design if recipe.dropout is None else defaults.design._replace(dropout=recipe.dropout)
        self.subwords = Vocabulary.learned(design.features, _words(task, inputs))
        window = recipe.max_length or task.default_max_length
        self.sizes, self.size = WindowConfig(window, window), EncoderSize(design.size, 1)
        self.dataset = self._dataset(inputs)
        self.recipe = defaults.filling(recipe, len(self.dataset.tokens))

        torch.default_generator.manual_seed(recipe.seed)
        self.network = SmallNetwork(recipe.model, design, len(self.subwords.ids), task, crf, hardware)
        self.network.label_smoothing, self.head = recipe.label_smoothing, self.network.head
        counts = np.bincount(self.dataset.windows.input_ids.values.ravel(), minlength=len(self.subwords.ids))
        self.network.counts = torch.tensor(counts, dtype=torch.float32)

    def param_groups(self, rate: float) -> dict[ParamGroup, list[nn.Parameter]]:
        return small_param_groups(self.network, rate, self.recipe.weight_decay)

    def for_prediction(self, task: Task[Any], sizes: WindowConfig) -> WindowedPipeline:
        self.network.hardware.precision = "fp32"
        return small_for_prediction(self.network, task, self.subwords, sizes)

    def save(self, folder: Path, metadata: ModelMetadata) -> None:
        # Prediction is quick in any case, and in fp32 it does not depend on the machine or the batch.
        save_small_model(folder, self.network, self.subwords, metadata._replace(precision="fp32"))


def _words(task: Task[Any], inputs: TrainInputs) -> list[list[str]]:
    """Of each training text, as the task will split it."""
    if isinstance(task, TokenClassification):
        return [words_at(example.text, task.words(example)) for example in inputs.train.examples]
    sides = (side for example in inputs.train.examples for side in (example.text, example.pair) if side)
    return list(map(words_of, sides))


def small_param_groups(network: nn.Module, rate: float, decay: float) -> dict[ParamGroup, list[nn.Parameter]]:
    """Every part starts from nothing, so all learn at one rate."""
    groups: dict[ParamGroup, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = "weight" in name
        groups.setdefault(ParamGroup(True, rate, decay * decays), []).append(parameter)
    return groups


def fit(inputs: TrainInputs) -> TrainResult:
    return trainer.fit(inputs, SmallSetup)
