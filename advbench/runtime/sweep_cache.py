"""An in-memory cache that a sweep's job passes on to the next job in the same process."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

type Cache = dict[Hashable, Any]

# The entries that the last job used, by the identifier of its launch.
_previous_job_cache: dict[str, Cache] = {}
# While a job runs: the entries that it inherited, and those that it has used.
_active_caches: list[tuple[Cache, Cache]] = []


@contextmanager
def open_sweep_cache(launch_id: str) -> Iterator[None]:
    """Enable the cache for one job. Entries that it does not use are dropped, to bound memory."""
    inherited = _previous_job_cache.pop(launch_id, {})
    _previous_job_cache.clear()
    _active_caches.append((inherited, {}))
    try:
        yield
    finally:
        _previous_job_cache[launch_id] = _active_caches.pop()[1]


def get_or_compute[Value](key: Hashable, compute: Callable[[], Value]) -> Value:
    """A deep copy of the value for `key`, which must determine it. Outside a sweep, `compute()`."""
    if not _active_caches:
        return compute()
    inherited, used = _active_caches[-1]
    if key not in used:
        used[key] = inherited[key] if key in inherited else compute()
    return copy.deepcopy(used[key])
