"""Read an ONNX file with its external data, and describe its image input."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.io.fingerprint import record_input

INPUT_DTYPES = ("float16", "float32", "float64", "uint8")
CHANNEL_COUNTS = (1, 3)


@dataclass(frozen=True)
class ImageInput:
    """A graph's input. Each dynamic dimension is None.

    Attributes:
        needs_single_images: Whether the graph computes a quantization scale from the whole batch.
    """

    name: str
    dtype: np.dtype
    is_channels_last: bool
    batch_size: int | None
    channels: int | None
    size: tuple[int, int] | None
    needs_single_images: bool


def read_onnx_model(path: Path) -> onnx.ModelProto:
    """The model in `path`, with its external data inlined, so that it refers to no other file."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        for tensor in filter(external_data_helper.uses_external_data, iter_tensors(model)):
            _inline_external_data(tensor, path)
    except ConfigError:
        raise
    except (DecodeError, onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ConfigError("checkpoint", f"cannot read {path}: {get_first_line(error)}") from error
    return model


def iter_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield each tensor in `message`, including those of subgraphs, functions and attributes."""
    return (child for child in _iter_messages(message) if isinstance(child, onnx.TensorProto))


def iter_nodes(message: Message) -> Iterator[onnx.NodeProto]:
    """Yield each node in `message`, including those of subgraphs and functions."""
    return (child for child in _iter_messages(message) if isinstance(child, onnx.NodeProto))


def parse_image_input(model: onnx.ModelProto, path: Path) -> ImageInput:
    """The only input of `model`, which must be NCHW or NHWC images. `path` is for errors."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in initializer_names]
    input_names = [value.name for value in inputs]
    problem = f"{path} has the inputs {input_names}; expected one, for the images"
    check_argument(len(inputs) == 1, "checkpoint", problem)
    tensor_type = inputs[0].type.tensor_type
    shape = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim]
    problem = f"{path} has the input shape {shape}; expected NCHW or NHWC with 1 or 3 channels"
    check_argument(len(shape) == 4, "checkpoint", problem)
    is_channels_last = shape[1] not in CHANNEL_COUNTS and shape[3] in CHANNEL_COUNTS
    if is_channels_last:
        batch_size, height, width, channels = shape
    else:
        batch_size, channels, height, width = shape
    check_argument(channels in (*CHANNEL_COUNTS, None), "checkpoint", problem)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
    problem = f"{path} has the input dtype {dtype}; expected one of {', '.join(INPUT_DTYPES)}"
    check_argument(dtype.name in INPUT_DTYPES, "checkpoint", problem)
    size = (height, width) if height and width else None
    is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in iter_nodes(model))
    return ImageInput(
        input_names[0], dtype, is_channels_last, batch_size, channels, size, is_dynamic
    )


def _iter_messages(message: Message) -> Iterator[Message]:
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iter_messages(child)


def _inline_external_data(tensor: onnx.TensorProto, model_path: Path) -> None:
    directory = model_path.parent.resolve()
    location = external_data_helper.ExternalDataInfo(tensor).location
    data_path = directory / location
    check_argument(
        data_path.resolve().is_relative_to(directory),
        "checkpoint",
        f"{model_path} refers to the external data {location!r}, which is outside its directory",
    )
    record_input(data_path)
    external_data_helper.load_external_data_for_tensor(tensor, str(directory))
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
