"""A module that calls a plain function of images."""

import secrets
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from advbench.models.captured_state import CapturedState
from advbench.models.eval_mode import use_eval_mode
from advbench.models.float32 import Float32Mode, find_converted_dtype


class CallableNetwork(nn.Module):
    """Calls `function` on the device of its weights, with the modules that it uses in eval mode.

    Those modules are not submodules: `to` could not move the function's other tensors with them.
    """

    device_marker: Tensor

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        state = CapturedState(function)
        self.function = function
        self.captured_modules = tuple(state.modules)
        parameters = [p for module in state.modules for p in module.parameters()]
        self.converted_dtype = find_converted_dtype(parameters or state.tensors)
        self._device = next(chain(parameters, state.tensors), torch.empty(0)).device
        self._random_digest = secrets.token_bytes(32)
        self.register_buffer("device_marker", torch.empty(0, device=self._device), persistent=False)

    def forward(self, images: Tensor) -> Any:
        images = images.to(self._device).contiguous()
        with (
            use_eval_mode(*self.captured_modules),
            Float32Mode() if self.converted_dtype else nullcontext(),
        ):
            try:
                return self.function(images)
            except RuntimeError as error:
                # A function that converts to NumPy has no gradient, which the attack reports.
                if "requires grad" not in str(error):
                    raise
                return self.function(images.detach())

    def get_extra_state(self) -> Tensor:
        """Identifies the model in the provenance. It is random if the weights are not visible."""
        digest = CapturedState(self.function).compute_digest() or self._random_digest
        return torch.tensor(list(digest), dtype=torch.uint8)
