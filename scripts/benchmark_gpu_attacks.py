"""Time attack calls against the baseline libraries on a GPU, in one process and after a warm-up.

Each library gets its fastest batch size and torch's defaults, which include TF32 for the baselines.
Those also run under bfloat16 autocast.
"""

import argparse
import copy
from itertools import product
from pathlib import Path

import torch
from run_attack_baseline import (
    ATTACK_BUDGETS,
    ATTACK_BUILDERS,
    BASELINES_WITH_DIVERSITY,
    Job,
    count_successes,
    load_data,
    load_model,
    time_attack,
)

# The first run is the warm-up.
RUNS_PER_BATCH_SIZE = 4


class AutocastModel(torch.nn.Module):
    """Runs `model` in bfloat16, and returns float32 logits."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            logits: torch.Tensor = self.model(images)
        return logits.float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a timm name, or the weights of small_cnn.py")
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--batches", type=int, nargs="+", default=[64, 200])
    parser.add_argument("--attacks", nargs="+", choices=ATTACK_BUDGETS, default=["mdifgsm", "pgd"])
    options = parser.parse_args()
    model, data_config = load_model(options.model)
    model.cuda()
    all_images, all_labels = load_data(options.data, max(options.images), data_config)

    print("| attack | images | library | autocast | ms | successes |")
    for name in options.attacks:
        job = Job(options.model, str(options.data), attack=name, device="cuda")
        libraries = (
            ["advbench", *BASELINES_WITH_DIVERSITY] if name == "mdifgsm" else ATTACK_BUILDERS
        )
        for image_count in options.images:
            images = all_images[:image_count].cuda()
            labels = all_labels[:image_count].cuda()
            batch_sizes = sorted({min(image_count, size) for size in options.batches})
            for library, use_autocast in product(libraries, (False, True)):
                if library == "advbench" and use_autocast:
                    continue
                network = AutocastModel(model) if use_autocast else model
                attack = ATTACK_BUILDERS[library](
                    copy.deepcopy(network), job, *ATTACK_BUDGETS[name]
                )
                torch.manual_seed(0)
                runs = (
                    time_attack(attack, images, labels, batch_size)
                    for batch_size in batch_sizes * RUNS_PER_BATCH_SIZE
                )
                seconds, adversarial = min(runs, key=lambda run: run[0])
                count, total = count_successes(model, images, adversarial.cuda(), labels, 64)
                print(
                    f"| {name} | {image_count} | {library} | {use_autocast} | "
                    f"{1000 * seconds:.0f} | {count} of {total} |"
                )


if __name__ == "__main__":
    main()
