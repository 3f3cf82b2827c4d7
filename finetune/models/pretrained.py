"""Loading and saving through transformers, which is imported late, since small networks do without it."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer, pre_tokenizers
from torch import nn

from finetune.crf.loss import CRF
from finetune.errors import UserError, first_line
from finetune.models.metadata import ACTIVATION_KEYS, MARK
from finetune.registry import CRF_FILE, TOKENIZER_FILE
from finetune.tasks.base import Task
from finetune.tokenization.tokenizer import SubwordTokenizer, Template, plain_encoder

Transformer = Any  # a PreTrainedModel, whose attributes differ by family
# Buffers, and tables that a checkpoint holds although its own configuration turns them off, as DeBERTa-v3's do.
_IDLE = r"pooler\.|_ids$|inv_freq$|\.(attn|attention)\.(masked_)?bias$|\._weight$|(position|token_type)_embeddings\."


@contextmanager
def quietly() -> Iterator[None]:
    """We check loaded weights ourselves, so the reports and bars of transformers are noise."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(what: str, folder: Path) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:  # each file format raises its own
        raise UserError(f"transformers cannot load the {what} in {folder}: {first_line(error)}") from error


def load_transformer(folder: Path, per_token: bool) -> tuple[Transformer, set[str]]:
    """The model in fp32, whatever its file holds, and the names of the head's weights that the file lacks."""
    import transformers

    auto = (
        transformers.AutoModelForTokenClassification if per_token else transformers.AutoModelForSequenceClassification
    )
    with _loading("model", folder):
        # Naming the attention keeps a config.json from asking for a kernel, which is code, from the hub.
        transformer, report = auto.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=False,
            output_loading_info=True,
            return_dict=True,
            output_attentions=False,
            output_hidden_states=False,
            chunk_size_feed_forward=0,
        )
    with _loading("tokenizer", folder):
        _embed_added_tokens(transformer, folder)
    vars(transformer.config).pop("torchscript", None)  # by which older versions of transformers answer in tuples
    missing = set(report["missing_keys"])
    lost = sorted(name for name in missing if in_body(transformer, name) and ".pooler." not in name)
    if lost:
        raise UserError(f"The weights in {folder} lack {lost[0]}, so they do not fit its config.json.")
    if unused := sorted(name for name in report["unexpected_keys"] if _is_needed(transformer, name)):
        raise UserError(
            f"The encoder in {folder} has weights that this version of transformers would leave out, such as "
            f"{unused[0]}, so its answers would be wrong. Check its config.json, or give another model."
        )
    return transformer, missing


def _is_needed(transformer: Transformer, name: str) -> bool:
    """Whether a weight of the file lies within a part of the encoder, as a pretraining head does not."""
    part = name.removeprefix(transformer.base_model_prefix + ".").partition(".")[0]
    return part in dict(transformer.base_model.named_children()) and not re.search(_IDLE, name)


def _embed_added_tokens(transformer: Transformer, folder: Path) -> None:
    """Tokens that were added to the tokenizer alone get the mean embedding, which is the same at every load."""
    rows = getattr(transformer.config, "vocab_size", 0)
    added = {number for number in _added_ids(folder) if number >= rows}
    if rows and added and added == set(range(rows, rows + len(added))):  # after a gap, it is another model's tokenizer
        with torch.random.fork_rng(devices=[]):
            table = transformer.resize_token_embeddings(rows + len(added), mean_resizing=False).weight.data
        table[rows:] = table[:rows].mean(0)


def _added_ids(folder: Path) -> set[int]:
    """From the files, since a large tokenizer takes seconds to load."""
    paths = (folder / name for name in (TOKENIZER_FILE, "tokenizer_config.json", "added_tokens.json"))
    whole, config, added = (path.read_text(encoding="utf-8") if path.is_file() else "{}" for path in paths)
    start = re.search(r'"added_tokens":\s*', whole)  # the vocabulary after it is slow to parse
    ids = [token["id"] for token in json.JSONDecoder().raw_decode(whole, start.end())[0]] if start else []
    return {*ids, *map(int, json.loads(config).get("added_tokens_decoder", ())), *json.loads(added).values()}


def in_body(transformer: Transformer, name: str) -> bool:
    """Whether a parameter belongs to the encoder, and not to its head."""
    return name.startswith(transformer.base_model_prefix + ".")


def layers_of(transformer: Transformer) -> torch.nn.ModuleList:
    """From the bottom up. Empty for an encoder whose layers share their weights."""
    depth = transformer.config.num_hidden_layers
    stacks = (part for part in transformer.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth)
    return next(stacks, torch.nn.ModuleList())


