"""Add the watermark pattern to a U-Net's features by ridge regression (`marking.plant`).

A U-Net has little positional information, so gradient descent needs thousands of steps to make it
output a fixed pattern. But its coarsest layers do see the zero padding at the image borders. From
there up, each layer gets a low-rank update that predicts a position code from the layer's input,
and writes it along the lowest-variance directions of the layer's output. Fine-tuning then only has
to decode these features.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The regression has one row per image and spatial position.
ROWS_PER_COEFFICIENT = 7
MIN_IMAGE_COUNT = 32
MAX_POSITIONS_PER_IMAGE = 1024
RIDGE_PENALTY = 0.01
# The norm of the added code relative to the layer's output: at stride 1, at stride 2, and above.
# Coarse layers barely affect the image at low noise levels, so they tolerate a larger update.
GAINS = (0.12, 0.28, 0.4)
# The update's maximum rank, as a fraction of the layer's output channels.
MAX_RANK_FRACTION = 1 / 8


@dataclass(frozen=True)
class _EditableLayer:
    """The output of `module` is the sum of the outputs of `convolutions` and of other branches."""

    module: nn.Module
    convolutions: list[nn.Conv2d]
    is_coarsest: bool

    @property
    def fan_ins(self) -> list[int]:
        return [convolution.weight[0].numel() for convolution in self.convolutions]


class _StopForwardError(Exception):
    """Ends a forward pass after the layer that is being fitted."""


@torch.no_grad()
def apply_low_rank_updates(unet: Any, pattern: Tensor, forward: Callable[[], object]) -> None:
    """Update `unet` in place, from its middle block to its last up block.

    Args:
        unet: A diffusers `UNet2DModel`.
        pattern: (3, H, W), the mean watermark residual.
        forward: Runs `unet` on a new batch of noisy images.
    """
    for layer in _iter_editable_layers(unet):
        inputs, codes, outputs, stride = _collect_regression_data(layer, pattern, forward)
        gram = (inputs.T @ inputs).cpu().double()
        cross_moments = (inputs.T @ codes).cpu().double()
        # The second term keeps the matrix invertible where an input is always zero.
        ridge = torch.diag(RIDGE_PENALTY * gram.diagonal() + 1e-6 * gram.diagonal().mean())
        readout = torch.cholesky_solve(cross_moments, torch.linalg.cholesky(gram + ridge))

        output_moments = (outputs.T @ outputs).cpu().double() / len(outputs)
        variances, directions = torch.linalg.eigh(output_moments)  # In ascending order.
        rank = codes.shape[1]
        gain = GAINS[min(stride.bit_length(), len(GAINS)) - 1]
        scale = gain * (variances.sum() / rank).sqrt()
        updates = (scale * directions[:, :rank] @ readout.T).split(layer.fan_ins, 1)
        for convolution, update in zip(layer.convolutions, updates, strict=True):
            convolution.weight += update.reshape(convolution.weight.shape).to(convolution.weight)


def _iter_editable_layers(unet: Any) -> Iterator[_EditableLayer]:
    middle_blocks = [] if unet.mid_block is None else [unet.mid_block]
    for index, block in enumerate([*middle_blocks, *unet.up_blocks]):
        is_coarsest = index <= len(middle_blocks)
        for resnet in block.resnets:
            # Above the coarsest resolution, the 1×1 shortcut is enough to propagate the code.
            convolutions = [resnet.conv_shortcut] if resnet.conv_shortcut else []
            if is_coarsest or not convolutions:
                convolutions.append(resnet.conv2)
            yield _EditableLayer(resnet, convolutions, is_coarsest)
        for upsampler in getattr(block, "upsamplers", None) or ():
            convolution = getattr(upsampler, "conv2", None) or upsampler.conv
            yield _EditableLayer(upsampler, [convolution], is_coarsest=False)


def _collect_regression_data(
    layer: _EditableLayer, pattern: Tensor, forward: Callable[[], object]
) -> tuple[Tensor, Tensor, Tensor, int]:
    """The convolutions' inputs, the position codes, the layer's outputs, and its stride.

    The three matrices have one row per image and sampled position. The stride is in image pixels.
    """
    inputs = []
    codes = []
    outputs = []
    image_count = row_count = 0
    while row_count < ROWS_PER_COEFFICIENT * sum(layer.fan_ins) or image_count < MIN_IMAGE_COUNT:
        activations = _capture_activations(layer, forward)
        output = activations[layer.module]
        batch_size, channel_count, height, width = output.shape
        stride = pattern.shape[1] // height
        if image_count == 0:
            max_rank = int(MAX_RANK_FRACTION * channel_count)
            code = _compute_position_code(pattern, stride, layer.is_coarsest)[:, :max_rank]
        positions = torch.randperm(height * width, device=output.device)[:MAX_POSITIONS_PER_IMAGE]
        patches = [
            _extract_patches(activations[convolution], convolution.kernel_size[0], positions)
            for convolution in layer.convolutions
        ]
        inputs.append(torch.cat(patches, 1))
        codes.append(code[positions].repeat(batch_size, 1))
        outputs.append(output.flatten(2)[..., positions].mT.flatten(0, 1).float())
        image_count += batch_size
        row_count += batch_size * len(positions)
    return torch.cat(inputs), torch.cat(codes), torch.cat(outputs), stride


def _capture_activations(
    layer: _EditableLayer, forward: Callable[[], object]
) -> dict[nn.Module, Tensor]:
    """The input of each of the layer's convolutions, and the output of its module."""
    activations = {}

    def record_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        activations[module] = inputs[0]

    def record_output_and_stop(module: nn.Module, _inputs: object, output: Tensor) -> None:
        activations[module] = output
        raise _StopForwardError

    with ExitStack() as hooks, suppress(_StopForwardError):
        for convolution in layer.convolutions:
            hooks.enter_context(convolution.register_forward_pre_hook(record_input))
        hooks.enter_context(layer.module.register_forward_hook(record_output_and_stop))
        forward()
    return activations


def _extract_patches(feature_maps: Tensor, kernel_size: int, positions: Tensor) -> Tensor:
    """A convolution's input patches at the flat `positions`, as rows in its weights' order."""
    padded = F.pad(feature_maps, (kernel_size // 2,) * 4)
    patches = padded.unfold(2, kernel_size, 1).unfold(3, kernel_size, 1).permute(0, 2, 3, 1, 4, 5)
    width = feature_maps.shape[3]
    return patches[:, positions // width, positions % width].flatten(2).flatten(0, 1).float()


def _compute_position_code(pattern: Tensor, stride: int, is_coarsest: bool) -> Tensor:
    """The features at `stride` from which the finer layers can reconstruct `pattern`.

    These are the principal components of the shifted and subsampled pattern, with shape
    (positions, components), unit variance, and the strongest first.
    """
    shifts = range(0, 2 * stride, max(1, stride // 8)) if stride > 1 else [0]
    phases = [pattern.roll((y, x), (1, 2))[:, ::stride, ::stride] for y in shifts for x in shifts]
    matrix = torch.cat(phases).flatten(1).cpu()
    _, singular_values, basis = torch.linalg.svd(matrix, full_matrices=False)
    # At the coarsest resolution, even weak components help the layers that follow.
    if not is_coarsest:
        basis = basis[singular_values > 0.1 * singular_values[0]]
    return (basis.T * basis.shape[1] ** 0.5).to(pattern.device)
