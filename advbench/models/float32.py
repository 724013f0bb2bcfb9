"""Run a model with float16, bfloat16 or float64 weights in float32, without modifying it."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

CONVERTED_DTYPES = (torch.float16, torch.bfloat16, torch.float64)
CAST_METHODS = (Tensor.half, Tensor.bfloat16, Tensor.double)


class Float32Mode(TorchFunctionMode):
    """Converts each operation's tensor and dtype arguments to float32."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in CAST_METHODS:
            func = Tensor.float
        return func(*_convert(args), **{k: _convert(v) for k, v in (kwargs or {}).items()})


class Float32Network(nn.Module):
    """A float32 copy of `network`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.training = network.training
        self._needs_conversion = False
        try:
            self.network = copy.deepcopy(network).float()
        except RuntimeError, TypeError:  # `weight_norm`, for one, prevents a copy.
            self.network = network
            self._needs_conversion = True

    def forward(self, images: Tensor) -> Any:
        if not self._needs_conversion:
            try:
                return self.network(images.clone())
            except RuntimeError:  # The network's own code may cast to its original dtype.
                pass
        with Float32Mode():
            output = self.network(images)
        self._needs_conversion = True
        return output


def find_converted_dtype(tensors: Iterable[Tensor]) -> torch.dtype | None:
    """The first dtype in `tensors` that needs a conversion to float32."""
    return next((tensor.dtype for tensor in tensors if tensor.dtype in CONVERTED_DTYPES), None)


def _convert(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in CONVERTED_DTYPES else value
    if isinstance(value, torch.dtype):
        return torch.float32 if value in CONVERTED_DTYPES else value
    if type(value) in (tuple, list):
        return type(value)(map(_convert, value))
    return value
