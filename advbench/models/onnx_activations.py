"""Separate an ONNX graph's final activations, so that they run in torch and can be traced."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import onnx
import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor

from advbench.models.onnx_graph import iter_nodes

FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
# They do not change the (N, values) form of a tensor.
IDENTITY_OPERATORS = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
# Each takes (N, values) scores, and then the node's other inputs as scalars.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Softmax": partial(torch.softmax, dim=1),
    "LogSoftmax": partial(torch.log_softmax, dim=1),
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Log": torch.log,
    "Exp": torch.exp,
    "Relu": torch.relu,
    "Clip": torch.clamp,
    "Round": torch.round,
    "Mul": torch.mul,
    "Div": torch.div,
    "Add": torch.add,
    "Sub": torch.sub,
}

Operation = tuple[str, tuple[float | None, ...]]


@dataclass(frozen=True)
class OutputActivation:
    """The `operations` that compute one output from the graph's tensor `input_name`."""

    input_name: str
    operations: tuple[Operation, ...] = ()

    def apply(self, scores: Tensor) -> Tensor:
        """The output for the (N, values) tensor `input_name`."""
        for operator, operands in self.operations:
            scores = FUNCTIONS[operator](scores, *operands)
        return scores


def find_output_activations(graph: onnx.GraphProto) -> dict[str, OutputActivation]:
    """The final operations of each floating-point output, by its name.

    Each softmax is assumed to be over all values of an image, which the caller must verify.
    """
    producers = {name: node for node in graph.node for name in node.output}
    scalars = _collect_scalars(graph)
    return {
        output.name: _trace_output(output.name, producers, scalars)
        for output in graph.output
        if output.type.tensor_type.elem_type in FLOAT_TYPES
    }


def remove_activations(
    model: onnx.ModelProto, activations: Mapping[str, OutputActivation]
) -> onnx.ModelProto:
    """`model` with the inputs of `activations` as its outputs; a copy, if any has operations."""
    if not any(activation.operations for activation in activations.values()):
        return model
    output_names = dict.fromkeys(activation.input_name for activation in activations.values())
    truncated = onnx.ModelProto()
    truncated.CopyFrom(model)
    graph = truncated.graph
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in output_names)
    required_names = set(output_names)
    for index in reversed(range(len(graph.node))):
        if required_names.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            nodes = iter_nodes(graph.node[index])
            required_names.update(name for node in nodes for name in node.input if name)
    return truncated


def _trace_output(
    name: str, producers: Mapping[str, onnx.NodeProto], scalars: Mapping[str, float]
) -> OutputActivation:
    activation = OutputActivation(name)
    # The bound ends the loop on a cyclic graph.
    for _ in producers:
        node = producers.get(name)
        if node is None or node.domain not in ("", "ai.onnx") or not node.input:
            break
        inputs = list(node.input)
        if node.op_type in ("Mul", "Add") and inputs[0] in scalars:
            inputs.reverse()
        name, *operand_names = inputs
        is_float_cast = node.op_type == "Cast" and any(
            attribute.name == "to" and attribute.i in FLOAT_TYPES for attribute in node.attribute
        )
        if is_float_cast or node.op_type in IDENTITY_OPERATORS:
            continue
        # An omitted optional input has an empty name.
        has_scalar_operands = all(operand in scalars for operand in operand_names if operand)
        # Before opset 11, the bounds of Clip are attributes.
        is_unbounded_clip = node.op_type == "Clip" and not any(operand_names)
        if node.op_type not in FUNCTIONS or not has_scalar_operands or is_unbounded_clip:
            break
        operation = (node.op_type, tuple(scalars.get(operand) for operand in operand_names))
        activation = OutputActivation(name, (operation, *activation.operations))
    return activation


def _collect_scalars(graph: onnx.GraphProto) -> dict[str, float]:
    """The floating-point constants with one element, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.name == "value":
                tensors[node.output[0]] = attribute.t
    return {
        name: float(numpy_helper.to_array(tensor).item())
        for name, tensor in tensors.items()
        if tensor.data_type in FLOAT_TYPES and all(length == 1 for length in tensor.dims)
    }
