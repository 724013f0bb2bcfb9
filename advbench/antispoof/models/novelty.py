"""Anomaly detection on a leaf's features, for spoof types that training did not include."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A face's distance is the mean over this fraction of its patches, those with the largest one.
TOP_K_FRACTION = 0.1
CROSS_VALIDATION_FOLDS = 4
# A lower bound on the mean squared log-distance of held-out subjects.
MIN_VARIANCE = 0.04


class MahalanobisNoveltyDetector(nn.Module):
    """A Gaussian of live features for each of `grid_size`² patches (PaDiM; Defard et al., 2020).

    The output is the log of the top-k Mahalanobis distance, about 0 for a live face. It is divided
    by its mean square on held-out subjects: with few training subjects every new person is far
    from the Gaussians, and novelty then gets little weight.

    Attributes:
        trust: The inverse of that mean square. Checkpoints store it under this name.
    """

    def __init__(self, width: int, grid_size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(grid_size**2, 1, width))
        self.whitening = nn.Buffer(torch.eye(width).repeat(grid_size**2, 1, 1))
        self.trust = nn.Buffer(torch.zeros(()))
        self._grid_size = grid_size

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, width, H, W) features to (N,) novelty scores."""
        with torch.autocast(features.device.type, enabled=False):
            return self.trust * self._compute_distance(self.pool_patches(features)).log()

    def pool_patches(self, features: Tensor) -> Tensor:
        """Map (N, width, H, W) features to float32 (grid_size², N, width) patch features."""
        return F.adaptive_avg_pool2d(features, self._grid_size).float().flatten(2).permute(2, 0, 1)

    def fit(self, patches: Tensor, subject_indices: Tensor) -> None:
        """Fit to the `pool_patches` of live faces, whose (N,) `subject_indices` start at 0."""
        folds = subject_indices % CROSS_VALIDATION_FOLDS
        self.trust.zero_()
        if folds.any():  # A single subject cannot be cross-validated.
            distances = []
            for fold in folds.unique():
                self._fit_gaussians(patches[:, folds != fold])
                distances.append(self._compute_distance(patches[:, folds == fold]).log())
            self.trust.fill_(1 / torch.cat(distances).square().mean().clamp_min(MIN_VARIANCE))
        self._fit_gaussians(patches)

    def _fit_gaussians(self, patches: Tensor) -> None:
        self.mean.copy_(patches.mean(1, keepdim=True))
        # On the CPU, because MPS has no float64.
        centered = (patches - self.mean).cpu().double()
        covariance = centered.mT @ centered / patches.shape[1]
        # Regularize with the mean over all patches, and with a ridge.
        identity = torch.eye(patches.shape[2])
        covariance = covariance + 0.1 * covariance.mean(0) + 1e-3 * identity
        self.whitening.copy_(torch.linalg.cholesky(covariance).inverse().mT.float())
        # Rescale so that the median training face has distance 1.
        self.whitening.div_(self._compute_distance(patches).median().clamp_min(1e-3).sqrt())

    def _compute_distance(self, patches: Tensor) -> Tensor:
        distances = ((patches - self.mean) @ self.whitening).square().sum(2)
        k = max(1, int(TOP_K_FRACTION * len(patches)))
        return distances.topk(k, 0).values.mean(0) + 1e-6
