"""Time a forward pass and an input gradient in each precision, against the unmodified model."""

import argparse
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F
from run_attack_baseline import load_data, load_model
from torch import Tensor

from advbench.adversarial import Victim

# Enough for every optimized copy to be built.
EXPECTED_GRADIENT_COUNT = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imagenet", type=Path, required=True, help="images with a labels.csv")
    parser.add_argument("--models", nargs="+", default=["resnet50.tv_in1k", "resnet18.a1_in1k"])
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--cpu-time", action="store_true", help="report CPU time, not wall time")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    print("| model | arithmetic | median ms per image | speedup | mean cosine similarity |")
    for name in options.models:
        model, data_config = load_model(name)
        images, labels = load_data(options.imagenet, options.images, data_config)
        victims = {
            "unmodified": None,
            "float32": Victim(model, precision="float32"),
            "auto": Victim(model, precision="auto"),
        }
        durations: dict[str, list[float]] = {key: [] for key in victims}
        gradients: dict[str, list[Tensor]] = {key: [] for key in victims}
        batches = zip(
            images.split(options.batch_size), labels.split(options.batch_size), strict=True
        )
        # Interleaving exposes all variants to the same load. The median skips their warm-up.
        for batch, batch_labels in batches:
            for key, victim in victims.items():
                with victim.use_eval_mode() if victim else nullcontext():
                    forward = create_forward(victim, batch) if victim else model
                    start_time = clock()
                    gradients[key].append(compute_gradient(forward, batch, batch_labels))
                    durations[key].append((clock() - start_time) / len(batch))
        for key, victim in victims.items():
            arithmetic = list(victim.describe_optimizations())[-1] if victim else key
            duration = median(durations[key])
            speedup = median(durations["unmodified"]) / duration
            similarity = F.cosine_similarity(
                torch.cat(gradients[key]), torch.cat(gradients["unmodified"])
            ).mean()
            print(
                f"| {name} | {arithmetic} | {1000 * duration:.0f} | {speedup:.2f} "
                f"| {similarity:.3f} |"
            )


def create_forward(victim: Victim, images: Tensor) -> Callable[[Tensor], Tensor]:
    victim.set_expected_gradient_count(EXPECTED_GRADIENT_COUNT)
    low_precision = victim.has_low_precision(images)
    return partial(victim.compute_differentiable_logits, low_precision=low_precision)


def compute_gradient(forward: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor) -> Tensor:
    """The (N, pixels) input gradient of the cross-entropy, with unit L2 norm per image."""
    images = images.clone().requires_grad_()
    loss = F.cross_entropy(forward(images), labels, reduction="sum")
    return F.normalize(torch.autograd.grad(loss, images)[0].flatten(1))


if __name__ == "__main__":
    main()
