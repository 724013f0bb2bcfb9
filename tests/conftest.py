import os
import sys

import pytest
import torch
from hypothesis import settings

from advbench.cli import main
from tests import helpers

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def gpu_settings():
    """Hide the machine's GPUs from this process and its subprocesses, so that `auto` is the CPU.

    Tests compare with values from a CPU, in float32. Yields what the `cuda` fixture restores.
    """
    originals = (
        os.environ.get("CUDA_VISIBLE_DEVICES"),
        torch.cuda.is_available,
        torch.cuda.device_count,
    )
    with pytest.MonkeyPatch.context() as patch:
        if torch.cuda.is_available():
            torch.cuda.init()  # CUDA reads the variable only once.
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch.cuda, "device_count", lambda: 0)
        if torch.backends.mps.is_available():
            patch.setattr(torch.backends.mps, "is_available", lambda: False)
        yield originals


@pytest.fixture
def cuda(gpu_settings, monkeypatch):
    """Make the machine's CUDA devices visible to this test, or skip it."""
    visible_ids, is_available, get_device_count = gpu_settings
    if not is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible_ids is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_ids)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", get_device_count)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def advbench(monkeypatch, capsys):
    """Run the command in this process. Returns its exit code, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["advbench", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def photos(tmp_path):
    helpers.save_images(tmp_path / "photos", ["a.png", "b.png", "c.png", "d.png"])
    return tmp_path / "photos"
