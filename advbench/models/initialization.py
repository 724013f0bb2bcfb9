"""Skip the random initialization of parameters that are then loaded from a file."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# The other functions of `nn.init`, and timm's, call the two tensor methods.
RANDOM_FILL_FUNCTIONS = frozenset(
    (Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)
)
CHECKED_ELEMENT_COUNT = 4096


class _ZeroInitialization(TorchFunctionMode):
    """Fills with zeros each parameter that would be filled with random values."""

    def __init__(self) -> None:
        super().__init__()
        self.parameter_ids: set[int] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in RANDOM_FILL_FUNCTIONS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter) and tensor.ndim > 1:
                self.parameter_ids.add(id(tensor))
                tensor.detach().zero_()
                return tensor
        return func(*args, **kwargs)


def load_without_initialization[Model](
    load_model: Callable[[], Model], get_network: Callable[[Model], nn.Module]
) -> Model:
    """Call `load_model`, which builds a network and loads its weights, with no random fills.

    If that leaves a parameter at zero, the weights may lack it, and `load_model` runs again as is.
    """
    with _ZeroInitialization() as mode:
        model = load_model()
    parameters = [p for p in get_network(model).parameters() if id(p) in mode.parameter_ids]
    with torch.no_grad():
        is_loaded = all(p.flatten()[:CHECKED_ELEMENT_COUNT].any() or p.any() for p in parameters)
    return model if is_loaded else load_model()
