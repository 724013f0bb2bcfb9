"""Count the false alarms of fixed keys on unwatermarked images, with and without distortions.

Each row runs the complete detector, including the crop search, with one key. It also tests many
keys without the crop search, and shows the highest count among them. The last row uses uniformly
random bits in place of decoded ones, which gives the highest count that chance alone explains.
"""

import argparse

import numpy as np
import torch

from advbench.images import open_images
from advbench.images.distortions import parse_distortions
from advbench.watermark import Codec, Detections, Key, Watermark
from advbench.watermark.codec.models.hypothesis_tests import compute_binomial_p_value

FALSE_ALARM_RATES = (1e-2, 1e-3, 1e-4)
DISTORTIONS = ["noise:0", "noise:0.015", "brightness:1.5", "mask:0.5", "jpeg:50", "crop:0.8"]


def format_max_alarm_counts(
    decoded_bits: np.ndarray, key_signs: np.ndarray, *, has_crop_search: bool
) -> str:
    """The highest count of any key at each rate, for booleans (N, bits) and ±1 (keys, bits)."""
    bits = key_signs.shape[1]
    decoded_signs = 2 * decoded_bits.astype(np.float32) - 1
    match_counts = (decoded_signs @ key_signs.T + bits).astype(np.int64) // 2
    test_count = 2 if has_crop_search else 1
    p_values = test_count * compute_binomial_p_value(np.arange(bits + 1), bits)
    counts = [(p_values <= rate)[match_counts].sum(0).max() for rate in FALSE_ALARM_RATES]
    return " / ".join(map(str, counts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("images", help="unwatermarked images")
    parser.add_argument("--limit", type=int, help="the maximum number of images")
    parser.add_argument("--keys", type=int, default=200, help="the number of random keys")
    options = parser.parse_args()
    codec = Codec.load(options.checkpoint)
    data = open_images(options.images, limit=options.limit)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    key_signs = rng.choice(np.array([-1, 1], np.float32), (options.keys, codec.bits))

    allowed_counts = " / ".join(f"{rate * len(data):g}" for rate in FALSE_ALARM_RATES)
    print(f"{len(data):,} images; allowed: {allowed_counts}")
    print(f"| distortion | one key | the worst of {options.keys} |")
    distortions = parse_distortions(DISTORTIONS)
    for signs, (name, distort) in zip(key_signs, distortions.items(), strict=False):
        key = Key("".join("1" if sign > 0 else "0" for sign in signs), codec.sha256)
        watermark = Watermark(codec, key)
        detections = Detections.concatenate(
            [watermark.read(distort(pixels)) for _, pixels in data.iter_same_size_batches()]
        )
        counts = " / ".join(str((detections.p_value <= rate).sum()) for rate in FALSE_ALARM_RATES)
        decoded_bits = detections.signed_logits * signs > 0
        has_crop_search = watermark.has_crop_search
        maxima = format_max_alarm_counts(decoded_bits, key_signs, has_crop_search=has_crop_search)
        print(f"| {name} | {counts} | {maxima} |", flush=True)
    random_bits = rng.random((len(data), codec.bits)) < 0.5
    maxima = format_max_alarm_counts(random_bits, key_signs, has_crop_search=has_crop_search)
    print(f"| random bits | | {maxima} |")


if __name__ == "__main__":
    main()
