"""The three units of the Deep Tree Network, named as in Liu et al. (2019).

The names of submodules, parameters and buffers are `state_dict` keys in stored checkpoints.
"""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from advbench.antispoof.models.novelty import MahalanobisNoveltyDetector

HIDDEN_WIDTH = 500
MEAN_MOMENTUM = 0.1
# The paper's α and β in the route loss, exp(−α·vᵀCv) + β·tr(C).
ALPHA = 1e-3
BETA = 1e-2

Variant = Literal["texture", "article"]


def _build_conv_block(
    in_channels: int, width: int, stride: int = 1, *, batch_norm: bool = False
) -> nn.Sequential:
    # One group: with few channels per group, the backward pass is five times slower on a CPU.
    norm = nn.BatchNorm2d(width) if batch_norm else nn.GroupNorm(1, width)
    conv = nn.Conv2d(in_channels, width, 3, stride, 1, bias=False)
    return nn.Sequential(conv, norm, nn.ReLU(True))


class CRU(nn.Module):
    """Convolutional residual unit: three 3×3 blocks, then 2×2 max pooling if `pool` is set.

    The "texture" variant uses batch norm, because group norm would remove each face's texture
    magnitude.
    """

    def __init__(
        self, in_channels: int, width: int, variant: Variant, *, pool: bool, shortcuts: bool
    ) -> None:
        super().__init__()
        self._has_batch_norm = variant == "texture"
        self._pool = pool
        self._shortcuts = shortcuts
        self.layers: Any = nn.ModuleList(
            _build_conv_block(channels, width, batch_norm=self._has_batch_norm)
            for channels in (in_channels, width, width)
        )

    def fuse_batch_norms(self) -> None:
        """Fuse each batch norm into its convolution, for inference only."""
        if self._has_batch_norm:
            for index, (conv, norm, relu) in enumerate(self.layers):
                self.layers[index] = nn.Sequential(fuse_conv_bn_eval(conv, norm), relu)
            self._has_batch_norm = False

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            output = layer(x)
            x = x + output if self._shortcuts and x.shape == output.shape else output
        return F.max_pool2d(x, 2) if self._pool else x


class TRU(nn.Module):
    """Tree routing unit. A sample goes right if (x − μ)·v / ‖v‖ ≥ 0, for compressed features x.

    Attributes:
        compress: The (channels, width) weight of the 1×1 convolution that gives x.
        v: The routing direction, which the route loss aligns with the first principal component.
        mu: The moving average of x.
        updates: The number of updates of `mu`.
    """

    def __init__(self, width: int, channels: int, grid_size: int) -> None:
        super().__init__()
        self._grid_size = grid_size
        self.compress = nn.Parameter(nn.init.orthogonal_(torch.empty(channels, width)))
        self.v = nn.Parameter(F.normalize(torch.randn(channels * grid_size**2), dim=0))
        self.mu = nn.Buffer(torch.zeros_like(self.v))
        self.updates = nn.Buffer(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, width, H, W) features to (N,) signed distances from the routing hyperplane."""
        return self.project(self.compress_features(features))

    def compress_features(self, features: Tensor) -> Tensor:
        """Return float32 x. Pooling first is equivalent to the paper's order, and faster."""
        pooled = F.adaptive_avg_pool2d(features, self._grid_size).permute(0, 2, 3, 1).float()
        with torch.autocast(features.device.type, enabled=False):
            return F.linear(pooled, self.compress).flatten(1)

    def project(self, x: Tensor) -> Tensor:
        return ((x - self.mu) * F.normalize(self.v, dim=0)).sum(1)

    def compute_losses(self, x: Tensor, is_member: Tensor) -> Tensor:
        """Update μ from `x[is_member]`, and return [route loss, unique loss]."""
        # Indexing with a mask would make the host wait for the device each time.
        members = is_member.nonzero()[:, 0]
        if not len(members):
            return x.new_zeros(2)
        non_members = (~is_member).nonzero()[:, 0]
        self.updates.add_(1)
        self.mu.lerp_(x[members].detach().mean(0), (1 / self.updates).clamp_min(MEAN_MOMENTUM))
        energy = self.project(x).square()
        # vᵀCv and tr(C), without forming the covariance matrix C.
        variance = energy[members].mean()
        trace = (x[members] - self.mu).square().sum(1).mean()
        non_member_energy = energy[non_members].sum() / max(len(non_members), 1)
        route_loss = (-ALPHA * variance).exp() + BETA * trace
        return torch.stack([route_loss, non_member_energy - variance])


class SFL(nn.Module):
    """Supervised feature learning: a leaf's classifier (`classes`), mask head and novelty."""

    def __init__(self, width: int, mask_size: int, variant: Variant) -> None:
        super().__init__()
        self.novelty = None
        if variant == "texture":
            self.novelty = MahalanobisNoveltyDetector(width, mask_size // 2)
        # No sigmoid: under an L1 loss it saturates at 1 in a leaf that receives mostly spoofs.
        self.mask = nn.Conv2d(width, 1, 1)
        nn.init.zeros_(self.mask.weight)
        self.classes = nn.Sequential(
            _build_conv_block(width, width, stride=2),
            _build_conv_block(width, width, stride=2),
            nn.Flatten(),
            nn.Linear(width * math.ceil(mask_size / 4) ** 2, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, 2),
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return float32 (N, 2) logits, (N, M, M) masks and (N,) novelty (0 in training)."""
        logits = self.classes(features).float()
        mask = self.mask(features)[:, 0].float()
        if self.novelty is None or self.training:
            return logits, mask, mask.new_zeros(len(mask))
        return logits, mask, self.novelty(features)
