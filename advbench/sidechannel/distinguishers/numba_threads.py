"""Parallel Numba kernels that respect torch's thread count."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import torch


def parallel_kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `numba.njit(cache=True, parallel=True, **options)`, on `torch.get_num_threads()`.

    By default, Numba ignores OMP_NUM_THREADS, and resets torch's OpenMP pool to all cores.
    """

    def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
        kernel = numba.njit(cache=True, parallel=True, **options)(function)

        @wraps(function)
        def run_kernel(*arguments: Any) -> Any:
            thread_count = torch.get_num_threads()
            numba.set_num_threads(min(thread_count, vars(numba.config)["NUMBA_NUM_THREADS"]))
            if torch.get_num_threads() != thread_count:
                torch.set_num_threads(thread_count)
            return kernel(*arguments)

        return run_kernel

    return compile_lazily
