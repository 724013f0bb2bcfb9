"""The experiment `watermark_robustness`, with black-box attacks."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Literal, get_args

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.images.conversion import hash_pixels
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.validation import OpenUnitInterval, PositiveFloat, PositiveInt, validate_ranges
from advbench.watermark.codec.attacks.attacked_watermark import (
    AttackedWatermark,
    load_attacked_watermark,
)
from advbench.watermark.codec.attacks.image_split import (
    ImageSubset,
    select_size,
    split_images,
)
from advbench.watermark.codec.attacks.regeneration import RegenerationConfig, Regenerator
from advbench.watermark.codec.attacks.residuals import (
    ResidualAccumulator,
    crop_to_square,
)
from advbench.watermark.codec.evaluation.attack_evaluator import AttackEvaluator, AttackName
from advbench.watermark.codec.evaluation.results.robustness import AttackSetup, build_result
from advbench.watermark.codec.models.checked import (
    DEFAULT_FALSE_ALARM_RATE,
    CheckedWatermark,
    reject_builtin_settings,
)
from advbench.watermark.codec.models.interface import MAX_PAYLOAD, ImageWatermark
from advbench.watermark.codec.models.kinds import select_kind
from advbench.watermark.codec.models.payloads import parse_payload
from advbench.watermark.common.unused_settings import reject_unused

DEFAULT_RESIDUAL_COUNTS = [10, 100, 1000]


def select_mode(
    attacks: Any, watermark: Any, key_file: Any, checkpoint: Any
) -> Literal["black_box", "gradient"]:
    """The entry of `_modes_` for these config values, which are not validated yet."""
    if attacks is not None or watermark is not None:
        return "black_box"
    paths = [None if value is None else Path(str(value)) for value in (key_file, checkpoint)]
    if select_kind(*paths) == "photo":
        return "black_box"
    check_argument(key_file, "key_file", "needs a value; add key_file=..., or set attacks=[...]")
    return "gradient"


@validate_ranges
def attack_watermark(
    *,
    run: Run,
    attacks: list[AttackName] | None = None,
    residual_counts: list[PositiveInt] = DEFAULT_RESIDUAL_COUNTS,
    residual_gain: PositiveFloat = 1.0,
    regeneration: RegenerationConfig | None = None,
    data: ImageSet,
    attacker_data: ImageSet | None = None,
    watermark: ImageWatermark | None = None,
    key_file: Path | None = None,
    checkpoint: Path | None = None,
    psnr: float | None = None,
    payload: object = None,
    size: PositiveInt | None = None,
    distortions: list[str] | None = None,
    false_alarm_rate: OpenUnitInterval = DEFAULT_FALSE_ALARM_RATE,
) -> Result:
    """Try to remove and to forge a watermark, with access to neither its key nor its detector.

    Args:
        run: Gives the seed and the device.
        attacks: None runs all.
        residual_counts: The numbers of residuals in the means of averaging and copying.
        residual_gain: Multiplies each residual that they subtract or add.
        regeneration: The VAE, and its image limit.
        data: The originals.
        attacker_data: The originals of the residuals. None takes every second image of `data`.
        watermark: A user's class. None uses the watermark of `key_file` and `checkpoint`.
        key_file: None derives a key from the seed. The key's registry is never opened.
        checkpoint: None uses the photo codec that comes with the package.
        psnr: The PSNR of watermarked images in dB. None uses the codec's own.
        payload: Embedded in all images. None draws it from the seed.
        size: Images are cropped and resized to this square. None follows their size, up to 512.
        distortions: Names like "jpeg:85". Each attack is also measured with each of them after it.
        false_alarm_rate: The largest p-value that counts as a detection.
    """
    attacks = list(get_args(AttackName)) if attacks is None else attacks
    regeneration = regeneration or RegenerationConfig()
    counts = _validate_attack_settings(
        attacks, residual_counts, residual_gain, attacker_data, regeneration
    )
    attacked = _select_watermark(run, watermark, key_file, checkpoint, psnr, false_alarm_rate)
    if not attacked.has_payload:
        reject_unused("payload", payload, None, "with a tiled or article codec")
    random_payload = Random(f"payload {run.seed}").randint(0, MAX_PAYLOAD)
    payload = parse_payload(random_payload if payload is None else payload)
    if counts:
        attacker_images, targets = split_images(data, attacker_data, counts[-1])
    else:
        attacker_images = ImageSubset(data, [])
        targets = ImageSubset(data, range(len(data))[: regeneration.limit])
    regenerator = Regenerator(regeneration, run.device) if "regeneration" in attacks else None
    evaluator = AttackEvaluator(
        attacked.watermark, payload, attacks, distortions or [], regenerator
    )
    size = size or select_size(data)

    residuals = None
    image_hashes: dict[bytes, None] = {}
    if counts:
        embed = partial(attacked.watermark.embed, payload=payload)
        accumulator = ResidualAccumulator(embed, counts, len(attacker_images), size, run.seed)
        with track_progress("embedding the attacker's images", counts[-1]) as advance:
            for _, image in attacker_images:
                image_hashes[hash_pixels(image)] = None
                advance(accumulator.update(image))
        residuals = accumulator.compute(residual_gain)
    with track_progress("attacking", len(targets)) as advance:
        for file, image in targets:
            # A duplicate would be a forgery's target that was embedded, and no independent sample.
            if (image_hash := hash_pixels(image)) not in image_hashes:
                image_hashes[image_hash] = None
                evaluator.update(file, crop_to_square(image, size), residuals)
            advance(1)

    records = evaluator.compute()
    problem = "every target equals one of the attacker's images; give different images"
    check_argument(records.files, "data.path", problem)
    setup = AttackSetup(
        size=size,
        residual_counts=counts,
        attacker_image_count=len(attacker_images),
        duplicate_count=len(targets) - len(records.files),
        data_sha256=hashlib.sha256(b"".join(image_hashes)).hexdigest(),
        vae_sha256=regenerator.sha256 if regenerator else None,
    )
    return build_result(records, setup, attacked, data)


def _validate_attack_settings(
    attacks: Sequence[AttackName],
    residual_counts: list[int],
    residual_gain: float,
    attacker_data: ImageSet | None,
    regeneration: RegenerationConfig,
) -> list[int]:
    """The distinct `residual_counts` in ascending order, or none if no attack uses residuals."""
    check_argument(attacks, "attacks", f"choose from {', '.join(get_args(AttackName))}")
    if "regeneration" not in attacks:
        defaults = vars(RegenerationConfig())
        reject_unused("regeneration", vars(regeneration), defaults, "without that attack")
    if "averaging" in attacks or "copying" in attacks:
        check_argument(residual_counts, "residual_counts", "give at least one, as in [10,100]")
        return sorted(set(residual_counts))
    reason = "without averaging or copying"
    reject_unused("residual_counts", residual_counts, DEFAULT_RESIDUAL_COUNTS, reason)
    reject_unused("residual_gain", residual_gain, 1, reason)
    reject_unused("attacker_data.path", attacker_data, None, reason)
    return []


def _select_watermark(
    run: Run,
    watermark: ImageWatermark | None,
    key_file: Path | None,
    checkpoint: Path | None,
    psnr: float | None,
    false_alarm_rate: float,
) -> AttackedWatermark:
    if watermark is None:
        return load_attacked_watermark(run.context, key_file, checkpoint, psnr, false_alarm_rate)
    reject_builtin_settings(false_alarm_rate, key_file=key_file, checkpoint=checkpoint, psnr=psnr)
    checked = CheckedWatermark(watermark)
    return AttackedWatermark(checked, {"watermark": checked.name})
