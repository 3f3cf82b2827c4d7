"""LoRA through peft. The adapters are there only while training, and are then merged into the encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from finetune.errors import UserError, needing_extra
from finetune.models.encoder import EncoderNetwork, save_side_files
from finetune.models.pretrained import Transformer

ALPHA = 32  # with this fixed, the best learning rate hardly depends on the rank
LR_FACTOR = 10  # beside the rate of full fine-tuning
# Activations are most of LoRA's memory, so a large encoder takes smaller passes: tokens times width times depth.
PASS_SIZE, MIN_PASS_TOKENS = 5_000_000, 320
_PEFT_PREFIX = "base_model.model."


class Lora:
    def __init__(self, network: EncoderNetwork, rank: int, base_model: str, revision: str | None) -> None:
        with needing_extra("lora", "--lora"):
            from peft import LoraConfig

        self._network, self._heads = network, _head_modules(network.transformer)
        in_heads = {module for head in self._heads.values() for module in head.modules()}
        targets = [
            name
            for name, module in network.transformer.named_modules()
            if isinstance(module, nn.Linear) and module not in in_heads and module.weight.requires_grad
        ]
        if not targets:
            raise UserError("No layer is left for --lora to adapt. Give fewer --frozen-layers.")
        self._config = LoraConfig(
            r=rank, lora_alpha=ALPHA, target_modules=targets, base_model_name_or_path=base_model, revision=revision
        )
        self._weights: dict[str, Tensor] = {}

    @property
    def pass_tokens(self) -> int:
        config = self._network.transformer.config
        return max(MIN_PASS_TOKENS, PASS_SIZE // int(config.hidden_size * config.num_hidden_layers))

    @contextmanager
    def training(self) -> Iterator[None]:
        from peft import LoraModel, get_peft_model_state_dict

        transformer = self._network.transformer
        adapted = LoraModel(transformer, {"default": self._config}, "default")
        for head in self._heads.values():
            head.requires_grad_()
        layers = [module for module in transformer.modules() if hasattr(module, "base_layer")]
        for layer in layers:
            layer.forward = partial(adapted_linear, layer)
            if layer.base_layer in self._network.bf16_modules:
                self._network.bf16_modules.update(layer.modules())
        yield
        for layer in layers:
            del layer.forward  # a cycle, which would keep the encoder in memory beside the saved one
        self._weights = get_peft_model_state_dict(transformer, save_embedding_layers=False)
        adapted.merge_and_unload()

    def save(self, folder: Path) -> None:
        """As peft saves it, with the head as it is now."""
        weights = dict(self._weights)
        for name, head in self._heads.items():
            weights |= head.state_dict(prefix=f"{name}.")
        self._config.modules_to_save = list(self._heads)
        self._config.task_type = "TOKEN_CLS" if self._network.heads[0].per_token else "SEQ_CLS"
        self._config.inference_mode = True
        self._config.save_pretrained(str(folder))
        named = {_PEFT_PREFIX + name: tensor.contiguous() for name, tensor in weights.items()}
        save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})
        save_side_files(folder, self._network)


def adapted_linear(layer: Any, inputs: Tensor) -> Tensor:
    """What peft's layer computes, without its two further passes over the wide output."""
    rows = inputs.flatten(0, -2)  # (tokens, in_features)
    outputs: Tensor = layer.base_layer(rows)
    low_rank = layer.lora_A["default"](rows) * layer.scaling["default"]  # (tokens, rank)
    outputs.addmm_(low_rank, layer.lora_B["default"].weight.T.to(outputs.dtype))
    return outputs.view(*inputs.shape[:-1], -1)


def _head_modules(transformer: Transformer) -> dict[str, nn.Module]:
    """Those that are trained whole. BERT keeps its pooler inside the encoder."""
    modules = {name: child for name, child in transformer.named_children() if child is not transformer.base_model}
    modules[f"{transformer.base_model_prefix}.pooler"] = getattr(transformer.base_model, "pooler", None)
    return {name: module for name, module in modules.items() if module is not None and list(module.parameters())}
