"""Reduce the time that imports take."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from advbench.report.wandb_process import start_wandb_process

WANDB_TRACKER = "advbench.runs.trackers.WandbTracker"
STDERR_DESCRIPTOR = 2


def start_tracker_process(logger_config: object) -> None:
    """Let W&B start on another core, if the config's node `logger` selects it offline."""
    if not isinstance(logger_config, dict) or logger_config.get("_target_") != WANDB_TRACKER:
        return
    if logger_config.get("mode", "offline") == "offline":
        start_wandb_process()


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Imports create a million permanent objects, and scanning them costs a second per command."""
    _register_exit_handler()
    gc.disable()
    try:
        yield
    finally:
        _freeze_objects_once()
        gc.enable()


@cache
def _freeze_objects_once() -> None:
    """If each job did this, a sweep's garbage would accumulate."""
    gc.freeze()


@cache
def _register_exit_handler() -> None:
    """Registered before the libraries are imported, it runs after their handlers."""
    atexit.register(_silence_leak_report)


def _silence_leak_report() -> None:
    """Triton, which torchvision imports, prints its frozen objects as leaks after finalization.

    Unfreezing them instead would add a second of garbage collection to the exit.
    """
    if "triton" in sys.modules:
        with suppress(OSError, ValueError):
            sys.stderr.flush()
            os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)
