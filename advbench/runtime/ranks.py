"""Data parallelism over several devices, with one process (rank) per device.

Rank 0 runs the job and sends pickled functions to the other ranks, which run nothing else. So no
other rank repeats a sweep, writes a file or generates a secret.
"""

import atexit
import io
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist

from advbench.errors import InputError, check_argument, get_first_line

# Workers block in `broadcast_object_list` for as long as rank 0 runs single-process stages.
TIMEOUT = timedelta(days=7)
CPU = torch.device("cpu")
# Objects that this rank keeps between calls of `run_on_all_ranks`.
worker_state: dict[str, Any] = {}
# The key in `worker_state` that marks a process group whose collectives are out of step.
BROKEN_KEY = "broken"


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if dist.is_initialized() else 0


def get_local_device(device: torch.device) -> torch.device:
    """This rank's device of the same type as `device`."""
    if get_world_size() > 1 and device.type == "cuda":
        return torch.device("cuda", get_local_rank())
    return device


def run_on_all_ranks[Output](
    function: Callable[[], Output], local_function: Callable[[], Output] | None = None
) -> list[Output]:
    """Each rank's return value of `function`. Rank 0 calls `local_function` instead, if given."""
    local_function = local_function or function
    if get_world_size() == 1:
        return [local_function()]
    buffer = io.BytesIO()
    torch.save(function, buffer, pickle_module=cloudpickle)
    outputs: list[Any] = [None] * get_world_size()
    try:
        dist.broadcast_object_list([(sys.path, buffer.getvalue())], device=CPU)
        local_output = local_function()
        dist.gather_object(None, outputs)
    except BaseException as error:
        worker_state[BROKEN_KEY] = True
        if isinstance(error, RuntimeError) and "by peer" in str(error):
            raise ConnectionError("another rank stopped; see its message, if any") from error
        raise
    return [local_output, *outputs[1:]]


def average(tensors: Iterable[torch.Tensor]) -> None:
    """All-reduce each tensor to its mean, in place: for a module with manual optimization."""
    if (world_size := get_world_size()) > 1:
        for tensor in tensors:
            dist.all_reduce(tensor.div_(world_size))


def check_device_count(device_count: int, device: torch.device) -> None:
    """Raise `ConfigError` unless this machine can run `device_count` ranks on `device`."""
    limits = {"cuda": torch.cuda.device_count(), "cpu": 2 * (os.cpu_count() or 1)}
    limit = limits.get(device.type, 1)
    problem = f"{device_count} is more than this machine's limit of {limit}"
    check_argument(device_count <= limit, "devices", problem)
    problem = "with several devices, select GPUs with CUDA_VISIBLE_DEVICES"
    check_argument(device_count == 1 or not device.index, "device", problem)


def join_process_group(address: str = "env://") -> bool:
    """Join ranks that are already running. Rank 0 returns True; the others serve it, then False."""
    _initialize_process_group(address, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    atexit.register(_leave_process_group)
    if get_rank():
        _serve_requests()
    return get_rank() == 0


@contextmanager
def spawn_workers(device_count: int) -> Iterator[None]:
    """Start the other ranks on this machine for this context, unless torchrun has started them."""
    with ExitStack() as stack:
        if dist.is_initialized():
            problem = "the process group failed in an earlier job"
            check_argument(BROKEN_KEY not in worker_state, "devices", problem)
        elif device_count > 1:
            _start_workers(stack, device_count)
        yield


def _leave_process_group() -> None:
    if get_rank() == 0 and BROKEN_KEY not in worker_state:
        dist.broadcast_object_list([None], device=CPU)
    dist.destroy_process_group()


def _serve_requests() -> None:
    while True:
        messages: list[Any] = [None]
        try:
            dist.broadcast_object_list(messages, device=CPU)
        except RuntimeError:  # Rank 0 has exited.
            return
        if messages[0] is None:
            return
        import_paths, pickled_function = messages[0]
        sys.path += [path for path in import_paths if path not in sys.path]  # For users' classes.
        map_location = {"cuda:0": f"cuda:{get_local_rank()}"}
        try:
            # The pickle is the job's own code, from rank 0.
            function = torch.load(io.BytesIO(pickled_function), map_location, weights_only=False)
            dist.gather_object(function())
        except (InputError, RuntimeError) as error:
            if "by peer" not in str(error):
                print(f"error: rank {get_rank()}: {get_first_line(error)}", file=sys.stderr)
            raise SystemExit(1) from None


@contextmanager
def _bind_to_loopback() -> Iterator[None]:
    """Override the interfaces that a cluster's environment names for its multi-node jobs."""
    from unittest.mock import patch

    interface = "lo" if sys.platform == "linux" else "lo0"
    # To NCCL, a name without "=" is a prefix.
    variables = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    with patch.dict(os.environ, variables):
        os.environ.pop("NCCL_COMM_ID", None)  # It would name the address to listen on.
        yield


def _start_workers(stack: ExitStack, world_size: int) -> None:
    # The rendezvous is a file in a private directory, so nothing listens on the network.
    address = Path(stack.enter_context(TemporaryDirectory()), "ranks").as_uri()
    stack.enter_context(_bind_to_loopback())
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(max(1, torch.get_num_threads() // world_size))
    environment = os.environ | {
        "WORLD_SIZE": str(world_size),
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    workers = []
    for rank in map(str, range(1, world_size)):
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "advbench.runtime.worker", address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | {"RANK": rank, "LOCAL_RANK": rank},
            start_new_session=True,
        )
        workers.append(stack.enter_context(worker))
    if not all(worker.stdout and worker.stdout.read(1) for worker in workers):
        raise ConnectionError("another rank did not start; see its message")
    _initialize_process_group(address, 0, world_size)
    stack.callback(dist.destroy_process_group)
    stack.callback(worker_state.clear)


def _initialize_process_group(address: str, rank: int, world_size: int) -> None:
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    if torch.cuda.device_count() > (local_rank := int(os.environ.get("LOCAL_RANK", 0))):
        torch.cuda.set_device(local_rank)
    dist.init_process_group(backend, address, TIMEOUT, world_size=world_size, rank=rank)
