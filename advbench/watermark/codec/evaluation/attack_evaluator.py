"""Applies the black-box attacks to one image at a time, and runs the detector on their outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from advbench.images.distortions import parse_distortions
from advbench.images.metrics import compute_psnr
from advbench.watermark.codec.attacks.regeneration import Regenerator
from advbench.watermark.codec.attacks.residuals import Residuals, add_residual
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadEvaluator, PayloadRecords
from advbench.watermark.codec.models.interface import ImageWatermark

AttackName = Literal["averaging", "copying", "regeneration"]

# The controls: the watermarked image and the original, without an attack.
WATERMARKED = "watermarked"
UNWATERMARKED = "unwatermarked"


@dataclass(frozen=True)
class ConditionRecords:
    """The outcomes of one attack or control, for the first N targets.

    Attributes:
        detections: They have expected payloads if the attack's input was watermarked.
        psnr: (N,), in dB against the attack's input. That of `WATERMARKED` is against the original.
    """

    detections: PayloadRecords
    psnr: Sequence[float]

    @property
    def is_forgery(self) -> bool:
        return self.detections.expected_payloads is None


@dataclass(frozen=True)
class AttackRecords:
    """`conditions` are by a name such as "averaging_100", and follow the order of `files`."""

    files: Sequence[str]
    conditions: Mapping[str, ConditionRecords]


class AttackEvaluator:
    """Accumulates outcomes. Construct it before any slow work, as it validates its arguments.

    Args:
        watermark: It is embedded in each target.
        payload: That of the targets, which is also that of the attacker's residuals.
        attacks: Those that are applied.
        distortions: Names like "jpeg:85". Each is applied separately, after each attack.
        regenerator: None unless `attacks` has "regeneration".
    """

    def __init__(
        self,
        watermark: ImageWatermark,
        payload: int,
        attacks: Collection[AttackName],
        distortions: list[str],
        regenerator: Regenerator | None,
    ) -> None:
        parse_distortions(distortions)
        self._watermark = watermark
        self._payload = payload
        self._attacks = attacks
        self._distortions = distortions
        self._regenerator = regenerator
        self._files: list[str] = []
        self._evaluators: dict[str, PayloadEvaluator] = {}
        self._psnr: dict[str, list[float]] = {}

    def update(self, file: str, original: np.ndarray, residuals: Residuals | None) -> None:
        """Attack uint8 `original` (H, W, 3). Averaging and copying need `residuals` of its size."""
        index = len(self._files)
        self._files.append(file)
        # Forgeries come first, while the watermark has no record of this image.
        if residuals and "copying" in self._attacks:
            self._test_image(UNWATERMARKED, original, original)
            copied_residuals = {f"mean_{count}": mean for count, mean in residuals.means.items()}
            copied_residuals["single"] = residuals.singles[index % len(residuals.singles)]
            copied_residuals["flat"] = residuals.flat
            for name, residual in copied_residuals.items():
                self._test_image(f"copying_{name}", original, add_residual(original, residual))

        watermarked = self._watermark.embed(original, self._payload)
        self._test_image(WATERMARKED, original, watermarked, self._payload)
        if residuals and "averaging" in self._attacks:
            for count, mean in residuals.means.items():
                attacked = add_residual(watermarked, -mean)
                self._test_image(f"averaging_{count}", watermarked, attacked, self._payload)
        if self._regenerator and index < (self._regenerator.config.limit or np.inf):
            attacked = self._regenerator.regenerate_image(watermarked)
            self._test_image("regeneration", watermarked, attacked, self._payload)

    def compute(self) -> AttackRecords:
        """The records of all targets so far, with the attempts at removal first."""
        conditions = {
            name: ConditionRecords(evaluator.compute(), self._psnr[name])
            for name, evaluator in self._evaluators.items()
        }
        ordered = sorted(conditions.items(), key=lambda item: item[1].is_forgery)
        return AttackRecords(self._files, dict(ordered))

    def _test_image(
        self, condition: str, reference: np.ndarray, image: np.ndarray, payload: int | None = None
    ) -> None:
        if condition not in self._evaluators:
            self._evaluators[condition] = PayloadEvaluator(self._distortions)
            self._psnr[condition] = []
        self._evaluators[condition].update(self._watermark, image, payload)
        self._psnr[condition].append(float(compute_psnr(reference[None], image[None])[0]))
