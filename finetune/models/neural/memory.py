"""Keeping freed memory for the next batch."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's names for them
_LARGEST_HEAP_BLOCK = 32 << 20


@contextmanager
def recycling() -> Iterator[None]:
    """glibc hands each batch's memory back to the system, and faulting it in again costs a tenth of a CPU step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK)  # where glibc's own tuning ends up
