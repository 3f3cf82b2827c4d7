"""Which parts of an encoder compute in bf16. Holding their weights in bf16 saves autocast's copies."""

import torch
from torch import nn

from finetune.fast.paths import FastPaths
from finetune.models.pretrained import Transformer


def mix_precision(transformer: Transformer, on_cpu: bool, fast_paths: FastPaths) -> set[nn.Module]:
    """Add the casts between the parts, and give the modules whose weights belong in bf16.

    The head stays in fp32. So do the embeddings, and the norms on a CPU: their gradients are sums over many tokens,
    which torch would add up in bf16 and get wrong by a third.
    """
    embeddings = transformer.base_model.embeddings
    layers = set(transformer.base_model.modules()) - set(embeddings.modules())
    norms = {module for module in layers if on_cpu and isinstance(module, nn.LayerNorm)}
    for module in (embeddings, *norms):
        module.register_forward_hook(lambda _, __, output: output.bfloat16() if "bf16_weights" in fast_paths else None)
    for norm in norms:
        norm.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(),) if torch.is_grad_enabled() else None)
    return layers - norms
