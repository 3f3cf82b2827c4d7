"""An encoder, its stock head and perhaps a CRF: a batch to logits or to a loss."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.encoding.packs import IGNORED, Pack
from finetune.models.neural.attention import Flash, Shelves, use_packed_attention
from finetune.models.neural.batch import Batch
from finetune.models.neural.crf import CRF
from finetune.models.neural.families import PACKED, token_head
from finetune.models.neural.hardware import Hardware
from finetune.models.neural.memory import keep_freed_memory
from finetune.models.neural.precision import mix_precision
from finetune.models.neural.pretrained import Transformer, first_position
from finetune.tasks.task import Task

CRF_WEIGHT = 0.25
CRF_SHARPNESS = 2.0  # lets the CRF be sure without pulling against the smoothed labels
NARROWEST = 8  # Funnel pools its rows, and fails on shorter ones
CPU_TOKEN_STEP = 16  # oneDNN compiles a kernel for each new shape, and keeps it in memory


class Network(nn.Module):
    class_weights: Tensor | None  # (outputs,)

    def __init__(self, transformer: Transformer, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__()
        self.transformer, self.hardware = transformer, hardware
        self.by_token, self.problem_type = task.by_token, task.problem_type
        self.crf = CRF(task.allowed) if crf and task.allowed else None
        self.label_smoothing = 0.0
        self.register_buffer("class_weights", None, persistent=False)
        config = transformer.config
        self.is_packed = config.model_type in PACKED and not getattr(config, "is_decoder", False)
        self.has_flash = (
            self.is_packed and hardware.has_flash and config.hidden_size // config.num_attention_heads % 8 == 0
        )
        self.has_bf16_body = self.is_packed and hardware.precision == "bf16"
        self._first_position = first_position(transformer)
        on_cpu = hardware.device.type == "cpu"
        if on_cpu:
            keep_freed_memory()
        self._bf16_modules = mix_precision(transformer, on_cpu) if self.has_bf16_body else set()
        if self.is_packed:
            use_packed_attention(transformer)
        elif transformer._supports_sdpa and hardware.device.type != "mps":
            transformer.set_attn_implementation("sdpa")

    def bf16_parameters(self) -> set[nn.Parameter]:
        return {parameter for module in self._bf16_modules for parameter in module.parameters(recurse=False)}

    def inputs(self, pack: Pack, weight: float = 1.0) -> tuple[Batch, Flash | Shelves]:
        """The arguments of `forward` and `loss`. They may end in filler."""
        device = self.hardware.device
        if self.is_packed and self.training and device.type == "cpu":
            pack = pack.rounded(CPU_TOKEN_STEP, self.by_token)
        batch, longest = Batch.of(pack, weight).to(device), int(np.diff(pack.bounds).max())
        if self.has_flash:
            return batch, Flash(batch.bounds, longest)
        return batch, Shelves.of(pack.bounds, device) if self.is_packed else Shelves(longest)

    def forward(self, batch: Batch, layout: Flash | Shelves) -> Tensor:
        """fp32 logits: (tokens, outputs) for a tagger, else (windows, outputs)."""
        device, precision = self.hardware
        casts = precision != "fp32" and not self.has_bf16_body
        with torch.autocast(device.type, self.hardware.dtype) if casts else torch.autocast("cpu", enabled=False):
            logits: Tensor = self._packed(batch, layout) if self.is_packed else self._padded(batch, layout.longest)
        return logits.float()

    def loss(self, batch: Batch, layout: Flash | Shelves) -> Tensor:
        logits = self(batch, layout)
        return batch.weight * (self._token_loss(logits, batch) if self.by_token else self._text_loss(logits, batch))

    def _packed(self, batch: Batch, layout: Flash | Shelves) -> Any:
        model = self.transformer
        inputs = {"input_ids": batch.ids[None], "position_ids": batch.positions[None] + self._first_position}
        if hasattr(model.config, "type_vocab_size"):
            inputs["token_type_ids"] = batch.types[None].clamp(max=model.config.type_vocab_size - 1)
        hidden = model.base_model(**inputs, layout=layout).last_hidden_state.squeeze(0)  # (tokens, hidden)
        if self.by_token:
            return token_head(model, hidden.float())
        if getattr(model.config, "classifier_pooling", None) == "mean":
            windows = torch.bucketize(torch.arange(len(hidden), device=hidden.device), batch.bounds[1:], right=True)
            pooled = _mean_by(windows, hidden.float(), len(batch.picks))
        else:
            pooled = hidden.index_select(0, batch.picks).float()
        return PACKED[model.config.model_type](model, pooled[:, None])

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

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over the rows that have a target. A row weighs what its true class does."""
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self.label_smoothing)
        return (losses if self.class_weights is None else losses * self.class_weights[targets.clamp(min=0)]).sum()

    def _token_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        loss = self._cross_entropy(logits, batch.targets)
        if self.crf is None:
            return loss
        # The CRF's loss alone would leave the model useless to a plain argmax, which is what `pipeline` does.
        emissions, tags = logits.index_select(0, batch.picks), batch.targets[batch.picks]
        chained: Tensor = self.crf(emissions, tags, batch.pick_bounds, CRF_SHARPNESS)
        return (loss + CRF_WEIGHT * chained) / 2

    def _text_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        pooled = _mean_by(batch.owners, logits, len(logits))  # (windows, outputs): the items, then filler
        if self.problem_type == "single_label_classification":
            return self._cross_entropy(pooled, batch.targets)
        targets = batch.targets.float()
        if self.problem_type == "regression":
            losses = (pooled - targets) ** 2
        else:
            losses = functional.binary_cross_entropy_with_logits(
                pooled, targets, reduction="none", pos_weight=self.class_weights
            )
        return losses.where(targets != IGNORED, 0).sum()


def _mean_by(groups: Tensor, rows: Tensor, count: int) -> Tensor:
    """(count, columns): the mean of the rows in each group, and zeros for an empty one."""
    sums = rows.new_zeros(count, rows.shape[1]).index_add(0, groups, rows)
    sizes = rows.new_zeros(count).index_add(0, groups, rows.new_ones(len(rows)))
    return sums / sizes.clamp(min=1)[:, None]
