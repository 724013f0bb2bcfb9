"""Run one attack library on one job of benchmark_attacks.py, and print the measurement as JSON.

It does what a script by that library's user would: load, evaluate, attack, and evaluate again.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# Maps images and labels to adversarial images.
AttackFunction = Callable[[Tensor, Tensor], Tensor]

ALPHA = 2 / 255
# ε and the step count, by attack.
ATTACK_BUDGETS = {"mdifgsm": (16 / 255, 10), "pgd": (8 / 255, 20), "fgsm": (8 / 255, 1)}
# foolbox and ART have no input diversity, so for M-DI² they run MI-FGSM, which is cheaper.
BASELINES_WITH_DIVERSITY = ("torchattacks", "torchattack")
# The time for repeating a short attack.
MAX_REPEATED_SECONDS = 4


@dataclass(frozen=True)
class Job:
    """The configuration of one measurement.

    Attributes:
        model: A timm name, or the path of `.pt` weights for `small_cnn.build_small_cnn`.
        data: A directory with `labels.csv`, or an HDF5 file.
        target: A second model on which the adversarial images are evaluated.
        precision: For advbench only.
        candidate_batch_sizes: If any, find the fastest one instead of timing the attack.
        repeats_call: Whether a short attack is timed again, and its minimum is reported.
    """

    model: str
    data: str
    library: str = "advbench"
    attack: str = "pgd"
    image_count: int = 1
    batch_size: int = 1
    target: str | None = None
    device: str = "cpu"
    precision: Any = "auto"
    candidate_batch_sizes: tuple[int, ...] = ()
    repeats_call: bool = True


def build_advbench_attack(model: nn.Module, job: Job, eps: float, steps: int) -> AttackFunction:
    from advbench.adversarial import FGSM, MDIFGSM, PGD, Victim

    attack_class = {"mdifgsm": MDIFGSM, "pgd": PGD, "fgsm": FGSM}[job.attack]
    attack = attack_class(eps=eps, steps=steps, alpha=ALPHA)
    # A new victim for each call, so that the time always includes optimizing the model.
    return lambda images, labels: attack(Victim(model, precision=job.precision), images, labels)


def build_torchattacks_attack(model: nn.Module, job: Job, eps: float, steps: int) -> AttackFunction:
    import torchattacks

    if job.attack == "mdifgsm":
        return torchattacks.DIFGSM(model, eps, ALPHA, steps, decay=1.0, diversity_prob=0.5)
    if job.attack == "pgd":
        return torchattacks.PGD(model, eps, ALPHA, steps)
    return torchattacks.FGSM(model, eps)


def build_torchattack_attack(model: nn.Module, job: Job, eps: float, steps: int) -> AttackFunction:
    import torchattack

    # It calls backward(), which would compute the gradients of unfrozen weights.
    options: dict[str, Any] = {
        "model": model.requires_grad_(False),
        "eps": eps,
        "device": job.device,
    }
    if job.attack == "mdifgsm":
        return torchattack.DIFGSM(**options, steps=steps, alpha=ALPHA, diversity_prob=0.5)
    if job.attack == "pgd":
        return torchattack.PGD(**options, steps=steps, alpha=ALPHA)
    return torchattack.FGSM(**options)


def build_foolbox_attack(model: nn.Module, job: Job, eps: float, steps: int) -> AttackFunction:
    from foolbox import PyTorchModel, attacks

    wrapper = PyTorchModel(model.requires_grad_(False), bounds=(0, 1), device=job.device)
    attack: Any
    if job.attack == "fgsm":
        attack = attacks.FGSM()
    else:
        attack_class = attacks.MIFGSM if job.attack == "mdifgsm" else attacks.LinfPGD
        attack = attack_class(abs_stepsize=ALPHA, steps=steps)
    return lambda images, labels: attack.run(wrapper, images, labels, epsilon=eps)


def build_art_attack(model: nn.Module, job: Job, eps: float, steps: int) -> AttackFunction:
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    size, class_count = (32, 10) if job.model.endswith(".pt") else (224, 1000)
    wrapper = PyTorchClassifier(
        model.requires_grad_(False),
        nn.CrossEntropyLoss(),
        (3, size, size),
        class_count,
        clip_values=(0, 1),
        device_type="cpu" if job.device == "cpu" else "gpu",
    )
    options = {"eps": eps, "batch_size": 512}
    iteration_options = options | {"eps_step": ALPHA, "max_iter": steps, "verbose": False}
    if job.attack == "mdifgsm":
        attack = evasion.MomentumIterativeMethod(wrapper, **iteration_options)
    elif job.attack == "pgd":
        attack = evasion.ProjectedGradientDescent(wrapper, num_random_init=1, **iteration_options)
    else:
        attack = evasion.FastGradientMethod(wrapper, **options)
    return lambda images, labels: torch.from_numpy(
        attack.generate(images.cpu().numpy(), labels.cpu().numpy())
    )


ATTACK_BUILDERS = {
    "advbench": build_advbench_attack,
    "torchattacks": build_torchattacks_attack,
    "torchattack": build_torchattack_attack,
    "foolbox": build_foolbox_attack,
    "art": build_art_attack,
}


class Normalize(nn.Module):
    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def load_model(name: str) -> tuple[nn.Module, dict[str, Any]]:
    """A model for images in [0, 1], and its timm data config."""
    if name.endswith(".pt"):
        from small_cnn import build_small_cnn

        model = build_small_cnn()
        model.load_state_dict(torch.load(name, weights_only=True))
        return model.eval(), {}
    import timm

    network = timm.create_model(name, pretrained=True)
    data_config = timm.data.resolve_model_data_config(network)
    model = nn.Sequential(Normalize(data_config["mean"], data_config["std"]), network)
    return model.eval(), data_config


def load_data(path: Path, image_count: int, data_config: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The first (N, C, H, W) images in [0, 1], and their labels."""
    if path.is_file():
        import h5py

        with h5py.File(path) as file:
            images_uint8 = torch.from_numpy(file["images"][:image_count])
            labels = torch.from_numpy(file["labels"][:image_count])
        return images_uint8.permute(0, 3, 1, 2).contiguous() / 255, labels.long()
    import timm
    from PIL import Image

    options: dict[str, Any] = data_config | {"mean": (0, 0, 0), "std": (1, 1, 1)}
    transform = timm.data.create_transform(**options)
    rows = list(csv.DictReader((path / "labels.csv").read_text().splitlines()))[:image_count]
    images = torch.stack([transform(Image.open(path / row["file"]).convert("RGB")) for row in rows])
    return images, torch.tensor([int(row["label"]) for row in rows])


