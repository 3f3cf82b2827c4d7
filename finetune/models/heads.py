"""Heads: from hidden states to logits, and from logits to a loss. A new one is a class here and a row of HEADS."""

from math import inf
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from finetune.crf.loss import CRF, numpy_loss
from finetune.fast.fast_paths import FastPaths
from finetune.fast.triton_crf import triton_loss
from finetune.tasks.base import POOLING_SHARPNESS, HeadSpec, Task
from finetune.tokenization.packing import IGNORE_INDEX, Batch, mean_by

CRF_WEIGHT = 0.25
CRF_SHARPNESS = 2.0  # lets the CRF be sure without pulling against the smoothed labels
INTENT_WEIGHT = 0.25  # intents are learned long before slots are


class Head(nn.Module):
    """A stock head's layers are the network's own, so that plain transformers loads them. Only its loss is here."""

    per_token: ClassVar[bool] = False
    class_weights: Tensor | None  # (num_labels,)

    def __init__(self, spec: HeadSpec, hidden_size: int, fast_paths: FastPaths) -> None:
        super().__init__()
        self.spec, self.fast_paths, self.label_smoothing = spec, fast_paths, 0.0
        self.register_buffer("class_weights", None, persistent=False)
        if not spec.is_stock:
            self.classifier = nn.Linear(hidden_size, spec.num_labels)

    def forward(self, hidden_states: Tensor, batch: Batch) -> Tensor:
        """(tokens, hidden) to (tokens, num_labels) if `per_token`, and else to (windows, num_labels)."""
        logits: Tensor = self.classifier(hidden_states if self.per_token else batch.mean_tokens(hidden_states))
        return logits

    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        """Summed over the batch. Labels that are IGNORE_INDEX are unknown, and add nothing."""
        raise NotImplementedError

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Against class ids (rows,) or probabilities (rows, num_labels). A row weighs what its true class does."""
        is_soft = labels.is_floating_point()
        known = labels.clamp(min=0)
        losses = functional.cross_entropy(
            logits, known if is_soft else labels, reduction="none", label_smoothing=self.label_smoothing
        )
        if is_soft:
            losses = losses.where(labels[:, 0] != IGNORE_INDEX, 0)
        if self.class_weights is not None:
            losses = losses * (known @ self.class_weights if is_soft else self.class_weights[known])
        return losses.sum()


class TokenHead(Head):
    """Partial labels are (tokens, 1 + num_labels): one class id that the gold allows, then a flag for each such."""

    per_token = True

    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        if not _are_partial(labels):
            return self.cross_entropy(logits, labels)
        candidates, log_probabilities = labels[:, 1:] != 0, logits.log_softmax(dim=1)
        marginal = log_probabilities.masked_fill(~candidates, -inf).logsumexp(dim=1)
        smoothed = marginal.lerp(log_probabilities.mean(dim=1), self.label_smoothing)
        return -smoothed.where(~candidates.all(dim=1), 0).sum()


class CRFHead(TokenHead):
    """The CRF reads each word's first subword, and needs a tag for every word within `word_offsets`.

    Of soft labels, it takes the largest.
    """

    def __init__(self, spec: HeadSpec, hidden_size: int, fast_paths: FastPaths) -> None:
        super().__init__(spec, hidden_size, fast_paths)
        assert spec.allowed
        self.crf = CRF(spec.allowed)

    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        # The CRF's loss alone would leave the model useless to a plain argmax, which is what `pipeline` does.
        token_loss = super().loss(logits, labels, batch)
        emissions, tags = logits.index_select(0, batch.first_subwords), labels[batch.first_subwords]
        compute = triton_loss if "triton_crf" in self.fast_paths else numpy_loss
        tags, candidates = (tags[:, 0].long(), tags[:, 1:] != 0) if _are_partial(tags) else (tags, None)
        if tags.is_floating_point():
            tags = tags.argmax(dim=1).where(tags[:, 0] != IGNORE_INDEX, IGNORE_INDEX)
        crf_loss: Tensor = self.crf(emissions, tags, batch.word_offsets, CRF_SHARPNESS, compute, candidates)
        return (token_loss + CRF_WEIGHT * crf_loss) / 2


class ClassificationHead(Head):
    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        pooled = _per_example(logits, batch)
        if (background := self.spec.background) is not None:
            margins = logits - logits[:, background, None]
            pooled = pooled + (_soft_maximum(margins, batch) - _per_example(margins, batch))
        return self.cross_entropy(pooled, labels)


class IntentHead(ClassificationHead):
    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        return INTENT_WEIGHT * super().loss(logits, labels, batch)


class MultilabelHead(Head):
    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        pooled = _soft_maximum(logits, batch) if self.spec.any_window else _per_example(logits, batch)
        losses = functional.binary_cross_entropy_with_logits(
            pooled, labels.float(), reduction="none", pos_weight=self.class_weights
        )
        return losses.where(labels != IGNORE_INDEX, 0).sum()


class RegressionHead(Head):
    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        losses = (_per_example(logits, batch) - labels) ** 2
        return losses.where(labels != IGNORE_INDEX, 0).sum()


def _are_partial(labels: Tensor) -> bool:
    return labels.ndim == 2 and not labels.is_floating_point()


def _per_example(logits: Tensor, batch: Batch) -> Tensor:
    """(windows, num_labels): the mean over each example's windows, and then filler."""
    return mean_by(batch.example_ids, logits, len(logits))


def _soft_maximum(logits: Tensor, batch: Batch) -> Tensor:
    """Like `_per_example`, but by the soft maximum that the task answers with."""
    groups = batch.example_ids[:, None].expand_as(logits)
    peaks = logits.new_zeros(logits.shape).scatter_reduce(0, groups, logits.detach(), "amax", include_self=False)
    means = _per_example((POOLING_SHARPNESS * (logits - peaks.gather(0, groups))).exp(), batch)
    return peaks + means.clamp(min=1e-9).log() / POOLING_SHARPNESS  # only filler has a mean of 0


# Those on whole texts go by the name of transformers' problem_type.
HEADS: dict[str, type[Head]] = {
    "token": TokenHead,
    "crf": CRFHead,
    "intent": IntentHead,
    "single_label_classification": ClassificationHead,
    "multi_label_classification": MultilabelHead,
    "regression": RegressionHead,
}


def build_heads(task: Task[Any], crf: bool, hidden_size: int, fast_paths: FastPaths) -> list[Head]:
    return [HEADS[spec.kind](spec, hidden_size, fast_paths) for spec in task.heads(crf)]
