"""The `model` of `antispoof_evaluate`: any classifier, with its face crop and preprocessing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Gt
from torch import Tensor

from advbench.errors import ConfigError, InputError, check_argument, suggest_name
from advbench.images.conversion import to_images
from advbench.models.classifier import Classifier
from advbench.models.eval_mode import use_eval_mode
from advbench.runtime.batching import AdaptiveBatcher
from advbench.runtime.devices import use_exact_float32
from advbench.validation import validate_ranges

PIXELS_PER_BATCH = 2**20
# It allows for probabilities in float16, or quantized to 8 bits.
PROBABILITY_SUM_TOLERANCE = 0.02

OutputKind = Literal["logits", "probabilities"]


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class UserModelConfig:
    """The attributes up to `classes` are the arguments of `load_classifier`.

    Attributes:
        mean: In the units of `max_value`, and in `channel_order`. So is `std`.
        margin: The side of the crop over the side of the face's bounding box.
        resampling: The filter that resizes the crop; "opencv" is `cv2.resize` with its defaults.
        max_value: The value of a white pixel, before `mean` and `std` are applied.
        live_class: The index or the name of the live class. A single output is the score of
            class 1, so 1 means that it is high for a live face, and 0 that it is high for a spoof.
        output: What several outputs are. None infers it from their values.
    """

    name: str | None = None
    checkpoint: Path | None = None
    checkpoint_key: str | None = None
    module: Any = None
    arguments: dict[str, Any] | None = None
    allow_code: bool = False
    channels: int | None = None
    size: int | list[int] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    classes: list[str] | None = None
    margin: Annotated[float, Gt(0)] = 1.0
    resampling: Literal["bicubic", "opencv"] = "bicubic"
    channel_order: Literal["rgb", "bgr"] = "rgb"
    max_value: Literal[1, 255] = 1
    live_class: int | str | None = None
    output: OutputKind | None = None

    @property
    def is_set(self) -> bool:
        """Whether any key differs from its default."""
        return replace(self, arguments=self.arguments or None) != UserModelConfig()

    def load(self, device: torch.device) -> UserModel:
        """Load the model, and validate the keys against its output for two blank crops."""
        problem = "set model.checkpoint, model.module or model.name"
        check_argument(self.name or self.checkpoint or self.module, "model", problem)
        problem = (
            "set the index of the live class; for a single output, 1 if it is high for a live "
            "face, and 0 if it is high for a spoof"
        )
        check_argument(self.live_class is not None, "model.live_class", problem)
        classifier = self._load_classifier().to(device)
        problem = "set model.checkpoint, unless model.module loads its own weights"
        has_weights = classifier.weights_source != "constructor"
        notes = [] if has_weights else [f"No weights were loaded: {problem}."]
        problem = f"{classifier.name} does not define its input size; set it"
        check_argument(classifier.preprocessing.size, "model.size", problem)
        is_order_used = self.channel_order == "rgb" or classifier.preprocessing.channels == 3
        check_argument(is_order_used, "model.channel_order", "has no effect on grayscale input")
        return UserModel(self, classifier, notes)

    def _load_classifier(self) -> Classifier:
        from advbench.models.loading import load_classifier

        mean, std = self.mean, self.std
        for key, values in (("model.mean", mean), ("model.std", std)):
            problem = f"{values} exceeds model.max_value, which is {self.max_value}"
            check_argument(max(values or [0]) <= self.max_value, key, problem)
        if self.max_value != 1:
            mean = [value / self.max_value for value in mean or [0]]
            std = [value / self.max_value for value in std or [1]]
        try:
            return load_classifier(
                self.name,
                checkpoint=self.checkpoint,
                checkpoint_key=self.checkpoint_key,
                module=self.module,
                arguments=self.arguments,
                allow_code=self.allow_code,
                channels=self.channels,
                size=self.size,
                mean=mean,
                std=std,
                classes=self.classes,
            )
        except ConfigError as error:
            if error.key == "mean" and self.mean is None:  # A uint8 graph rejects normalization.
                problem = f"remove it, since model.mean {error.problem}"
                raise ConfigError("model.max_value", problem) from error
            raise ConfigError(f"model.{error.key}", error.problem) from error


class UserModel:
    """Scores face crops with a user's classifier.

    With several outputs, the score is the probability of the live class. A single output is the
    score itself, so it may be a logit, a probability or a distance.

    Attributes:
        size: The side of the square crops that `score_faces` takes.
        high_score: The class that a high score indicates.
    """

    def __init__(self, config: UserModelConfig, classifier: Classifier, notes: list[str]) -> None:
        self.config = config
        self.classifier = classifier
        self._notes = notes
        # The whole crop is the input, whatever center crop a pretrained config has.
        self._preprocessing = replace(classifier.preprocessing, crop=None)
        self.size = max(classifier.preprocessing.size or ())
        self._output_kind = config.output
        blank_crops = np.full((2, self.size, self.size, 3), 128, np.uint8)
        self._output_count = self._run_network(blank_crops).shape[1]
        self._live_index = self._resolve_live_index()
        is_single_output = self._output_count == 1
        problem = "has no effect on a single output, which is the score itself"
        check_argument(not (is_single_output and config.output), "model.output", problem)
        is_high_for_spoof = is_single_output and self._live_index == 0
        self.high_score: Literal["spoof", "live"] = "spoof" if is_high_for_spoof else "live"

    def score_faces(self, crops: np.ndarray) -> np.ndarray:
        """(N,) float64 scores of uint8 RGB (N, size, size, 3) `crops`.

        The first call infers whether the outputs are probabilities, and later calls keep that.
        """
        batch_size = max(1, PIXELS_PER_BATCH // self.size**2)
        batches = AdaptiveBatcher().map_batches(
            lambda indices: self._run_network(crops[indices]), len(crops), batch_size
        )
        outputs = torch.cat(batches)
        if self._output_count == 1:
            scores = outputs[:, 0]
        else:
            self._output_kind = self._output_kind or _infer_output_kind(outputs)
            is_logits = self._output_kind == "logits"
            problem = "is probabilities, but some outputs are outside [0, 1]; set it to logits"
            check_argument(is_logits or _is_in_unit_interval(outputs), "model.output", problem)
            scores = (outputs.softmax(1) if is_logits else outputs)[:, self._live_index]
        if invalid_count := int((~scores.isfinite()).sum()):
            raise InputError(f"the model's output is NaN or infinite for {invalid_count} faces")
        return scores.numpy()

    def build_notes(self) -> list[str]:
        """How the input was prepared and the output was read. Call it after `score_faces`."""
        config = self.config
        size = "×".join(map(str, self._preprocessing.size or ()))
        colors = config.channel_order.upper() if self._preprocessing.channels == 3 else "grayscale"
        mean, std = (
            ", ".join(f"{config.max_value * value:.4g}" for value in buffer.flatten().tolist())
            for buffer in (self.classifier.mean, self.classifier.std)
        )
        score = "its single output"
        if self._output_count > 1:
            score = (
                f"the probability of class {self._live_index}, from {self._output_count} outputs "
                f"that were read as {self._output_kind}"
            )
        return [
            *self._notes,
            f"{self.classifier.name} got a crop of {config.margin:g} times the face box, resized "
            f"to {size} ({config.resampling}), as {colors} from 0 to {config.max_value}, "
            f"with mean {mean} and std {std}. The score is {score}.",
        ]

    def _run_network(self, crops: np.ndarray) -> Tensor:
        """The (N, outputs) float64 outputs, on the CPU."""
        pixels = np.stack([self._preprocessing.resize_and_crop(crop) for crop in crops])
        if self.config.channel_order == "bgr":
            pixels = pixels[..., ::-1].copy()
        device = self.classifier.mean.device
        with torch.no_grad(), use_eval_mode(self.classifier), use_exact_float32(device):
            return self.classifier(to_images(pixels).to(device).contiguous()).cpu().double()

    def _resolve_live_index(self) -> int:
        live_class = self.config.live_class
        if isinstance(live_class, str):
            classes = list(self.classifier.classes or ())
            advice = suggest_name(live_class, classes) if classes else "use an index"
            problem = f"the model has no class named {live_class}; {advice}"
            check_argument(live_class in classes, "model.live_class", problem)
            live_class = classes.index(live_class)
        assert live_class is not None
        class_count = max(self._output_count, 2)
        problem = f"must be from 0 to {class_count - 1}, got {live_class}"
        check_argument(0 <= live_class < class_count, "model.live_class", problem)
        return live_class


def _is_in_unit_interval(outputs: Tensor) -> bool:
    return not ((outputs < 0) | (outputs > 1)).any()


def _infer_output_kind(outputs: Tensor) -> OutputKind:
    """Log-probabilities count as logits, since their softmax is the probabilities."""
    if not outputs.isfinite().all() or not _is_in_unit_interval(outputs):
        return "logits"
    check_argument(
        (outputs.sum(1) - 1).abs().max() <= PROBABILITY_SUM_TOLERANCE,
        "model.output",
        "the outputs are in [0, 1] but do not sum to 1; set it to logits or probabilities",
    )
    return "probabilities"
