"""CUDA's flash attention and graphs, imitated on a CPU, so that the code around them runs on every machine."""

import contextlib
from types import SimpleNamespace

import torch
import torch._dynamo  # these two read at import what is replaced here
import torch.utils.flop_counter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from finetune.fast.fast_paths import DEVICE_TYPES


def flash_attention(q, k, v, bounds, _, longest, __, dropout, *___, scale, window_size_left, window_size_right):
    assert q.dtype != torch.float32, "FlashAttention only support fp16 and bf16 data type"
    places = torch.arange(len(q))
    windows = torch.bucketize(places, bounds[1:], right=True)
    mask = windows[:, None] == windows
    if window_size_left is not None:
        mask = mask & ((places[:, None] - places).abs() <= window_size_left)
    scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()).mul(scale).masked_fill(~mask, -torch.inf)
    weights = torch.nn.functional.dropout(scores.softmax(-1), dropout)
    return (torch.einsum("hqk,khd->qhd", weights, v.float()).to(q.dtype),)


class Graph(TorchDispatchMode):
    """As on a card, recording changes no tensor and can read none, and a replay forgets the Python around it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **keywords or {})
        if operation._schema.is_mutable:
            result = (keywords or {}).get("out", arguments[0]) if operation._schema.returns else None
        else:
            result = operation(*arguments, **keywords or {})
        self.calls.append((operation, arguments, keywords or {}, result))
        return result

    def replay(self):
        with torch.no_grad():
            for operation, arguments, keywords, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **keywords)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Stream:
    def __init__(self, *_):
        pass

    wait_stream = synchronize = __init__


@contextlib.contextmanager
def recording(graph, *_, **__):
    with torch.random.fork_rng(devices=[]), graph:
        yield


def offer(monkeypatch, *names):
    """Let the CPU try these paths."""
    for name in names:
        monkeypatch.setitem(DEVICE_TYPES, name, "cpu")


def imitate_cuda(monkeypatch):
    offer(monkeypatch, "flash_attention", "cuda_graphs")
    monkeypatch.setitem(DEVICE_TYPES, "strip_dropout", "none")  # it draws on the host
    generator = SimpleNamespace(graphsafe_set_state=lambda _: None, clone_state=lambda: None)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_attention)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    stand_ins = {
        "Stream": Stream,
        "current_stream": Stream,
        "stream": contextlib.nullcontext,
        "current_device": lambda: 0,
        "default_generators": [generator],
        "graph_pool_handle": lambda: None,
        "CUDAGraph": Graph,
        "graph": recording,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
