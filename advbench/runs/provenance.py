"""What produced a result: hardware, versions, commit and hashes."""

import hashlib
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from advbench.results.run_format import FORMAT_VERSION
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import get_device_name

PACKAGES = ("advbench", "torch", "torchvision", "timm", "lightning", "numpy", "pillow", "wandb")
CHECKOUT_DIRECTORY = Path(__file__).parents[2]


def describe_run(context: RuntimeContext) -> dict[str, Any]:
    """The entries of `provenance.json` that are known when a run starts."""
    return {
        "format_version": FORMAT_VERSION,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "seed": context.seed,
        "device": str(context.device),
        "device_name": get_device_name(context.device),
        "threads": torch.get_num_threads(),
        "precision": context.precision,
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
        "commit": _get_commit(),
    }


def hash_weights(model: torch.nn.Module) -> str:
    """The SHA-256 of the tensors in `state_dict` order, which is independent of file formats."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _get_commit() -> str | None:
    """advbench's own commit, with the suffix "-dirty" if it is edited; None outside a checkout."""
    if not (CHECKOUT_DIRECTORY / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=CHECKOUT_DIRECTORY, capture_output=True, text=True)
    return process.stdout.strip() or None
