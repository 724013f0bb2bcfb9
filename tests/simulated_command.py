"""The `advbench` command on the simulated device, which the product does not know about."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any
from unittest.mock import patch

import torch

from advbench.cli import main
from tests.simulated_device import DEVICE_TYPE, TransferCounts, count_transfers, run_in_simulator


def run_simulated_command(*arguments: object) -> TransferCounts:
    """Run the command with the simulated device as its device. Raises unless it succeeds."""
    return run_in_simulator(_run_command, list(map(str, arguments)))


@contextmanager
def select_simulated_device() -> Iterator[None]:
    """Inside the simulator, make runs, `evaluate` and Lightning use the simulated device."""
    # Like "cuda", it has no index, and so differs from the device of its tensors.
    device = torch.device(DEVICE_TYPE)
    with (
        patch("advbench.runs.run.select_device", return_value=device),
        patch("advbench.adversarial.tasks.notebook.select_device", return_value=device),
        _patch_lightning(torch.device(DEVICE_TYPE, 0)),
    ):
        yield


def _run_command(arguments: list[str]) -> TransferCounts:
    with (
        select_simulated_device(),
        patch.object(sys, "argv", ["advbench", *arguments]),
        patch.object(sys, "path", list(sys.path)),
        redirect_stderr(io.StringIO()) as errors,
        count_transfers() as counts,
    ):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"exit code {stop.code}: {errors.getvalue()}") from stop
    return counts


@contextmanager
def _patch_lightning(device: torch.device) -> Iterator[None]:
    """Lightning would put an accelerator that it does not know on the CPU, with CUDA's autocast."""
    from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
    from lightning.pytorch.plugins import MixedPrecision
    from lightning.pytorch.strategies import SingleDeviceStrategy
    from lightning.pytorch.trainer.connectors import accelerator_connector

    class SimulatedAccelerator(CPUAccelerator):
        def setup_device(self, device: torch.device) -> None:
            pass

        @staticmethod
        def parse_devices(devices: Any) -> int:
            return 1

    AcceleratorRegistry.register(DEVICE_TYPE, SimulatedAccelerator, override=True)

    def choose_strategy(_connector: Any) -> SingleDeviceStrategy:
        return SingleDeviceStrategy(device)

    def create_autocast(_plugin: Any) -> torch.autocast:
        return torch.autocast(DEVICE_TYPE, torch.bfloat16, cache_enabled=False)

    with (
        patch.object(
            accelerator_connector._AcceleratorConnector, "_choose_strategy", choose_strategy
        ),
        patch.object(MixedPrecision, "autocast_context_manager", create_autocast),
    ):
        yield
