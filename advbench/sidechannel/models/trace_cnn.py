"""The 1-D CNN of Park, Lee and Kim (2022): convolution, batch normalization and pooling."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

KERNEL_SIZE = 9
POOL_SIZE = 3


def compress_traces(traces: np.ndarray, factor: int) -> Tensor:
    """Downsample (N, samples) `traces` to float32 means of `factor` consecutive samples."""
    length = traces.shape[1] // factor
    segments = traces[:, : length * factor].reshape(len(traces), length, factor)
    return torch.from_numpy(segments.mean(2, dtype=np.float64)).float()


def standardize_traces(traces: Tensor) -> Tensor:
    """Zero mean and unit variance along the last dimension."""
    std, mean = torch.std_mean(traces, dim=-1, keepdim=True)
    return (traces - mean) / std.clamp_min(1e-30)


class TraceCnn(nn.Module):
    """Maps (N, samples) traces of any length, offset and gain to (N, class_count) logits.

    Features are averaged over time, so it does not matter where a trace starts. `widths` are the
    output channels of each block.
    """

    def __init__(self, class_count: int, widths: Sequence[int]) -> None:
        super().__init__()
        # 2-D layers of height 1, because oneDNN's fast channels-last kernels exist only in 2-D.
        blocks = (
            nn.Sequential(
                nn.Conv2d(
                    inputs, outputs, (1, KERNEL_SIZE), padding=(0, KERNEL_SIZE // 2), bias=False
                ),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
                nn.AvgPool2d((1, POOL_SIZE)),
            )
            for inputs, outputs in pairwise([1, *widths])
        )
        self.blocks = nn.Sequential(*blocks).to(memory_format=torch.channels_last)
        self.head = nn.Linear(widths[-1], class_count)

    def forward(self, traces: Tensor) -> Tensor:
        features = self.blocks(standardize_traces(traces)[:, None, None])
        return self.head(features.mean((2, 3), dtype=torch.float32))
