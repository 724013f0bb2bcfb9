"""`trigger_verify`: test a suspect model for a watermark, from its pipeline or from its images."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from advbench.errors import ConfigError, check_argument
from advbench.results import Result
from advbench.runs import Run
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.common.unused_settings import reject_unused
from advbench.watermark.trigger.data.prompts import PromptConfig
from advbench.watermark.trigger.data.suspect_images import ImageSetFactory, open_suspect_images
from advbench.watermark.trigger.evaluation.claim import is_claimed
from advbench.watermark.trigger.evaluation.evaluator import verify_images, verify_model
from advbench.watermark.trigger.evaluation.records import ClaimRecords, EvaluationSetup
from advbench.watermark.trigger.evaluation.results.verify import build_result
from advbench.watermark.trigger.evaluation.specificity import is_trigger_specific
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.sampling import OTHER_PROMPTS_PURPOSE, Sampler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

# The defaults in configs/experiment/trigger_verify.yaml.
DEFAULT_SAMPLE_COUNT = 32
DEFAULT_PROMPTS = PromptConfig(count=32)


@validate_ranges
def verify_watermark(
    *,
    run: Run,
    trigger_file: Path,
    sampler: Sampler,
    prompts: PromptConfig,
    data: ImageSetFactory,
    others: ImageSetFactory,
    model: TextToImageModel | None,
    samples: PositiveInt = DEFAULT_SAMPLE_COUNT,
) -> Result:
    """Decide whether the suspect has the watermark. It needs either `model` or `data`.

    Args:
        run: Gives the device, precision and seed.
        trigger_file: The trigger.json from `trigger_watermark`.
        sampler: Generates the images of `model`.
        prompts: The ordinary prompts, which are a control for `model`.
        data: Opens the suspect's images for the trigger.
        others: Opens its images for other prompts, an optional control for `data`.
        model: The suspect's pipeline.
        samples: The number of images of `model` for the trigger, and of decoys.
    """
    mark = Mark.load(trigger_file)
    if model is None:
        reason = "without model.name, as no image is generated"
        reject_unused("samples", samples, DEFAULT_SAMPLE_COUNT, reason)
        reject_unused("sampler", asdict(sampler), asdict(Sampler()), reason)
        reject_unused("prompts", asdict(prompts), asdict(DEFAULT_PROMPTS), reason)
    trigger_batches = open_suspect_images("data", data, mark.trigger)
    other_batches = open_suspect_images("others", others, mark.trigger)
    if model is None:
        return build_result(*_verify_supplied_images(mark, trigger_batches, other_batches))

    problem = "set either the suspect's pipeline, or its images as data.path and others.path"
    check_argument(trigger_batches is None and other_batches is None, "model.name", problem)
    model.check_trigger(mark.trigger)
    context = run.context
    split = prompts.split(model.domain, mark.trigger)
    images = sampler.draw(context, model, split.evaluation, OTHER_PROMPTS_PURPOSE)
    claim = verify_model(context, sampler, model, mark, samples, split.evaluation, images)
    if is_claimed(claim):  # This control costs 96 images, and can only refute a claim.
        is_specific = is_trigger_specific(context, sampler, model, mark, split)
        claim = replace(claim, is_trigger_specific=is_specific)
    setup = EvaluationSetup([sampler.describe(context, model)], {"model": model.describe()})
    return build_result(claim, setup)


def _verify_supplied_images(
    mark: Mark,
    trigger_batches: Iterator[np.ndarray] | None,
    other_batches: Iterator[np.ndarray] | None,
) -> tuple[ClaimRecords, EvaluationSetup]:
    if trigger_batches is None:
        problem = "set it to the suspect's images for the trigger, or model.name to its pipeline"
        raise ConfigError("data.path", problem)
    digest = hashlib.sha256()

    def hash_batch(images: np.ndarray) -> np.ndarray:
        digest.update(images.data)
        return images

    trigger = verify_images(mark, map(hash_batch, trigger_batches))
    other = verify_images(mark, map(hash_batch, other_batches)) if other_batches else None
    setup = EvaluationSetup([], {"data": {"sha256": digest.hexdigest()}})
    return ClaimRecords(mark, trigger, other=other), setup
