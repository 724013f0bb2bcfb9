"""Tune glibc's allocator for loops that repeatedly allocate large tensors."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MEGABYTE = 2**20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Stop glibc from returning each pass's activations to the kernel.

    The resulting page faults take a quarter of a ResNet-50 attack on a CPU. Afterwards the
    thresholds are those that glibc's own heuristic reaches in a process that frees large blocks.
    """
    if _glibc is None:
        yield
        return
    _glibc.mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
    _glibc.mallopt(M_TRIM_THRESHOLD, 2000 * MEGABYTE)
    try:
        yield
    finally:
        _glibc.mallopt(M_TRIM_THRESHOLD, 64 * MEGABYTE)


def release_freed_memory() -> None:
    """Return the heap's free pages to the kernel, including those between live allocations."""
    if _glibc is not None:
        _glibc.malloc_trim(0)
