"""A smooth derivative for ReLU, which leaves a model's output as it is."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

RELU_FUNCTIONS = {F.relu, torch.relu, Tensor.relu, torch.ops.aten.relu.default}
IN_PLACE_RELU_FUNCTIONS = {torch.relu_, Tensor.relu_, torch.ops.aten.relu_.default}


class _ReLUWithSigmoidGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, width: float, inplace: bool) -> Tensor:
        # In other than feature maps, the first dimension need not be the batch.
        dims = (1, 2, 3) if x.ndim == 4 else (-1,)
        scales = x.abs().mean(dims, keepdim=True).mul_(width).clamp_min_(torch.finfo(x.dtype).tiny)
        ctx.save_for_backward((x / scales).sigmoid_())
        if inplace:
            ctx.mark_dirty(x)
        return F.relu(x, inplace)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


class SigmoidReLUGradient(TorchFunctionMode):
    """Gives each ReLU the derivative sigmoid(x / s), with s = `width` × the sample's mean |x|."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self._width = width

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_in_place = func in IN_PLACE_RELU_FUNCTIONS
        if (is_in_place or func in RELU_FUNCTIONS) and args and args[0].ndim > 1:
            is_in_place |= kwargs.get("inplace", False)
            if args[0].requires_grad:
                return _ReLUWithSigmoidGradient.apply(args[0], self._width, is_in_place)
        return func(*args, **kwargs)
