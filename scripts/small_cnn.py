"""The 32-pixel model of the attack benchmark. No hub offers a small one for CIFAR-10."""

from pathlib import Path

import h5py
import torch
from torch import nn

EPOCH_COUNT = 3
BATCH_SIZE = 64


def build_small_cnn() -> nn.Sequential:
    """Six convolutions with 0.3 million parameters, for (N, 3, 32, 32) images in [0, 1]."""
    layers: list[nn.Module] = []
    for stage_in_channels, channels in ((3, 32), (32, 64), (64, 128)):
        for in_channels in (stage_in_channels, channels):
            conv = nn.Conv2d(in_channels, channels, 3, padding=1)
            layers += [conv, nn.BatchNorm2d(channels), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))


def train_small_cnn(data_path: Path, checkpoint_path: Path, *, seed: int) -> None:
    """Train on the HDF5 file `data_path`, and save the state dict."""
    with h5py.File(data_path) as file:
        images = torch.from_numpy(file["images"][:]).permute(0, 3, 1, 2) / 255
        labels = torch.from_numpy(file["labels"][:]).long()
    torch.manual_seed(seed)
    model = build_small_cnn()
    batches: list[torch.Tensor] = []
    for _ in range(EPOCH_COUNT):
        batches += torch.randperm(len(images)).split(BATCH_SIZE)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=len(batches))
    for indices in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[indices]), labels[indices]).backward()
        optimizer.step()
        scheduler.step()
    torch.save(model.state_dict(), checkpoint_path)
