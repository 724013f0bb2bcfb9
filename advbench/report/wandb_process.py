"""A child process for offline W&B logging, whose start-up overlaps with the import of torch."""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import IO, Any, cast

from advbench.report import wandb_client

# Takes the name of a method of `WandbClient`, and that method's arguments.
type ClientCall = Callable[..., Any]


class WandbProcess:
    """A `WandbClient` in a child process, which exits when this process does."""

    def __init__(self) -> None:
        self.environment = _get_environment()
        # -P keeps the script's directory off `sys.path`. In its own session, it gets no Ctrl-C.
        self._process = subprocess.Popen(
            [sys.executable, "-P", wandb_client.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self._requests = cast(IO[str], self._process.stdin)
        self._responses = cast(IO[str], self._process.stdout)
        # A `KeyboardInterrupt` cannot separate a request from its response on another thread.
        self._executor = ThreadPoolExecutor(1)
        atexit.register(self.close)

    def is_available(self) -> bool:
        """Wait for the child's start-up, and return whether it accepts calls."""
        return self._process.poll() is None and self._ready_line.result() == "ready\n"

    def call(self, method: str, *arguments: Any) -> Any:
        request = json.dumps([method, arguments], default=_convert_to_json)
        response = self._executor.submit(self._exchange_lines, request).result()
        if not response:
            raise ChildProcessError(f"logger: the W&B process exited during {method}")
        value, error_traceback = json.loads(response)
        if error_traceback:
            raise RuntimeError(f"logger: W&B failed in {method}\n{error_traceback}")
        return value

    def close(self) -> None:
        """The end of its input stops the child. Finished runs are complete on disk before that."""
        with suppress(BrokenPipeError):
            self._requests.close()

    @cached_property
    def _ready_line(self) -> Any:
        return self._executor.submit(self._responses.readline)

    def _exchange_lines(self, request: str) -> str:
        with suppress(BrokenPipeError):
            print(request, file=self._requests, flush=True)
        return self._responses.readline()


_processes: list[WandbProcess] = []


def start_wandb_process() -> None:
    """Start the process that later offline runs use, unless one has the same environment."""
    if _processes and _processes[0].environment != _get_environment():
        _processes.pop().close()
    if not _processes:
        with suppress(OSError):  # `connect_client` has a fallback.
            _processes.append(WandbProcess())


def connect_client(*, is_offline: bool) -> ClientCall:
    """The child process, if one started. Online runs stay here, where W&B has the terminal."""
    for process in _processes:
        if is_offline and process.environment == _get_environment() and process.is_available():
            return process.call
    client = wandb_client.WandbClient()
    return lambda method, *arguments: getattr(client, method)(*arguments)


def _get_environment() -> dict[str, str]:
    """The variables that configure W&B, except those that `WandbClient` sets."""
    own_names = ("WANDB_ERROR_REPORTING", "WANDB_DATA_DIR")
    names = (name for name in os.environ if name.startswith("WANDB_") and name not in own_names)
    return {name: os.environ[name] for name in names}


def _convert_to_json(value: Any) -> Any:
    """For the cells of a task's tables, which may be NumPy scalars, tensors or paths."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
