"""Compare transfer success and time with torchattacks' ten-step M-DI²-FGSM, at ε = 16/255.

python scripts/benchmark_transfer.py images --skip 100 --limit 50
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchattacks import DIFGSM

from advbench.adversarial import StrongTransfer, Victim, load_classifier
from advbench.images import open_images
from advbench.images.conversion import to_images
from advbench.results.statistics import estimate_proportion
from advbench.runtime.devices import select_device

EPS = 16 / 255
BASELINE_BATCH_SIZE = 4
TARGET_NAMES = (
    "resnet18.a1_in1k",
    "inception_v3.tv_in1k",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--source", default="resnet50.tv_in1k")
    parser.add_argument("--skip", type=int, default=0, help="the number of initial images to skip")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument(
        "--steps", type=int, nargs="+", help="of strong_transfer; by default, all and half of them"
    )
    options = parser.parse_args()
    device = select_device()
    source = load_classifier(options.source).to(device)
    data = open_images(options.data, limit=options.skip + options.limit)
    images_uint8 = np.concatenate([batch for _, batch in data.iter_batches(source.preprocessing)])
    clean = to_images(images_uint8[options.skip :]).to(device)
    labels = torch.tensor((data.labels or [])[options.skip : len(data)], device=device)
    target_names = [name for name in TARGET_NAMES if name != options.source]
    models = [Victim(source), *(Victim(load_classifier(name).to(device)) for name in target_names)]
    correct_masks = [model.compute_logits(clean).argmax(1) == labels for model in models]

    torch.manual_seed(0)
    baseline = DIFGSM(source, EPS, 2 / 255, steps=10, decay=1.0)
    attack = StrongTransfer(eps=EPS)
    batches = zip(clean.split(BASELINE_BATCH_SIZE), labels.split(BASELINE_BATCH_SIZE), strict=True)
    attack_runners = {
        "torchattacks M-DI²": lambda: torch.cat([baseline(*batch) for batch in batches]),
    }
    for steps in options.steps or (attack.steps, attack.steps // 2):
        attack_runners[f"strong_transfer, {steps} steps"] = partial(
            StrongTransfer(eps=EPS, steps=steps), source, clean, labels
        )
    print("| attack | source |", " | ".join(target_names), "| mean | seconds | CPU seconds |")
    for name, run_attack in attack_runners.items():
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        # The copy to the host waits for the device.
        adversarial = attack.ball.project_and_quantize(run_attack(), clean).cpu()
        seconds = time.perf_counter() - start_time
        cpu_seconds = time.process_time() - start_cpu_time
        rates = []
        for model, was_correct in zip(models, correct_masks, strict=True):
            success = model.compute_logits(adversarial).argmax(1) != labels
            rates.append(estimate_proportion(success[was_correct].cpu()))
        cells = " | ".join(f"{rate.value:.1%} of {rate.n}" for rate in rates)
        mean_rate = np.mean([rate.value or 0 for rate in rates[1:]])
        times = f"{seconds:.0f} | {cpu_seconds:.0f}"
        print(f"| {name} | {cells} | {mean_rate:.1%} | {times} |", flush=True)


if __name__ == "__main__":
    main()