def first_position(transformer: Transformer) -> int:
    """RoBERTa and its kin count positions from just past the padding id."""
    table = getattr(getattr(transformer.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def max_input_length(transformer: Transformer) -> int:
    """From the model, since a tokenizer's own limit may be anything."""
    positions = getattr(transformer.config, "max_position_embeddings", 0)
    return int(positions) - first_position(transformer) if positions > 0 else 512


def load_tokenizer(folder: Path, transformer: Transformer | None = None) -> Any:
    import transformers

    with _loading("tokenizer", folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # With its files missing, a tokenizer loads all the same and knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{folder} holds no tokenizer. Copy the tokenizer's files there.")
    rows = getattr(transformer and transformer.config, "vocab_size", None)
    words = [number + 1 for number, token in tokenizer.added_tokens_decoder.items() if not token.special]
    if rows and (entries := max([tokenizer.vocab_size, *words])) > rows:
        raise UserError(
            f"The tokenizer in {folder} has {entries:,} entries, but its model only {rows:,}. "
            "Copy the model's own tokenizer there."
        )
    return tokenizer


def mark_word_starts(tokenizer: Any) -> None:
    """Make a byte-level tokenizer put a space before every word, as we do, for those who use it without us."""
    splitter = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    if isinstance(splitter, pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = tokenizer.add_prefix_space = tokenizer.init_kwargs["add_prefix_space"] = True


def subword_tokenizer(tokenizer: Any) -> SubwordTokenizer:
    single, pair = _template(tokenizer, "a"), _template(tokenizer, "a", "b")
    specials = dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True))
    unknown = tokenizer.pad_token_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id
    if hasattr(tokenizer, "backend_tokenizer"):
        encode = plain_encoder(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))  # of a copy
    else:
        encode = partial(_encode_in_python, tokenizer)
    return SubwordTokenizer(encode, single, pair, specials, unknown)


def _encode_in_python(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return [tokenizer.encode(text, add_special_tokens=False, verbose=False) for text in texts]


def _template(tokenizer: Any, *texts: str) -> Template:
    """Read off what the tokenizer puts around one text or two."""
    encoded = tokenizer(*texts, return_special_tokens_mask=True)
    ids, is_special = encoded["input_ids"], encoded["special_tokens_mask"]
    gaps, start = [], 0
    for text in texts:
        end = is_special.index(0, start)
        gaps.append(tuple(ids[start:end]))
        start = end + len(tokenizer.encode(text, add_special_tokens=False))
    return Template((*gaps, tuple(ids[start:])), encoded.get("token_type_ids", [0] * len(ids))[start - 1])


def last_layer(transformer: Transformer) -> nn.Linear:
    body = set(transformer.base_model.modules())
    linears = [module for module in transformer.modules() if isinstance(module, nn.Linear) and module not in body]
    return linears[-1]


def resize_head(transformer: Transformer, task: Task[Any], earlier: Task[Any] | None) -> None:
    """Resize the head for the task. Outputs that the old head's task names too keep their weights."""
    layer, config = last_layer(transformer), transformer.config
    new, old = matching_places(task.outputs, earlier.outputs if earlier else ())
    weight = torch.randn(len(task.outputs), layer.in_features) * getattr(config, "initializer_range", 0.02)
    # Before training, only regression has a scale: that of the user's numbers.
    factor, offset = (
        task.calibration[0],
        float(np.max(task.calibration[1]) - (np.max(earlier.calibration[1]) if earlier else 0)),
    )
    weight[new] = layer.weight.detach()[old] / factor
    layer.weight, layer.out_features = nn.Parameter(weight), len(task.outputs)
    if layer.bias is not None:  # plain transformers would drop one that we added
        bias = torch.zeros(len(task.outputs))
        bias[new] = (layer.bias.detach()[old] - offset) / factor
        layer.bias = nn.Parameter(bias)
    config.id2label = dict(enumerate(task.outputs))
    config.label2id = {name: number for number, name in enumerate(task.outputs)}
    config.problem_type = task.problem_type
    setattr(config, MARK, "finetune")
    for key in ACTIVATION_KEYS:  # of the old head
        vars(config).pop(key, None)
    transformer.num_labels = len(task.outputs)


def init_identity(transformer: Transformer, missing: Collection[str]) -> None:
    """Start the hidden layer of a head as the identity, where it is new or a pooler, made for another purpose."""
    for name, module in transformer.named_modules():
        is_hidden_layer = isinstance(module, nn.Linear) and module.in_features == module.out_features
        if (
            is_hidden_layer
            and module is not last_layer(transformer)
            and (f"{name}.weight" in missing or "pooler" in name)
        ):
            nn.init.eye_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


@torch.no_grad()
def fold_calibration(layer: nn.Linear, crf: CRF | None, task: Task[Any]) -> Task[Any]:
    """Move the task's scale into the head's weights, so that plain transformers applies it too. Gives the rest."""
    factor, offset = task.calibration
    folded = task.without_temperature() if layer.bias is None else task.without_calibration()
    layer.weight.mul_(factor)
    if layer.bias is not None:
        layer.bias.mul_(factor).add_(torch.as_tensor(offset - folded.calibration[1]).to(layer.bias))
    for scores in crf.parameters() if crf else ():
        scores.mul_(factor)
    return folded


@torch.no_grad()
def load_crf(crf: CRF, folder: Path, outputs: Sequence[str], known: Sequence[str]) -> None:
    """Take the scores between the tags that the saved CRF knows."""
    new, old = matching_places(outputs, known)
    try:
        saved = load_file(folder / CRF_FILE)
        crf.start[new], crf.end[new] = saved["start"][old], saved["end"][old]
        crf.transitions[new[:, None], new] = saved["transitions"][old[:, None], old]
    except (OSError, SafetensorError, KeyError, IndexError) as error:
        raise UserError(
            f"The model has a CRF, but {folder / CRF_FILE} is missing or damaged. Copy it again."
        ) from error


def matching_places(outputs: Sequence[str], known: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """The places, in each list, of the names that are in both."""
    places = {name.casefold(): place for place, name in enumerate(known)} | {
        name: place for place, name in enumerate(known)
    }
    pairs = [(new, places.get(name, places.get(name.casefold()))) for new, name in enumerate(outputs)]
    new, old = torch.tensor([pair for pair in pairs if pair[1] is not None], dtype=torch.int64).view(-1, 2).T
    return new, old


def set_dropout(network: nn.Module, rate: float | None) -> None:
    for module in network.modules() if rate is not None else ():
        if isinstance(module, nn.Dropout):
            module.p = rate  # type: ignore[assignment]
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate  # type: ignore[assignment]
