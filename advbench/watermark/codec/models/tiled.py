"""The default architecture: spread-spectrum modulation in chroma, refined by two small CNNs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advbench.watermark.codec.models.carriers import PLANE_COUNT, CarrierBasis

# Two color differences. Images have far less high-frequency energy in chroma than in luma.
CHROMA_BASIS = F.normalize(torch.tensor([[1.0, 0.0, -1.0], [1.0, -2.0, 1.0]]))
# The approximate ratio of the pixel range to the amplitude of high-frequency chroma.
DETAIL_GAIN = 20


class TiledEncoderDecoder(nn.Module):
    """Encodes each bit in the sign of periodic carriers. Images are (N, 3, size, size) in [0, 1].

    The attribute names are `state_dict` keys, and their order determines the hash in key files.

    Attributes:
        lattice: The carrier basis.
        log_amplitude: The logarithm of each carrier's amplitude.
        cancellation: The fraction of the host image's interference that each carrier subtracts.
        colours: (PLANE_COUNT, 3), the projection from RGB to the chroma planes.
        shaper: The encoder's CNN, which adapts the residual to the image.
        cleaner: The decoder's CNN, which suppresses the image content.
        log_confidence: The logarithm of the logits' scale.
    """

    def __init__(self, bits: int, size: int) -> None:
        super().__init__()
        self.lattice = CarrierBasis(bits, size)
        self.log_amplitude = nn.Parameter(torch.zeros(len(self.lattice)))
        self.cancellation = nn.Parameter(torch.zeros(len(self.lattice)))
        self.colours = nn.Parameter(CHROMA_BASIS.clone())
        self.shaper = _build_cnn(3 + PLANE_COUNT, 16, 3, dilations=(1, 2))
        self.cleaner = _build_cnn(3 + 3 + 1, 32, PLANE_COUNT, dilations=(1, 1, 2))
        self.log_confidence = nn.Parameter(torch.zeros(()))

    def compute_residual(self, images: Tensor, signs: Tensor) -> Tensor:
        """The residual that embeds `signs` (N, bits) in `images`, before its power is set."""
        basis = self.lattice
        # Informed embedding: subtract the host image's own projection onto each carrier.
        interference = basis.project_planes(_mix_channels(self.colours, images)) * DETAIL_GAIN
        amplitudes = basis.repeat_bits(signs) * self.log_amplitude.exp()
        amplitudes = amplitudes - self.cancellation * interference
        planes = basis.synthesize_planes(amplitudes)
        planes = planes * basis.size * (PLANE_COUNT / len(basis)) ** 0.5  # To unit power.
        pattern = _mix_channels(self.colours.T, planes)
        return pattern + self.shaper(_concatenate_channels(2 * images - 1, planes))

    def extract_planes(self, images: Tensor) -> Tensor:
        """An estimate of the watermark's chroma planes, (N, PLANE_COUNT, size, size)."""
        # A black pixel may have been masked, so it is excluded from the local mean.
        valid_mask = (images.amax(1, keepdim=True) > 0).to(images.dtype)
        pooled = F.avg_pool2d(_concatenate_channels(images, valid_mask), 5, 1, 2)
        local_mean = pooled[:, :3] / pooled[:, 3:].clamp_min(0.01)
        detail = DETAIL_GAIN * valid_mask * (images - local_mean)
        chroma = _mix_channels(self.colours, detail).tanh()
        luma = (detail.mean(1, keepdim=True) / 4).tanh()
        features = _concatenate_channels(chroma, luma)
        planes = features[:, :PLANE_COUNT]
        return planes + self.cleaner(_concatenate_channels(features, 2 * images - 1, valid_mask))

    def decode_planes(self, planes: Tensor) -> Tensor:
        """The logits (N, bits) for the output of `extract_planes`."""
        amplitudes = self.lattice.project_planes(planes)
        return self.lattice.sum_by_bit(amplitudes) * self.log_confidence.exp()

    def forward(self, images: Tensor) -> Tensor:
        """The decoder's logits, (N, bits)."""
        return self.decode_planes(self.extract_planes(images))


def _build_cnn(
    in_channels: int, width: int, out_channels: int, dilations: tuple[int, ...]
) -> nn.Sequential:
    """A residual branch whose initial output is zero."""
    layers: list[nn.Module] = []
    for dilation in dilations:
        convolution = nn.Conv2d(in_channels, width, 3, padding=dilation, dilation=dilation)
        layers += [convolution, nn.ReLU(inplace=True)]
        in_channels = width
    output_layer = nn.Conv2d(width, out_channels, 3, padding=1, bias=False)
    nn.init.zeros_(output_layer.weight)
    return nn.Sequential(*layers, output_layer)


def _concatenate_channels(*feature_maps: Tensor) -> Tensor:
    return torch.cat(feature_maps, 1).contiguous(memory_format=torch.channels_last)


def _mix_channels(matrix: Tensor, feature_maps: Tensor) -> Tensor:
    return torch.einsum("oi,nihw->nohw", matrix, feature_maps)
