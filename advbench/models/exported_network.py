"""Run a module from `torch.export` on any number of images."""

import hashlib
from operator import attrgetter
from typing import Any, Self

import torch
from torch import Tensor, fx, nn

from advbench.errors import InputError
from advbench.models.outputs import select_scores


class ExportedNetwork(nn.Module):
    """Splits and pads each batch to a size that the program accepts.

    Attributes:
        channels: The program's channel count, or None if that is dynamic.
        size: The program's (H, W), or None if that is dynamic.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        shapes = [tuple(value.shape) for value in inputs if isinstance(value, Tensor)]
        if len(shapes) != 1 or len(shapes[0]) != 4:
            raise InputError(f"the exported model must have one (N, C, H, W) input, got {shapes}")
        _validate_batch_norms(module)
        self.program = module
        self.training = False
        self.channels, height, width = (n if isinstance(n, int) else None for n in shapes[0][1:])
        self.size = (height, width) if height and width else None
        self._min_batch_size, self._max_batch_size = _get_batch_size_range(module, shapes[0][0])

    def train(self, mode: bool = True) -> Self:
        """The mode of a program is fixed when it is exported, and its own `train` raises."""
        return self

    def forward(self, images: Tensor) -> Any:
        if self._min_batch_size == 1 and self._max_batch_size is None:
            return self.program(images.contiguous())
        scores = []
        for chunk in images.split(self._max_batch_size or len(images)):
            padding_count = max(0, self._min_batch_size - len(chunk))
            padding = chunk[-1:].detach().expand(padding_count, -1, -1, -1)
            batch = torch.cat([chunk, padding]).contiguous()
            scores.append(select_scores(self.program(batch), batch).narrow(0, 0, len(chunk)))
        return torch.cat(scores)

    def get_extra_state(self) -> Tensor:
        """The hash of the program's constants, which its state dict omits; empty if it has none."""
        names = self.program.state_dict().keys()
        digests = b""
        for node in self.program.graph.find_nodes(op="get_attr"):
            value = attrgetter(node.target)(self.program)
            if isinstance(value, Tensor) and node.target not in names:
                digests += hashlib.sha256(value.detach().cpu().double().numpy().tobytes()).digest()
        return torch.tensor(list(digests), dtype=torch.uint8)


def is_exported_module(model: object) -> bool:
    """Whether `model` is the result of `ExportedProgram.module()`."""
    return isinstance(model, fx.GraphModule) and hasattr(model, "range_constraints")


def _get_batch_size_range(module: Any, batch_size: Any) -> tuple[int, int | None]:
    """The inclusive bounds of the static or symbolic `batch_size`. None is unbounded."""
    if isinstance(batch_size, int):
        return batch_size, batch_size
    bounds = module.range_constraints.get(batch_size.node.expr)
    if bounds is None:
        return 1, None
    # torch records a lower bound of 2 for a dimension that also accepts 1.
    minimum = int(bounds.lower) if bounds.lower > 2 else 1
    return minimum, int(bounds.upper) if bounds.upper.is_Integer else None


def _validate_batch_norms(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is not None and "batch_norm" in schema.name:
            names = [argument.name for argument in schema.arguments]
            arguments = dict(zip(names, node.args, strict=False))
            if arguments.get("training") and arguments.get("running_mean") is not None:
                raise InputError(
                    "the model was exported in training mode, so its batch norms use and record "
                    "each batch's statistics; call model.eval() before torch.export.export"
                )
