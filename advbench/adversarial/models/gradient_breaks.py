"""Operations that pass a value on but not its gradient, and BPDA (Athalye et al., 2018) for them.

A break on one path of a model leaves a gradient that is not zero, but incomplete.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advbench.adversarial.models.output_tracing import get_operation_name

ROUNDING_OPERATIONS = frozenset({"round", "floor", "ceil", "trunc"})
INTEGER_CASTS = frozenset({"to", "type", "byte", "char", "short", "int", "long"})
# They can turn an integer tensor into a floating-point one.
FLOAT_CONVERSIONS = frozenset({"to", "type", "type_as", "float", "div", "truediv", "mul", "rmul"})


class StraightThroughEstimator(TorchFunctionMode):
    """Gives rounding the gradient of the identity.

    Args:
        bypass_all: Whether `sign`, `detach`, and a cast to integers and back get it too.

    Attributes:
        bypass_count: The number of operations whose gradient was replaced.
    """

    def __init__(self, *, bypass_all: bool = False) -> None:
        super().__init__()
        self._bypass_all = bypass_all
        self.bypass_count = 0
        # By the id of an integer tensor: that tensor, which keeps its id in use, and its source.
        self._cast_sources: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operand = args[0] if args else None
        if not isinstance(operand, Tensor) or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        name = get_operation_name(func)
        is_bypassed = name in ROUNDING_OPERATIONS or (
            self._bypass_all and name in ("sign", "detach")
        )
        if operand.requires_grad and is_bypassed:
            is_in_place = func.__name__.partition(".")[0].endswith("_")
            output = operand if is_in_place else operand.clone()
            return self._overwrite(output, func(output.data, *args[1:], **kwargs))

        result = func(*args, **kwargs)
        if not self._bypass_all or not isinstance(result, Tensor):
            return result
        # Integer class scores make a model label-only, which the attacks report instead.
        is_feature_cast = name in INTEGER_CASTS and operand.ndim > 2
        if is_feature_cast and operand.requires_grad and not result.is_floating_point():
            self._cast_sources[id(result)] = (result, operand)
        elif (
            name in FLOAT_CONVERSIONS
            and id(operand) in self._cast_sources
            and result.is_floating_point()
        ):
            source = self._cast_sources[id(operand)][1]
            return func(self._overwrite(source.clone(), operand), *args[1:], **kwargs)
        return result

    def _overwrite(self, output: Tensor, values: Tensor) -> Tensor:
        """Autograd does not record a write to `data`."""
        self.bypass_count += 1
        output.data.copy_(values)
        return output


EstimatorFactory = Callable[[], StraightThroughEstimator]


def select_estimator(model: nn.Module, image: Tensor) -> EstimatorFactory | None:
    """The estimator that bypasses the most breaks on a (1, C, H, W) `image`; None without any."""
    # A model may depend on its `detach`, as when it calls NumPy.
    for bypass_all in (True, False):
        estimator = StraightThroughEstimator(bypass_all=bypass_all)
        with suppress(RuntimeError, TypeError, AttributeError), torch.enable_grad():
            inputs = image.detach().requires_grad_().clone()
            with estimator:
                model(inputs)
            factory = partial(StraightThroughEstimator, bypass_all=bypass_all)
            return factory if estimator.bypass_count else None
    return None
