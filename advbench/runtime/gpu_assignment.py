"""Spread the parallel jobs of a sweep over a machine's GPUs.

A job holds a file lock, its lease, for each GPU that it uses. The operating system releases the
locks of a process that is killed, so a GPU's load is the number of its leases that are locked.
"""

import gc
import hashlib
import os
import platform
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from advbench.runtime import ranks
from advbench.runtime.devices import select_device

# The GPUs on which this process has run a job, and so already has a CUDA context.
_used_indices: set[int] = set()


@contextmanager
def assign_gpu(lease_directory: Path, device_name: str, device_count: int) -> Iterator[str]:
    """Yield the name of a job's device: the GPU with the fewest jobs, unless the job names one.

    That GPU is also CUDA's current device, on which a user's `.cuda()` puts a model.

    Args:
        lease_directory: The same for all jobs of the sweep. Several machines may share it.
        device_name: The job's `device` setting.
        device_count: The job's `devices` setting. Its ranks always use the first GPUs.
    """
    device = select_device(device_name)
    gpu_count = torch.cuda.device_count()
    if device.type != "cuda" or gpu_count < 2 or ranks.get_world_size() > 1:
        yield device_name
        return
    ranks.check_device_count(device_count, device)
    lease_directory.mkdir(exist_ok=True)
    prefixes = [_get_lease_prefix(index) for index in range(gpu_count)]
    with ExitStack() as stack:
        with FileLock(lease_directory / "assignment.lock"):
            loads = [_count_leases(lease_directory, prefix) for prefix in prefixes]
            if device_count > 1:
                indices = list(range(device_count))
            elif device.index is not None:
                indices = [device.index]
            else:
                indices = [min(range(gpu_count), key=lambda i: (loads[i], i not in _used_indices))]
            for index in indices:
                lease_path = lease_directory / f"{prefixes[index]}-{uuid.uuid4().hex}.lock"
                stack.enter_context(FileLock(lease_path))
        _used_indices.add(indices[0])
        torch.cuda.set_device(indices[0])
        stack.callback(_release_memory)
        yield f"cuda:{indices[0]}"


def _get_lease_prefix(index: int) -> str:
    """Names the physical GPU, as jobs may differ in `CUDA_VISIBLE_DEVICES` and so in its index."""
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_id = visible_ids.split(",")[index].strip() if visible_ids else index
    return hashlib.sha256(f"{platform.node()}/{gpu_id}".encode()).hexdigest()[:16]


def _count_leases(lease_directory: Path, prefix: str) -> int:
    """The number of running jobs with a lease on a GPU. The leases of other jobs are deleted."""
    lease_count = 0
    for path in list(lease_directory.glob(f"{prefix}-*.lock")):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            lease_count += 1
        else:
            path.unlink(missing_ok=True)
    return lease_count


def _release_memory() -> None:
    """The next job on this GPU may be another process's, which cannot use this one's cache."""
    gc.collect()
    with suppress(RuntimeError):  # A CUDA error of the job, which has reported it, persists.
        torch.cuda.empty_cache()
