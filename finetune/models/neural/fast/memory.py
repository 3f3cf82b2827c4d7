"""How a process that computes on the CPU holds its memory. These last for the process, so only ours sets them."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's names for them


def keep_freed_memory() -> None:
    """glibc hands each batch's memory back to the system, and faulting it in again costs a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)


def keep_few_kernels() -> None:
    """oneDNN keeps a kernel for each shape that it meets, so memory would grow with the length of a stream.

    It reads these at its first product. Training meets the same shapes again and again, and is left the default.
    """
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "128")
