"""The device and the precision of a run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Literal, get_args

import torch

from advbench.errors import ConfigError, check_argument

Precision = Literal["auto", "float32", "bfloat16"]
GPU_BATCH_FACTOR = 16


def select_device(name: str = "auto") -> torch.device:
    """CUDA, else MPS, else the CPU; or the named device, if this machine has it."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus] if torch.cuda.is_available() else []
    available += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in available:
        raise ConfigError("device", f"this machine has no {name}; use auto, {', '.join(available)}")
    return torch.device(available[0] if name == "auto" else name)


def select_precision(name: Precision, device: torch.device) -> Precision:
    """Resolve "auto" to bfloat16 only where it is native: emulated, it is slower than float32."""
    choices = get_args(Precision)
    check_argument(name in choices, "precision", f"{name} is not one of {', '.join(choices)}")
    if name != "auto":
        return name
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        is_native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bfloat16" if is_native else "float32"


def scale_batch_size(cpu_batch_size: int, device: torch.device) -> int:
    """The batch size for `device`. One that fits a CPU's cache would leave a GPU idle."""
    return cpu_batch_size if device.type == "cpu" else GPU_BATCH_FACTOR * cpu_batch_size


def get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name", device.type))


def use_deterministic_cudnn(device: torch.device) -> AbstractContextManager[None]:
    """Disable TF32 and nondeterministic algorithms, which are cuDNN's defaults."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


@contextmanager
def use_exact_float32(device: torch.device) -> Iterator[None]:
    """Disable the caller's autocast, and TF32."""
    with torch.autocast(device.type, enabled=False), use_deterministic_cudnn(device):
        yield


@contextmanager
def move_to_device(device: torch.device, *models: torch.nn.Module) -> Iterator[None]:
    """Move models to `device`, and afterwards back to their original devices."""
    original_devices = [
        next(chain(m.parameters(), m.buffers()), torch.empty(0)).device for m in models
    ]
    try:
        for model in models:
            model.to(device)
        yield
    finally:
        for model, original_device in zip(models, original_devices, strict=True):
            model.to(original_device)
