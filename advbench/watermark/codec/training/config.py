"""The `codec` config: the architecture of a new codec, and how to train it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from advbench.errors import check_argument
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import NonNegativeFloat, PositiveFloat, validate_ranges
from advbench.watermark.codec.data.patches import extract_training_patches
from advbench.watermark.codec.models.codec import Architecture, Codec
from advbench.watermark.codec.training.module import CodecModule


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class CodecTrainingConfig:
    """The arguments of `Codec` and of `CodecModule`, which document them.

    The defaults are those of `codec=tiled`. Configs compare equal by these fields.
    `dataclasses.replace` gives a variant with new weights.
    """

    bits: int = 64
    size: int = 32
    psnr: float | None = 38.0
    architecture: Architecture = "tiled"
    learning_rate: PositiveFloat = 0.005
    anneal: bool = True
    distort: bool = True
    gamma: NonNegativeFloat = 0.0
    _codec: Codec = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        problem = "the tiled codec's strength is fixed by codec.psnr; set that, or codec=article"
        check_argument(self.gamma == 0 or self.architecture != "tiled", "gamma", problem)
        # Built here to validate its arguments before any data is read. Its initial weights come
        # from the global generator, so building it later would change every seeded result.
        codec = Codec(self.bits, self.size, self.psnr, self.architecture)
        object.__setattr__(self, "_codec", codec)

    def train(
        self, run: Run, trainer: Training, images: Iterable[np.ndarray], image_count: int
    ) -> Codec:
        """Train the codec, and return it frozen, on `run.device`. Call it once per config.

        Args:
            run: Receives the training curves and the resume state.
            trainer: The duration and the batch size.
            images: Each is uint8 (H, W, 1) or (H, W, 3), at its own size.
            image_count: The length of `images`.
        """
        patches = extract_training_patches(images, image_count, self.size)
        module = CodecModule(
            self._codec,
            learning_rate=self.learning_rate,
            anneal=self.anneal,
            distort=self.distort,
            gamma=self.gamma,
        )
        trainer.fit(run, module, trainer.build_train_loader(patches), stage="codec")
        return self._codec.eval().requires_grad_(False).to(run.device)
