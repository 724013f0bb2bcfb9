"""Convolution and linear kernels that multiply in int8, with float32 inputs and outputs.

Each call quantizes its input with one scale per sample, or per position where the kernel is 1 × 1.
There is no calibration and integer sums are exact, so a sample's result is independent of the
other samples.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advbench.adversarial.models.optimized.onednn import (
    NO_ACTIVATION,
    AffineFunction,
    ConvolutionParameters,
    Kernel,
    KernelFactory,
    PackedWeights,
    Shape,
    build_differentiable_kernel,
    create_convolution_factory,
    create_transpose_factory,
    pack_matrix,
)

# Without VNNI, two uint8 × int8 products are summed in int16, which holds at most 2 × 255 × 64.
MAX_WEIGHT = 64
MAX_INPUT = 127
ZERO_POINT = 128
# Adding 2²³ rounds a small float32 to an integer, which is then the low bits of its mantissa.
ROUNDING_OFFSET = 2.0**23
# Keeps the reciprocal of an all-zero tensor's scale finite.
MIN_SCALE = 1e-36
# With fewer channels, quantization takes longer than int8 saves.
MIN_CHANNELS = 64


def supports_int8(device: torch.device) -> bool:
    """Whether oneDNN has vectorized int8 kernels for `device`."""
    backend = torch.backends.mkldnn
    if device.type != "cpu" or not (backend.is_available() and backend.enabled):
        return False
    return bool(torch.cpu.get_capabilities().get("avx2"))


def is_quantizable(layer: nn.Conv2d | nn.Linear) -> bool:
    """Whether `layer` is faster in int8."""
    return getattr(layer, "groups", 1) == 1 and min(layer.weight.shape[:2]) >= MIN_CHANNELS


def build_int8_conv_kernel(
    conv: nn.Conv2d, weight: Tensor, bias: Tensor | None, *, quantize_forward: bool
) -> Kernel:
    """An approximation of `conv` with these parameters, on (N, C, H, W) tensors.

    Args:
        quantize_forward: False keeps the output exact, and quantizes only the backward pass.
    """
    parameters = ConvolutionParameters.from_layer(conv)
    if quantize_forward:
        create_kernel = _create_int8_factory(weight, bias, parameters)
    else:
        create_kernel = create_convolution_factory(weight, bias, parameters, torch.float32)
    create_transpose = _create_int8_transpose_factory(weight, parameters)
    return build_differentiable_kernel(create_kernel, create_transpose, torch.float32)


def build_int8_linear_kernel(
    weight: Tensor, bias: Tensor | None, *, quantize_forward: bool
) -> Kernel:
    """An approximation of `F.linear`. See `build_int8_conv_kernel`."""
    kernel = _pack_int8_matrix(weight, bias) if quantize_forward else pack_matrix(weight, bias)
    transposed_kernel = _pack_int8_matrix(weight.T, None)
    return lambda x: AffineFunction.apply(x.float(), kernel, transposed_kernel)


def _pack_int8_matrix(matrix: Tensor, bias: Tensor | None) -> Kernel:
    """`F.linear` without a gradient, as a 1 × 1 convolution with one position per row."""
    create_kernel = cache(
        _create_int8_factory(matrix[:, :, None, None], bias, ConvolutionParameters())
    )
    output_count, input_count = matrix.shape

    def multiply(x: Tensor) -> Tensor:
        rows = x.reshape(1, 1, -1, input_count).permute(0, 3, 1, 2)
        output = create_kernel((1, input_count, 1, 256))(rows)
        return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], output_count)

    return multiply


def _create_int8_transpose_factory(
    weight: Tensor, parameters: ConvolutionParameters
) -> KernelFactory:
    """oneDNN's int8 operators have no transpose, so it is a convolution with the flipped weight."""
    padding, stride, dilation, _ = parameters
    is_strided = stride != (1, 1)
    if is_strided and not _is_pointwise(weight, parameters):
        return create_transpose_factory(weight, parameters)
    transposed_padding = tuple(
        dilation[axis] * (size - 1) - padding[axis] for axis, size in enumerate(weight.shape[2:])
    )
    transposed_parameters = ConvolutionParameters(transposed_padding, dilation=dilation)
    create_convolution = _create_int8_factory(
        weight.transpose(0, 1), None, transposed_parameters, flip=True
    )

    def create_kernel(input_shape: Shape) -> Kernel:
        convolve = create_convolution(parameters.compute_output_shape(weight, input_shape))

        def convolve_and_scatter(y: Tensor) -> Tensor:
            _, channel_count, height, width = input_shape
            gradient = y.new_zeros(len(y), height, width, channel_count).permute(0, 3, 1, 2)
            gradient[:, :, :: stride[0], :: stride[1]] = convolve(y)
            return gradient

        return convolve_and_scatter if is_strided else convolve

    return create_kernel


