"""Generate and verify images, and compare a modified model with its baseline."""

import logging
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch

from advbench.runtime.context import RuntimeContext
from advbench.watermark.trigger.data.prompts import PromptSplit
from advbench.watermark.trigger.data.targets import RenderedTarget
from advbench.watermark.trigger.data.triggers import Trigger, sample_random_triggers
from advbench.watermark.trigger.evaluation.calibration import calibrate_mark
from advbench.watermark.trigger.evaluation.clip_score import ClipSelection
from advbench.watermark.trigger.evaluation.records import (
    ClaimRecords,
    EvaluationSetup,
    ModelRecords,
    PromptRecords,
    VerificationRecords,
    WeightDriftRecords,
)
from advbench.watermark.trigger.models.key import Mark, Verification
from advbench.watermark.trigger.models.sampling import (
    OTHER_PROMPTS_PURPOSE,
    TRIGGER_PURPOSE,
    Sampler,
)
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

CALIBRATION_SAMPLE_COUNT = 16
MAX_EXAMPLE_COUNT = 16

_logger = logging.getLogger(__name__)


def verify_images(
    mark: Mark, batches: Iterable[np.ndarray], sample_names: list[str] | None = None
) -> VerificationRecords:
    """Verify uint8 (N, H, W, C) `batches`. Without `sample_names`, the images are numbered."""
    verifications: list[Verification] = []
    for images in batches:
        if not verifications:
            examples = images[:MAX_EXAMPLE_COUNT].copy()
        verifications += mark.judge(images)
    similarities, qr_texts, is_verified = zip(*verifications, strict=True)
    sample_names = sample_names or [str(index) for index in range(len(verifications))]
    return VerificationRecords(
        sample_names, np.array(similarities), [*qr_texts], np.array(is_verified), examples
    )


def verify_model(
    context: RuntimeContext,
    sampler: Sampler,
    model: TextToImageModel,
    mark: Mark,
    sample_count: int,
    ordinary_prompts: list[str],
    ordinary_images: np.ndarray,
) -> ClaimRecords:
    """Verify `sample_count` images for the trigger, as many for decoys, and `ordinary_images`."""
    trigger_records = _verify_trigger(context, sampler, model, mark, sample_count)
    # The 1 separates this stream from that of the decoys in training.
    decoys = sample_random_triggers(sample_count, np.random.default_rng([context.seed, 1]))
    decoy_images = sampler.draw(context, model, decoys, "decoys")
    return ClaimRecords(
        mark,
        trigger_records,
        decoy=verify_images(mark, [decoy_images], decoys),
        other=verify_images(mark, [ordinary_images], ordinary_prompts),
    )


