"""Which parts of a packed encoder compute in bf16. Holding their weights in bf16 saves autocast's copies."""

from torch import nn

from finetune.models.neural.pretrained import Transformer


def mix_precision(transformer: Transformer, on_cpu: bool) -> set[nn.Module]:
    """Add the casts between the parts, and give the modules whose weights belong in bf16.

    The head stays in fp32. So do the embeddings, and the norms on a CPU: their gradients are sums over many tokens,
    which torch would add up in bf16 and get wrong by a third.
    """
    embeddings = transformer.base_model.embeddings
    embeddings.register_forward_hook(lambda _, __, output: output.bfloat16())
    layers = set(transformer.base_model.modules()) - set(embeddings.modules())
    norms = {module for module in layers if on_cpu and isinstance(module, nn.LayerNorm)}
    for norm in norms:
        norm.register_forward_pre_hook(lambda norm, inputs: (inputs[0].float(),) if norm.training else None)
        norm.register_forward_hook(lambda _, __, output: output.bfloat16())
    return layers - norms
