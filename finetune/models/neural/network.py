"""A pretrained encoder with its stock head."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from finetune.encoding.packs import Pack
from finetune.models.neural.attention import Flash, Shelves, use_packed_attention
from finetune.models.neural.base_network import BaseNetwork, mean_by
from finetune.models.neural.batch import Batch
from finetune.models.neural.families import PACKED
from finetune.models.neural.hardware import Hardware
from finetune.models.neural.precision import mix_precision
from finetune.models.neural.pretrained import Transformer, first_position
from finetune.tasks.task import Task

NARROWEST = 8  # Funnel pools its rows, and fails on shorter ones
CPU_TOKEN_STEP = 16  # oneDNN compiles a kernel for each new shape, and keeps it in memory


class Network(BaseNetwork[Flash | Shelves]):
    def __init__(self, transformer: Transformer, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__(task, crf, hardware)
        self.transformer = transformer
        config = transformer.config
        self.is_packed = config.model_type in PACKED and not getattr(config, "is_decoder", False)
        self.has_flash = (
            self.is_packed and hardware.has_flash and config.hidden_size // config.num_attention_heads % 8 == 0
        )
        self.has_bf16_body = self.is_packed and hardware.precision == "bf16"
        self._first_position = first_position(transformer)
        on_cpu = hardware.device.type == "cpu"
        self._bf16_modules = mix_precision(transformer, on_cpu) if self.has_bf16_body else set()
        if self.is_packed:
            use_packed_attention(transformer)
        elif transformer._supports_sdpa and hardware.device.type != "mps":
            transformer.set_attn_implementation("sdpa")

    def bf16_parameters(self) -> set[nn.Parameter]:
        return {parameter for module in self._bf16_modules for parameter in module.parameters(recurse=False)}

    def inputs(self, pack: Pack, weight: float = 1.0) -> tuple[Batch, Flash | Shelves]:
        device = self.hardware.device
        if self.is_packed and self.training and device.type == "cpu":
            pack = pack.rounded(CPU_TOKEN_STEP, self.by_token)
        batch, longest = Batch.of(pack, weight).to(device), int(np.diff(pack.bounds).max())
        if self.has_flash:
            return batch, Flash(batch.bounds, longest)
        return batch, Shelves.of(pack.bounds, device) if self.is_packed else Shelves(longest)

    def forward(self, batch: Batch, layout: Flash | Shelves) -> Tensor:
        device, precision = self.hardware
        casts = precision != "fp32" and not self.has_bf16_body
        with torch.autocast(device.type, self.hardware.dtype) if casts else torch.autocast("cpu", enabled=False):
            logits: Tensor = self._packed(batch, layout) if self.is_packed else self._padded(batch, layout.longest)
        return logits.float()

    def _packed(self, batch: Batch, layout: Flash | Shelves) -> Any:
        model, heads = self.transformer, PACKED[self.transformer.config.model_type]
        inputs = {"input_ids": batch.ids[None], "position_ids": batch.positions[None] + self._first_position}
        if hasattr(model.config, "type_vocab_size"):
            inputs["token_type_ids"] = batch.types[None].clamp(max=model.config.type_vocab_size - 1)
        hidden = model.base_model(**inputs, layout=layout).last_hidden_state.squeeze(0)  # (tokens, hidden)
        if self.by_token:
            return heads.token(model, hidden.float())
        if getattr(model.config, "classifier_pooling", None) == "mean":
            pooled = mean_by(batch.token_windows(), hidden.float(), len(batch.picks))
        else:
            pooled = hidden.index_select(0, batch.picks).float()
        return heads.text(model, pooled[:, None])

    def _padded(self, batch: Batch, width: int) -> Tensor:
        config = self.transformer.config
        if config.model_type == "fnet":  # it takes no mask, so padding would change its answers
            return torch.cat([self._alone(batch, start, end) for start, end in pairwise(batch.bounds.tolist())])
        mask = (
            torch.arange(max(width, NARROWEST), device=batch.ids.device) < batch.bounds.diff()[:, None]
        )  # (windows, width)
        if getattr(config, "summary_type", None) == "last":  # XLNet's head reads the end of the row
            mask = mask.flip(1)
        padding = torch.full_like(mask, config.pad_token_id or 0, dtype=torch.int64)
        inputs = {"input_ids": padding.masked_scatter(mask, batch.ids), "attention_mask": mask.long()}
        if batch.types.any():
            inputs["token_type_ids"] = torch.zeros_like(padding).masked_scatter(mask, batch.types)
        logits: Tensor = self.transformer(**inputs).logits
        return logits[mask] if self.by_token else logits

    def _alone(self, batch: Batch, start: int, end: int) -> Tensor:
        logits: Tensor = self.transformer(
            batch.ids[None, start:end], token_type_ids=batch.types[None, start:end]
        ).logits
        return logits[0] if self.by_token else logits
