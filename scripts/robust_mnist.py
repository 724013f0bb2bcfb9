"""The architectures of two published robust MNIST models, with their checkpoints' tensor names."""

from collections import OrderedDict

from torch import nn


def build_wong_model() -> nn.Module:
    """For MNIST/models/fgsm.pth in locuslab/fast_adversarial (Wong et al., 2020)."""
    layers: list[nn.Module] = []
    for input_count, output_count in ((1, 16), (16, 32)):
        layers += [nn.Conv2d(input_count, output_count, 4, stride=2, padding=1), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10)]
    return nn.Sequential(*layers, *head)


def build_trades_model() -> nn.Module:
    """For checkpoints/model_mnist_smallcnn.pt in yaodongyu/TRADES (Zhang et al., 2019)."""
    features = nn.Sequential()
    for index, channel_counts in enumerate(((1, 32), (32, 32), (32, 64), (64, 64)), start=1):
        features.add_module(f"conv{index}", nn.Conv2d(*channel_counts, 3))
        features.add_module(f"relu{index}", nn.ReLU(inplace=True))
        if index % 2 == 0:
            features.add_module(f"pool{index}", nn.MaxPool2d(2))
    head = nn.Sequential()
    for index, widths in enumerate(((1024, 200), (200, 200)), start=1):
        head.add_module(f"fc{index}", nn.Linear(*widths))
        head.add_module(f"relu{index}", nn.ReLU(inplace=True))
    head.add_module("fc3", nn.Linear(200, 10))
    parts = OrderedDict(feature_extractor=features, flatten=nn.Flatten(), classifier=head)
    return nn.Sequential(parts)