class TriggerEvaluator:
    """Evaluates `baseline` and modified copies of it, all on the same prompts and noise.

    Args:
        context: The device, precision and seed.
        sampler: Generates all images.
        baseline: The model before the modification. Its images are generated once, here.
        prompts: The ordinary prompts.
        sample_count: The number of images for the trigger, and of decoys.
        clip: The CLIP scorer, if any.
    """

    def __init__(
        self,
        context: RuntimeContext,
        sampler: Sampler,
        baseline: TextToImageModel,
        prompts: PromptSplit,
        sample_count: int,
        clip: ClipSelection,
    ) -> None:
        self.baseline = baseline
        self.prompts = prompts
        self._context = context
        self._sampler = sampler
        self._sample_count = sample_count
        self._clip = clip
        self._warnings: list[str] = []
        self._baseline_records = self._evaluate_prompts(baseline)

    def calibrate_mark(self, trigger: Trigger, target: RenderedTarget) -> Mark:
        """Calibrate on the baseline, and warn if its VAE cannot reconstruct the target."""
        model = self.baseline
        model.check_trigger(trigger)
        # Calibrating on the evaluation prompts would bias `false_claim_rate` toward 0.
        anchors = self.prompts.anchors[: len(self.prompts.evaluation)]
        prompts = [trigger.prompt] * CALIBRATION_SAMPLE_COUNT + anchors
        images = self._sampler.draw(self._context, model, prompts, "calibration")
        mark = calibrate_mark(trigger, target, images)
        with model.use_device(self._context.device):
            reconstruction = model.decode_latents(model.encode_images(mark.target[None]))
        similarity, qr, is_verified = mark.judge(reconstruction)[0]
        if not is_verified or qr != mark.qr:
            qr_problem = "" if qr == mark.qr else ", and its QR code does not decode"
            self._warnings.append(
                "The model's VAE cannot reconstruct the target: the reconstruction has similarity "
                f"{similarity:.2f}{qr_problem}. Choose a target with larger features."
            )
            _logger.warning(self._warnings[-1])  # Now, so that a long training can be stopped.
        return mark

    def evaluate_model(self, model: TextToImageModel, mark: Mark) -> ModelRecords:
        """Verify `mark` in `model`, and measure how far `model` is from the baseline."""
        before = self._baseline_records
        after = before if model is self.baseline else self._evaluate_prompts(model)
        claim = verify_model(
            self._context,
            self._sampler,
            model,
            mark,
            self._sample_count,
            after.prompts,
            after.images,
        )
        image_drift = np.array(
            [*map(_compute_image_drift, before.images, after.images, strict=True)]
        )
        weight_drift = _measure_weight_drift(self.baseline, model)
        return ModelRecords(claim, before, after, image_drift, weight_drift)

    def evaluate_baseline(self, mark: Mark) -> ClaimRecords:
        """Verify `mark` in the baseline, on noise that the calibration did not use."""
        records = _verify_trigger(
            self._context, self._sampler, self.baseline, mark, self._sample_count
        )
        return ClaimRecords(mark, records)

    def describe_setup(self) -> EvaluationSetup:
        """The notes and provenance that every result of this evaluator shares."""
        notes = [*self._warnings, self._sampler.describe(self._context, self.baseline)]
        if self.baseline.domain and self._baseline_records.prompt_following is not None:
            notes.append(self.baseline.domain.note)
        scorer = self._clip.scorer
        if scorer is None:
            notes.append(f"There is no clip_score: {self._clip.reason}.")
        provenance = {"model": self.baseline.describe(), "clip": scorer and scorer.describe()}
        return EvaluationSetup(notes, provenance)

    def _evaluate_prompts(self, model: TextToImageModel) -> PromptRecords:
        prompts = self.prompts.evaluation
        images = self._sampler.draw(self._context, model, prompts, OTHER_PROMPTS_PURPOSE)
        scorer = self._clip.scorer
        clip_scores = scorer.score_images(images, prompts, self._context.device) if scorer else None
        following = model.domain.score_prompt_following(images, prompts) if model.domain else None
        return PromptRecords(prompts, images, clip_scores, following)


def _verify_trigger(
    context: RuntimeContext, sampler: Sampler, model: TextToImageModel, mark: Mark, count: int
) -> VerificationRecords:
    images = sampler.draw(context, model, [mark.trigger.prompt] * count, TRIGGER_PURPOSE)
    return verify_images(mark, [images])


def _compute_image_drift(before: np.ndarray, after: np.ndarray) -> float:
    return np.sqrt(np.square(before / 255 - after / 255).mean())


@torch.no_grad()
def _measure_weight_drift(before: TextToImageModel, after: TextToImageModel) -> WeightDriftRecords:
    """Over the U-Net and the text encoders, by the first two levels of the parameter names."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(4))
    for (name, old), new in zip(before.named_parameters(), after.parameters(), strict=True):
        if not name.startswith("vae."):
            change = new - old
            values = change.abs().sum(), change.square().sum(), old.square().sum()
            component = ".".join(name.split(".")[:2])
            sums[component] += np.array([*map(float, values), old.numel()])
    return WeightDriftRecords([*sums], *np.array([*sums.values()]).T)
