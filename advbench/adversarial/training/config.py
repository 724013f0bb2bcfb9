"""The `model` and `recipe` configs of classifier training."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import torch
from annotated_types import Ge

from advbench.adversarial.attacks.lp_balls import Norm
from advbench.adversarial.attacks.pgd import PGD, KLDivergencePGD
from advbench.adversarial.data.splits import DataSplits
from advbench.errors import check_argument
from advbench.images.conversion import to_images
from advbench.models.classifier import fingerprint_source
from advbench.models.trainable import BUILTIN_ARCHITECTURES, TrainableClassifier, check_architecture
from advbench.validation import NonNegativeFloat, PositiveFloat, validate_ranges

DEFAULT_WIDTH = 32
# The number of training images from which each channel's mean and deviation are estimated.
NORMALIZATION_SAMPLE_COUNT = 1000
MIN_STD = 0.01
ATTACK_DEFAULTS = {"eps": 8 / 255, "norm": "linf", "steps": 7, "ramp": 0.1}
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "standard": {},
    "pgd": ATTACK_DEFAULTS,
    "trades": ATTACK_DEFAULTS | {"beta": 6.0},
}


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class ClassifierConfig:
    """The classifier to train from random weights.

    Attributes:
        name: "cnn", "resnet", or an architecture from timm.
        width: The first layer's channel count, for "cnn" and "resnet". None is `DEFAULT_WIDTH`.
        size: The input's height and width in pixels. None is the size of the images.
    """

    name: str = "cnn"
    width: int | None = None
    size: Annotated[int, Ge(8)] | None = None

    def __post_init__(self) -> None:
        check_architecture(self.name, DEFAULT_WIDTH if self.width is None else self.width)
        check_argument(
            self.name in BUILTIN_ARCHITECTURES or self.width is None,
            "width",
            f"{self.name} is from timm and has a fixed width; set it to null",
        )

    def build_classifier(self, splits: DataSplits) -> TrainableClassifier:
        """An untrained model with the input shape, classes and normalization of `splits.train`."""
        train = splits.train
        std, mean = torch.std_mean(to_images(train.pixels[:NORMALIZATION_SAMPLE_COUNT]), (0, 2, 3))
        return TrainableClassifier(
            architecture=self.name,
            width=self.width or DEFAULT_WIDTH,
            shape=[*train.pixels.shape[1:]],
            class_count=splits.class_count,
            classes=[*train.class_names] if train.class_names else None,
            mean=mean.tolist(),
            std=std.clamp_min(MIN_STD).tolist(),
            trained_on=fingerprint_source(train.source),
        )


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class ClassifierTrainingConfig:
    """The loss, optimizer and augmentation.

    From `eps` to `ramp`, None selects the value in `METHOD_DEFAULTS`. It is the only valid value
    for a key that `method` does not use.

    Attributes:
        method: Cross-entropy on clean images, PGD adversarial training (Madry et al., 2018), or
            TRADES (Zhang et al., 2019).
        eps: The radius of the training attack, for pixel values in [0, 1].
        norm: Its norm.
        steps: Its number of steps.
        beta: The weight of the KL divergence in TRADES.
        ramp: The fraction of training over which ε grows from 0. Without that warm-up, a small
            model can collapse to a constant prediction.
        learning_rate: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        shift: Augment with random translations.
        mirror: Augment with random horizontal flips.
    """

    method: Literal["standard", "pgd", "trades"] = "standard"
    eps: PositiveFloat | None = None
    norm: Norm | None = None
    steps: int | None = None
    beta: NonNegativeFloat | None = None
    ramp: NonNegativeFloat | None = None
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    shift: bool = True
    mirror: bool = True

    def __post_init__(self) -> None:
        for key in METHOD_DEFAULTS["trades"]:
            methods = [method for method, keys in METHOD_DEFAULTS.items() if key in keys]
            check_argument(
                self.method in methods or getattr(self, key) is None,
                key,
                f"method={self.method} does not use it; remove it, or set recipe.method to "
                f"{' or '.join(methods)}",
            )
        if self.method != "standard":
            self.build_attack(eps_fraction=1, seed=0)  # The attack validates its own options.

    @cached_property
    def method_options(self) -> dict[str, Any]:
        """The effective value of each key that `method` uses."""
        return {
            key: default if getattr(self, key) is None else getattr(self, key)
            for key, default in METHOD_DEFAULTS[self.method].items()
        }

    def build_attack(self, *, eps_fraction: float, seed: int) -> PGD:
        """The attack of one training step, at `eps_fraction` of the full radius."""
        attack_class = KLDivergencePGD if self.method == "trades" else PGD
        options = self.method_options
        return attack_class(
            eps=eps_fraction * options["eps"],
            norm=options["norm"],
            steps=options["steps"],
            quantize=False,
            early_exit=False,
            retry_in_float32=False,
            seed=seed,
        )
