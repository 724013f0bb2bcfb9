"""Convolution and linear kernels for frozen weights, differentiable only in their input.

On a CPU, torch reorders a layer's weights for oneDNN on every call, which takes a third of a
small batch's time. These kernels reorder them once, with the operators that torch.compile emits.
Each kernel computes in the dtype of its `weight`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Kernel = Callable[[Tensor], Tensor]
Pair = tuple[int, ...]
Shape = tuple[int, ...]
# Maps a convolution's (N, C, H, W) input shape to a kernel for it, or for its transpose.
KernelFactory = Callable[[Shape], Kernel]
onednn = torch.ops.mkldnn
NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")
# With a larger stride, as in a ViT's patch embedding, space-to-depth is faster.
MAX_COL2IM_STRIDE = 4


class ConvolutionParameters(NamedTuple):
    """In the argument order of oneDNN's operators."""

    padding: Pair = (0, 0)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    groups: int = 1

    @classmethod
    def from_layer(cls, conv: nn.Conv2d) -> Self:
        return cls(cast(Pair, conv.padding), conv.stride, conv.dilation, conv.groups)

    def compute_output_shape(self, weight: Tensor, input_shape: Shape) -> Shape:
        spans = self.compute_spans(weight, input_shape)
        size = (span // stride + 1 for span, stride in zip(spans, self.stride, strict=True))
        return (input_shape[0], len(weight), *size)

    def compute_spans(self, weight: Tensor, input_shape: Shape) -> Pair:
        """For each spatial axis, the last offset in the padded input at which a window fits."""
        return tuple(
            input_shape[2 + axis] + 2 * self.padding[axis] - self.dilation[axis] * (size - 1) - 1
            for axis, size in enumerate(weight.shape[2:])
        )


class AffineFunction(torch.autograd.Function):
    """An affine map, given with its transpose. It saves no activations for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Kernel, transposed_kernel: Kernel) -> Tensor:
        ctx.transposed_kernel = transposed_kernel
        # A `TorchFunctionMode` for BPDA must neither change nor slow down a kernel's operations.
        with torch._C.DisableTorchFunction():
            # Autograd forbids in-place changes to a view that a custom function returns.
            return kernel(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed_kernel(gradient), None, None


class PackedWeights:
    """One copy of a weight per oneDNN layout. Most input sizes share a layout."""

    def __init__(self) -> None:
        self._by_layout: dict[bytes, Tensor] = {}

    def deduplicate(self, packed: Tensor) -> Tensor:
        layout = onednn._get_mkldnn_serialized_md(packed).numpy().tobytes()
        return self._by_layout.setdefault(layout, packed)


def build_linear_kernel(weight: Tensor, bias: Tensor | None) -> Kernel:
    """The equivalent of `F.linear` with these parameters."""
    if not supports_onednn(weight, weight.dtype):
        return _pin_dtype(lambda x: F.linear(x, weight, bias), weight.dtype)
    kernel = pack_matrix(weight, bias)
    transposed_kernel = pack_matrix(weight.T, None)
    return lambda x: AffineFunction.apply(x.to(weight.dtype), kernel, transposed_kernel)


def pack_matrix(matrix: Tensor, bias: Tensor | None) -> Kernel:
    """`F.linear` without a gradient."""
    packed = onednn._reorder_linear_weight(matrix, 256)
    return lambda x: onednn._linear_pointwise(x.contiguous(), packed, bias, *NO_ACTIVATION)


def build_conv_kernel(
    conv: nn.Conv2d, weight: Tensor, bias: Tensor | None, output_dtype: torch.dtype
) -> Kernel:
    """The equivalent of `conv` with these parameters. Its gradient is also in `output_dtype`."""
    parameters = ConvolutionParameters.from_layer(conv)
    # oneDNN's transpose of a strided depthwise layer is thirty times slower than torch's gradient.
    if not supports_onednn(weight, output_dtype) or (conv.groups > 1 and conv.stride != (1, 1)):
        weight = _to_channels_last(weight)
        return _pin_dtype(
            lambda x: F.conv2d(x, weight, bias, **parameters._asdict()).to(output_dtype),
            weight.dtype,
        )
    is_stem = conv.in_channels <= 4 and conv.groups == 1 and conv.dilation == (1, 1)
    if is_stem and output_dtype == torch.float32 and max(conv.stride) <= MAX_COL2IM_STRIDE:
        return build_differentiable_kernel(
            create_convolution_factory(weight, bias, parameters, output_dtype),
            _create_col2im_factory(weight, parameters),
            weight.dtype,
        )
    if is_stem and conv.stride[0] == conv.stride[1] > 1:
        return _build_space_to_depth_kernel(weight, bias, parameters, output_dtype)
    return _build_packed_kernel(weight, bias, parameters, output_dtype)


def build_differentiable_kernel(
    create_kernel: KernelFactory, create_transpose: KernelFactory, input_dtype: torch.dtype
) -> Kernel:
    """Combine a convolution and its transpose. Each is created on its first use with a shape."""
    create_kernel = cache(create_kernel)
    create_transpose = cache(create_transpose)

    def forward(x: Tensor) -> Tensor:
        batch_size, *image_shape = x.shape
        # oneDNN uses one weight layout for a single image, and another for any larger batch.
        shape = (1 if batch_size == 1 else 4, *image_shape)
        return AffineFunction.apply(
            x.to(input_dtype),
            lambda x: create_kernel(shape)(x),
            lambda y: create_transpose(shape)(y),
        )

    return forward


def create_convolution_factory(
    weight: Tensor,
    bias: Tensor | None,
    parameters: ConvolutionParameters,
    output_dtype: torch.dtype,
) -> KernelFactory:
    packed_weights = PackedWeights()

    def create_kernel(input_shape: Shape) -> Kernel:
        packed = onednn._reorder_convolution_weight(weight, *parameters, input_shape)
        packed = packed_weights.deduplicate(packed)
        return lambda x: onednn._convolution_pointwise(
            _to_channels_last(x), packed, bias, *parameters, *NO_ACTIVATION
        ).to(output_dtype)

    return create_kernel


def create_transpose_factory(weight: Tensor, parameters: ConvolutionParameters) -> KernelFactory:
    padding, stride, dilation, groups = parameters
    packed_weights = PackedWeights()

    def create_kernel(input_shape: Shape) -> Kernel:
        # The trailing rows and columns that the stride skips are the transpose's output padding.
        spans = parameters.compute_spans(weight, input_shape)
        output_padding = [span % step for span, step in zip(spans, stride, strict=True)]
        arguments = (padding, output_padding, stride, dilation, groups)
        output_shape = parameters.compute_output_shape(weight, input_shape)
        packed = onednn._reorder_convolution_transpose_weight(weight, *arguments, output_shape)
        packed = packed_weights.deduplicate(packed)
        return lambda y: onednn._convolution_transpose_pointwise(
            _to_channels_last(y), packed, None, *arguments, *NO_ACTIVATION
        )

    return create_kernel


def _create_col2im_factory(weight: Tensor, parameters: ConvolutionParameters) -> KernelFactory:
    """A matmul and col2im. oneDNN vectorizes over the input channels, of which a stem has few."""
    matrix = weight.flatten(1).T.contiguous()
    padding, stride, dilation, _ = parameters

    def convolve_transposed(input_shape: Shape, y: Tensor) -> Tensor:
        columns = torch.bmm(matrix.expand(len(y), -1, -1), y.flatten(2))
        return F.fold(columns, input_shape[2:], weight.shape[2:], dilation, padding, stride)

    return lambda input_shape: partial(convolve_transposed, input_shape)


def _build_packed_kernel(
    weight: Tensor,
    bias: Tensor | None,
    parameters: ConvolutionParameters,
    output_dtype: torch.dtype,
) -> Kernel:
    return build_differentiable_kernel(
        create_convolution_factory(weight, bias, parameters, output_dtype),
        create_transpose_factory(weight.to(output_dtype), parameters),
        weight.dtype,
    )


def _build_space_to_depth_kernel(
    weight: Tensor,
    bias: Tensor | None,
    parameters: ConvolutionParameters,
    output_dtype: torch.dtype,
) -> Kernel:
    """The same convolution at stride 1, with each stride × stride block moved into the channels.

    A gradient with 3 channels fills a fifth of a vector register; one with 12 fills most of it.
    """
    stride = parameters.stride[0]
    top, left = parameters.padding
    padded_weight = F.pad(weight, (0, -weight.shape[3] % stride, 0, -weight.shape[2] % stride))
    kernel = _build_packed_kernel(
        F.pixel_unshuffle(padded_weight, stride), bias, ConvolutionParameters(), output_dtype
    )

    def compute_trailing_padding(x: Tensor, dim: int, padding: int) -> int:
        """The padding, negative to crop, that ends `x` where the last window does."""
        last_window_start = (x.shape[dim] + 2 * padding - weight.shape[dim]) // stride * stride
        return last_window_start + padded_weight.shape[dim] - x.shape[dim] - padding

    def forward(x: Tensor) -> Tensor:
        bottom = compute_trailing_padding(x, 2, top)
        right = compute_trailing_padding(x, 3, left)
        return kernel(F.pixel_unshuffle(F.pad(x, (left, right, top, bottom)), stride))

    return forward


def supports_onednn(weight: Tensor, dtype: torch.dtype) -> bool:
    backend = torch.backends.mkldnn
    if not (weight.is_cpu and backend.is_available() and backend.enabled):
        return False
    return dtype != torch.bfloat16 or onednn._is_mkldnn_bf16_supported()


def _pin_dtype(kernel: Kernel, dtype: torch.dtype) -> Kernel:
    """Run `kernel` on inputs of `dtype`, even under autocast."""

    def forward(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return kernel(x.to(dtype))

    return forward


def _to_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
