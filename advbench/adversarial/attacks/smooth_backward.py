"""Surrogate gradients that transfer better to other models."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A layer is late if its feature map has at most this fraction of the widest one's width.
LATE_LAYER_WIDTH_FRACTION = 1 / 4
# A late ReLU gets the derivative of x · sigmoid(`SILU_SHARPNESS` · x).
SILU_SHARPNESS = 1.5
# The factor on the gradient of each late ReLU in a residual branch.
BRANCH_GRADIENT_SCALE = 0.8


class _ReLUWithSiLUGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gradient_scale: float, inplace: bool) -> Tensor:
        ctx.save_for_backward(x * SILU_SHARPNESS)
        ctx.gradient_scale = gradient_scale
        if inplace:
            ctx.mark_dirty(x)
        return F.relu(x, inplace)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = torch.ops.aten.silu_backward(gradient, *ctx.saved_tensors)
        if ctx.gradient_scale != 1:
            gradient.mul_(ctx.gradient_scale)
        return gradient, None, None


class SmoothBackward(TorchFunctionMode):
    """Changes the gradients of a forward pass, but not its output.

    Late ReLUs get the derivative of SiLU (Wang et al., 2023), because a unit with a slightly
    negative input in this model may be active in another. Those that follow no residual sum also
    scale their gradient down, which favors skip connections as in SGM (Wu et al., 2020). Attention
    weights are specific to one model, so they are treated as constants (Wei et al., 2022).
    """

    _max_width = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.relu, torch.relu, Tensor.relu) and _starts_with_4d_tensor(args):
            width = args[0].shape[3]
            self._max_width = max(self._max_width, width)
            if width <= LATE_LAYER_WIDTH_FRACTION * self._max_width + 1:
                scale = 1.0 if _is_sum(args[0]) else BRANCH_GRADIENT_SCALE
                return _ReLUWithSiLUGradient.apply(args[0], scale, kwargs.get("inplace", False))
        elif func is F.scaled_dot_product_attention and len(args) >= 3:
            args = (args[0].detach(), args[1].detach(), *args[2:])
        elif func in (F.softmax, torch.softmax, Tensor.softmax) and _starts_with_4d_tensor(args):
            args = (args[0].detach(), *args[1:])
        return func(*args, **kwargs)


def _starts_with_4d_tensor(args: Any) -> bool:
    """False for a torch.fx proxy, so that batch norm folding can trace a model in this mode."""
    return bool(args) and isinstance(args[0], Tensor) and args[0].ndim == 4


def _is_sum(x: Tensor) -> bool:
    return x.grad_fn is not None and x.grad_fn.name().startswith("AddBackward")
