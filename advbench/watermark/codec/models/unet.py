"""The architecture of Zhao et al. (2023), `codec=article`: a U-Net encoder and a CNN decoder."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

UNET_WIDTHS = (32, 32, 64, 128, 256)
MESSAGE_SIZE = 16
# The image and the message, with three channels each.
INPUT_CHANNELS = 6
# The output channels and the stride of each convolution.
DECODER_LAYERS = ((32, 2), (32, 1), (64, 2), (64, 1), (64, 2), (128, 2), (128, 2))


class UNetEncoderDecoder(nn.Module):
    """The encoder outputs the entire watermarked image. Images are (N, 3, size, size) in [0, 1].

    The attribute names are `state_dict` keys, and their order determines the hash in key files.
    `entry` and `exit` are the U-Net's input and output blocks.
    """

    def __init__(self, bits: int, size: int) -> None:
        super().__init__()
        self.message = nn.Sequential(nn.Linear(bits, 3 * MESSAGE_SIZE**2), nn.ReLU(inplace=True))
        self.entry = _build_block(INPUT_CHANNELS, UNET_WIDTHS[0])
        self.down = nn.ModuleList(
            _build_block(fine, coarse, stride=2) for fine, coarse in pairwise(UNET_WIDTHS)
        )
        self.up = nn.ModuleList(
            nn.Sequential(
                nn.Upsample(scale_factor=2),
                nn.ZeroPad2d((0, 1, 0, 1)),
                nn.Conv2d(coarse, fine, 2),
                nn.ReLU(inplace=True),
            )
            for coarse, fine in pairwise(reversed(UNET_WIDTHS))
        )
        width, *inner_widths, _ = UNET_WIDTHS
        self.merge = nn.ModuleList(_build_block(2 * fine, fine) for fine in reversed(inner_widths))
        # The outermost skip connection also holds the U-Net's input.
        self.merge.append(_build_block(2 * width + INPUT_CHANNELS, width))
        self.exit = nn.Sequential(_build_block(width, width), nn.Conv2d(width, 3, 1))
        self.decoder = _build_decoder(bits, size)

    def compute_residual(self, images: Tensor, signs: Tensor) -> Tensor:
        """The encoder's output for `signs` (N, bits), minus `images`."""
        message = self.message((signs + 1) / 2).unflatten(1, (3, MESSAGE_SIZE, MESSAGE_SIZE))
        inputs = torch.cat([F.interpolate(message, images.shape[2:]), images], 1)
        features = self.entry(inputs)
        skips = [torch.cat([features, inputs], 1)]
        for down in self.down:
            features = down(features)
            skips.append(features)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips[:-1]), strict=True):
            features = merge(torch.cat([skip, up(features)], 1))
        return self.exit(features).float().sigmoid() - images

    def forward(self, images: Tensor) -> Tensor:
        """The decoder's logits, (N, bits)."""
        return self.decoder(images)


def _build_decoder(bits: int, size: int) -> nn.Sequential:
    blocks = []
    channels = 3
    for out_channels, stride in DECODER_LAYERS:
        blocks.append(_build_block(channels, out_channels, stride))
        channels = out_channels
    return nn.Sequential(
        *blocks,
        nn.Flatten(),
        nn.Linear(channels * (size // 32) ** 2, 512),
        nn.ReLU(inplace=True),
        nn.Linear(512, bits),
    )


def _build_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, stride, 1), nn.ReLU(inplace=True))
