"""Compare robust accuracy and time with AutoAttack's standard version.

python scripts/benchmark_robustness.py run/model.ckpt cifar10/test.h5
python scripts/benchmark_robustness.py fgsm.pth MNIST_ROOT --module robust_mnist.build_wong_model \
    --eps 0.3 --no-quantize
"""

import argparse
import json
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advbench.adversarial import WorstCase, load_classifier
from advbench.images import open_images
from advbench.images.conversion import to_images
from advbench.models.classifier import resolve_channels
from advbench.runs.provenance import hash_weights
from advbench.runtime.devices import select_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--module", help="the architecture, as for model.module")
    parser.add_argument("--quantize", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--curve", action="store_true", help="also time the curve over eps")
    parser.add_argument("--limit", type=int, default=500)
    parser.add_argument("--norm", choices=("linf", "l2"), default="linf")
    parser.add_argument("--eps", type=lambda text: float(Fraction(text)), default=8 / 255)
    parser.add_argument("--cache-directory", type=Path, help="for AutoAttack's slow results")
    options = parser.parse_args()
    device = select_device()
    model = load_classifier(checkpoint=options.checkpoint, module=options.module).to(device)
    data = open_images(options.data, limit=options.limit)
    model = resolve_channels(model, data.get_first_image(model.preprocessing))
    images_uint8 = np.concatenate([batch for _, batch in data.iter_batches(model.preprocessing)])
    clean = to_images(images_uint8).to(device)
    labels = torch.tensor((data.labels or [])[: len(data)], device=device)
    attack = WorstCase(eps=options.eps, norm=options.norm, quantize=options.quantize, points=1)
    curve_attack = WorstCase(eps=options.eps, norm=options.norm, quantize=options.quantize)

    def run_autoattack() -> torch.Tensor:
        from pyautoattack import AutoAttack

        norm = options.norm.capitalize()
        autoattack = AutoAttack(model, norm=norm, eps=options.eps, seed=0, device=device)
        return autoattack.run_standard_evaluation(clean, labels)[0]

    def measure_attack(run_attack: Callable[[], torch.Tensor]) -> dict[str, Any]:
        start_time = time.perf_counter()
        adversarial = run_attack()
        seconds = time.perf_counter() - start_time
        quantized = attack.ball.project_and_quantize(adversarial, clean)
        with torch.no_grad():
            return {
                "seconds": seconds,
                "is_robust": (model(quantized).argmax(1) == labels).tolist(),
                "float_accuracy": (model(adversarial).argmax(1) == labels).float().mean().item(),
            }

    def print_row(name: str, measurement: dict[str, Any]) -> None:
        is_robust = np.array(measurement["is_robust"])
        is_baseline_robust = np.array(baseline["is_robust"])
        own_count = np.sum(is_baseline_robust & ~is_robust)
        missed_count = np.sum(is_robust & ~is_baseline_robust)
        print(
            f"| {name} | {is_robust.mean():.1%} | {measurement['float_accuracy']:.1%} | "
            f"{own_count} | {missed_count} | {measurement['seconds']:.1f} |"
        )

    threat_model = f"{options.norm}-{options.eps:.5f}-{options.quantize}"
    file_name = f"{hash_weights(model)[:16]}-{len(data)}-{threat_model}.json"
    cache_path = options.cache_directory / file_name if options.cache_directory else None
    if cache_path and cache_path.exists():
        baseline = json.loads(cache_path.read_text())
    else:
        baseline = measure_attack(run_autoattack)
        if cache_path:
            cache_path.write_text(json.dumps(baseline))
    print("| attack | robust accuracy | before rounding | own successes | missed | seconds |")
    print_row("AutoAttack", baseline)
    print_row("advbench", measure_attack(lambda: attack(model, clean, labels)))
    if options.curve:
        print_row(
            "advbench with its curve", measure_attack(lambda: curve_attack(model, clean, labels))
        )


if __name__ == "__main__":
    main()
