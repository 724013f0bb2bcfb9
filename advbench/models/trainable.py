"""The classifiers that `classifier_train` trains. Their checkpoints store the architecture."""

from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval
from torch import Tensor, nn

from advbench.errors import ConfigError
from advbench.images.preprocessing import InputPreprocessing
from advbench.io.checkpoints import save_checkpoint
from advbench.models.classifier import Classifier
from advbench.models.pretrained import suggest_model_names
from advbench.validation import validate_ranges

FORMAT_HEADER = {"kind": "classifier", "format_version": 1}
BUILTIN_ARCHITECTURES = ("cnn", "resnet")


class TrainableClassifier(Classifier):
    """A randomly initialized classifier. Its arguments are the checkpoint's `hyper_parameters`.

    Args:
        architecture: A built-in architecture ("cnn" or "resnet"), or a timm model name.
        width: The first layer's channel count, in a built-in architecture.
        shape: The input's [height, width, channels].
        class_count: The number of outputs. For the other arguments, see `Classifier`.
    """

    def __init__(
        self,
        *,
        architecture: str,
        width: int,
        shape: list[int],
        class_count: int,
        classes: list[str] | None,
        mean: list[float],
        std: list[float],
        trained_on: str | None = None,
    ) -> None:
        image_height, image_width, channel_count = shape
        check_architecture(architecture, width)
        super().__init__(
            _build_network(architecture, width, channel_count, class_count),
            name=architecture,
            preprocessing=InputPreprocessing((image_height, image_width), channel_count),
            mean=mean,
            std=std,
            classes=classes,
            trained_on=trained_on,
            weights_source="advbench",
        )
        self.hyperparameters: dict[str, Any] = {
            "architecture": architecture,
            "width": width,
            "shape": shape,
            "class_count": class_count,
            "classes": classes,
            "mean": mean,
            "std": std,
            "trained_on": trained_on,
        }

    def save(self, path: Path) -> None:
        """Write a checkpoint that `load_classifier` reads without other arguments."""
        save_checkpoint(self, path, FORMAT_HEADER, self.hyperparameters)


@validate_ranges
def check_architecture(name: str, width: Annotated[int, Interval(ge=1, le=1024)]) -> None:
    """Raise a `ConfigError` unless `name` is a built-in or timm architecture."""
    if name not in BUILTIN_ARCHITECTURES:
        import timm

        # timm also accepts hub and directory locators, which a checkpoint must not supply.
        if not timm.is_model(name) or ":" in name:
            suggestion = suggest_model_names(name, [*BUILTIN_ARCHITECTURES, *timm.list_models()])
            raise ConfigError("name", f"unknown architecture {name}; {suggestion}")


class _ResidualBlock(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def _build_network(name: str, width: int, in_channels: int, class_count: int) -> nn.Module:
    """Four convolutions for "cnn", and two more residual blocks for "resnet"; else timm's model."""
    if name not in BUILTIN_ARCHITECTURES:
        import timm

        return timm.create_model(name, in_chans=in_channels, num_classes=class_count)
    layers: list[nn.Module] = []
    for stage, channels in enumerate((width, 2 * width, 4 * width, 4 * width)):
        layers.append(_build_conv_block(in_channels, channels))
        if stage < 3:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        if name == "resnet" and stage in (0, 2):
            blocks = (_build_conv_block(channels, channels) for _ in range(2))
            layers.append(_ResidualBlock(*blocks))
        in_channels = channels
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16 * width, class_count)
    )


def _build_conv_block(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
