"""Turn any in-memory model into a float32 module that accepts any batch size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from advbench.models.callable_network import CallableNetwork
from advbench.models.exported_network import ExportedNetwork, is_exported_module
from advbench.models.float32 import Float32Network, find_converted_dtype

Model = nn.Module | ExportedProgram | Callable[..., Any]
MODEL_DESCRIPTION = "a torch.nn.Module, an ExportedProgram, or a function of (N, C, H, W) images"


def is_model(value: object) -> bool:
    """Whether `adapt_network` accepts `value`. A class is callable, but is not a model."""
    return isinstance(value, ExportedProgram) or (callable(value) and not isinstance(value, type))


def adapt_network(model: Model) -> nn.Module:
    """`model` itself if it is an ordinary float32 module, and otherwise a wrapper of it."""
    if isinstance(model, ExportedProgram):
        model = model.module()
    if not isinstance(model, nn.Module):
        return CallableNetwork(model)
    network: Any = model
    if is_exported_module(network):
        network = ExportedNetwork(network)
    if not isinstance(network, Float32Network) and find_converted_dtype(network.parameters()):
        network = Float32Network(network)
    return network


def get_model_name(model: Model) -> str:
    """The name of a function, or else of the class of `model`."""
    if isinstance(model, partial):
        return get_model_name(model.func)
    name = getattr(model, "__name__", type(model).__name__)
    return str(name).strip("<>")


def iter_layers(network: nn.Module) -> Iterator[nn.Module]:
    """The submodules of `network`, with those that a wrapped callable uses."""
    for layer in network.modules():
        yield layer
        if isinstance(layer, CallableNetwork):
            for module in layer.captured_modules:
                yield from module.modules()
