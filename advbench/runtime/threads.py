"""Parallelism for work that releases the GIL, such as decoding and encoding images."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

MAX_THREADS = 8


def map_in_threads[Input, Output](
    function: Callable[[Input], Output], items: Iterable[Input]
) -> Iterator[Output]:
    """A lazy, ordered `map` on torch's thread count. Its buffer is bounded, to limit memory."""
    thread_count = min(torch.get_num_threads(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=2 * thread_count)