def time_attack(
    attack: AttackFunction, images: Tensor, labels: Tensor, batch_size: int
) -> tuple[float, Tensor]:
    """The duration in seconds, and the adversarial images."""
    start_time = time.perf_counter()
    batches = zip(images.split(batch_size), labels.split(batch_size), strict=True)
    outputs = [attack(*batch).detach() for batch in batches]
    if images.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start_time, torch.cat(outputs)


@torch.no_grad()
def count_successes(
    model: nn.Module, clean: Tensor, adversarial: Tensor, labels: Tensor, batch_size: int
) -> tuple[int, int]:
    """The number of successes on 8-bit images, and of correctly classified clean images."""

    def check_predictions(images: Tensor) -> Tensor:
        return torch.cat([model(batch).argmax(1) for batch in images.split(batch_size)]) == labels

    was_correct = check_predictions(clean)
    is_correct = check_predictions((adversarial * 255).round() / 255)
    return int((was_correct & ~is_correct).sum()), int(was_correct.sum())


def run_job(job: Job) -> dict[str, Any]:
    torch.manual_seed(0)
    model, data_config = load_model(job.model)
    images, labels = load_data(Path(job.data), job.image_count, data_config)
    eps, steps = ATTACK_BUDGETS[job.attack]
    build_attack = ATTACK_BUILDERS[job.library]

    if job.candidate_batch_sizes:
        short_attack = build_attack(model, job, eps, min(steps, 2))

        def measure_seconds_per_image(batch_size: int) -> float:
            count = max(batch_size, len(images) // 4)
            arguments = (short_attack, images[:count], labels[:count], batch_size)
            return min(time_attack(*arguments)[0] for _ in range(2)) / count

        return {"batch_size": min(job.candidate_batch_sizes, key=measure_seconds_per_image)}

    attack = build_attack(model, job, eps, steps)
    seconds, adversarial = time_attack(attack, images, labels, job.batch_size)
    evaluated_models = [model, load_model(job.target)[0]] if job.target else [model]
    success_counts = [
        count_successes(evaluated_model, images, adversarial, labels, min(job.batch_size, 64))
        for evaluated_model in evaluated_models
    ]
    # A short call is noisy and includes the warm-up, so the minimum of its repeats is reported.
    for _ in range(min(20, int(MAX_REPEATED_SECONDS / seconds)) if job.repeats_call else 0):
        seconds = min(seconds, time_attack(attack, images, labels, job.batch_size)[0])
    return {"attack_seconds": seconds, "success_counts": success_counts}


if __name__ == "__main__":
    print(json.dumps(run_job(Job(**json.loads(sys.argv[1])))))