def _create_int8_factory(
    weight: Tensor, bias: Tensor | None, parameters: ConvolutionParameters, *, flip: bool = False
) -> KernelFactory:
    """The factory of a convolution with `weight`, spatially reversed if `flip`."""
    (top, left), stride, dilation, _ = parameters
    is_pointwise = _is_pointwise(weight, parameters)
    # oneDNN's own padding and zero point take as long as the convolution of a small feature map.
    geometry = ((1, 1) if is_pointwise else stride, (0, 0), dilation, 1)
    weight_zero_points = torch.zeros(len(weight), dtype=torch.int64)
    input_offsets = torch.full((weight.shape[1],), ROUNDING_OFFSET + ZERO_POINT)
    output_offsets = torch.zeros(len(weight)) if bias is None else bias
    packed_weights = PackedWeights()
    quantize_weight = cache(lambda: _quantize_weight(weight, flip=flip))

    def create_kernel(input_shape: Shape) -> Kernel:
        weight_int8, weight_scales, zero_point_bias = quantize_weight()
        batch_size, channel_count, height, width = input_shape
        padded_shape = (batch_size, channel_count, height + 2 * top, width + 2 * left)
        packed = torch.ops.onednn.qconv_prepack(
            weight_int8, weight_scales, 1.0, 0, *geometry, padded_shape
        )
        packed = packed_weights.deduplicate(packed)
        operands = (packed, weight_scales, weight_zero_points, zero_point_bias)

        def convolve(x: Tensor) -> Tensor:
            x = x.permute(0, 2, 3, 1)
            if is_pointwise:
                x = x[:, :: stride[0], :: stride[1]]
            x_uint8, scales = _quantize_input(x, input_offsets, per_position=is_pointwise)
            if top or left:
                x_uint8 = F.pad(x_uint8, (0, 0, left, left, top, top), value=ZERO_POINT)
            x_uint8 = x_uint8.contiguous().permute(0, 3, 1, 2)
            output = torch.ops.onednn.qconv2d_pointwise.default(
                x_uint8, 1.0, 0, *operands, *geometry, 1.0, 0, torch.float32, *NO_ACTIVATION
            )
            channels_last = output.permute(0, 2, 3, 1)
            torch.addcmul(output_offsets, channels_last, scales, out=channels_last)
            return output

        return convolve

    return create_kernel


def _is_pointwise(weight: Tensor, parameters: ConvolutionParameters) -> bool:
    return weight.shape[2:] == (1, 1) and parameters.padding == (0, 0)


def _quantize_weight(weight: Tensor, *, flip: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The int8 weight, and per output channel its scale and the bias that cancels `ZERO_POINT`."""
    scales = _compute_scales(weight, (1, 2, 3), MAX_WEIGHT).clamp_min(MIN_SCALE)
    rounded = (weight / scales).round_()
    weight_int8 = rounded.to(torch.int8)
    if flip:
        weight_int8 = weight_int8.flip(2, 3)
    scales = scales.flatten()
    return weight_int8.contiguous(), scales, -ZERO_POINT * rounded.sum((1, 2, 3)) * scales


def _quantize_input(x: Tensor, offsets: Tensor, *, per_position: bool) -> tuple[Tensor, Tensor]:
    """The (N, H, W, C) `x` as uint8 around `ZERO_POINT`, and its scales.

    Args:
        offsets: (C,) copies of `ROUNDING_OFFSET` + `ZERO_POINT`. A scalar would not be vectorized.
    """
    scales = _compute_scales(x, (3,) if per_position else (1, 2, 3), MAX_INPUT)
    rounded = torch.addcmul(offsets, x, scales.clamp_min(MIN_SCALE).reciprocal_())
    return rounded.view(torch.int32).to(torch.uint8), scales


def _compute_scales(x: Tensor, dims: tuple[int, ...], max_integer: int) -> Tensor:
    """The step at which the largest magnitude over `dims` is `max_integer`. NaN propagates."""
    return torch.maximum(x.amax(dims, keepdim=True), -x.amin(dims, keepdim=True)) / max_integer
