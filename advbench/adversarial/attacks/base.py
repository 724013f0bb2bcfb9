"""The base class of all attacks. It validates the inputs and enforces the budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advbench.adversarial.attacks.lp_balls import Norm, create_ball, quantize_to_uint8_range
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.models.victim import Victim
from advbench.errors import ConfigError, InputError, is_out_of_memory
from advbench.images.conversion import dequantize
from advbench.models.adapters import Model
from advbench.runtime.seeding import Seed
from advbench.validation import validate_ranges

NO_GRADIENT_MESSAGE = (
    "the attack has no signal: the model's scores are one-hot (label-only), rounded or "
    "saturated, or its input gradient is NaN or all zero for {}; return logits, and check its "
    "forward pass for argmax, casts, rounding, detach and no_grad"
)
DISCONNECTED_OUTPUT_NOTE = (
    "{} has no gradients, as autograd does not connect its output to its input."
)


@dataclass(frozen=True)
class Outcome:
    """The result of `Attack.run` for N samples, on the device of the input images.

    Attributes:
        images: (N, C, H, W) adversarial images, with the dtype of the input images.
        logits: (N, classes) logits of the unmodified model for `images`.
        fooled: (N,) whether `logits` predict a wrong class or, if targeted, the target class.
        steps: (N,) the number of gradient steps or queries.
        no_gradient: (N,) whether the attack had no signal. Such a sample is not known to be
            robust, even if it is not `fooled`.
        findings: Attack-specific (N,) columns by name, such as "smallest_eps".
    """

    images: Tensor
    logits: Tensor
    fooled: Tensor
    steps: Tensor
    no_gradient: Tensor
    findings: dict[str, Tensor] = field(default_factory=dict)


class Attack(ABC):
    """An Lp-bounded attack. Subclasses implement `search`, and can only submit candidates.

    Args:
        eps: The radius of the Lp ball, for pixel values in [0, 1].
        norm: "linf" or "l2".
        targeted: Whether labels are target classes rather than true classes.
        quantize: Whether adversarial images are rounded to 8 bits.
        early_exit: Whether the search may stop on a sample at its first success. That suits a
            white-box evaluation, and weakens transfer.
        seed: Combined with each image's content, so that results do not depend on batching.
    """

    steps = 1
    # Whether the attack searches for the smallest ε, which needs `experiment=robustness`.
    searches_epsilon = False
    # Whether it averages over a stochastic model's randomness (EOT).
    uses_eot = False
    # Whether it differentiates the attacked model.
    needs_gradients = False
    # Whether it searches by the model's scores alone.
    is_score_based = False

    @validate_ranges
    def __init__(
        self,
        *,
        eps: float = 8 / 255,
        norm: Norm = "linf",
        targeted: bool = False,
        quantize: bool = True,
        early_exit: bool = False,
        seed: Seed = 0,
    ) -> None:
        self.ball = create_ball(norm, eps, quantize=quantize)
        self.epsilon_balls = [self.ball]
        self.targeted = targeted
        self.early_exit = early_exit
        self.seed = seed

    def describe_steps(self) -> dict[str, Any]:
        """The step size, the random start's radius and the step count, for the provenance."""
        return {"alpha": None, "start_radius": None, "steps": self.steps}

    def remove_gradient_stages(self) -> Attack:
        """The attack to run on a model without gradients. Only an ensemble has another one."""
        return self

    @abstractmethod
    def search(self, trial: AttackState) -> None:
        """Search for adversarial versions of `trial.clean`, and pass them to `trial.submit`."""

    def __call__(self, model: Model | Victim, images: Tensor, labels: Tensor) -> Tensor:
        """Return adversarial images with the shape, dtype and device of `images`.

        Args:
            model: Maps images in [0, 1] to (N, classes) logits.
            images: (N, C, H, W), uint8 or floats in [0, 1].
            labels: (N,) true classes or, for a targeted attack, target classes.

        Raises:
            InputError: If an argument is invalid, or the attack had no signal for some image.
        """

        def collect_chunk(trial: AttackState) -> tuple[Tensor, int]:
            return _convert_images(trial, like=images), int(trial.compute_no_gradient_mask().sum())

        chunks = self._search_chunks(model, images, labels, collect_chunk)
        if untested_count := sum(count for _, count in chunks):
            raise InputError(
                NO_GRADIENT_MESSAGE.format(f"{untested_count} of {len(images)} images")
            )
        return torch.cat([chunk for chunk, _ in chunks])

    def run(self, model: Model | Victim, images: Tensor, labels: Tensor) -> Outcome:
        """Like a call, but also score the images, and flag missing gradients without raising."""

        def collect_chunk(trial: AttackState) -> dict[str, Any]:
            device = images.device
            return {
                "images": _convert_images(trial, like=images),
                "logits": trial.compute_logits(trial.rows).to(device),
                "fooled": trial.compute_success(trial.rows).to(device),
                "steps": trial.steps.to(device),
                "no_gradient": trial.compute_no_gradient_mask().to(device),
                "findings": {name: values.to(device) for name, values in trial.diagnostics.items()},
            }

        chunks = self._search_chunks(model, images, labels, collect_chunk, needs_predictions=True)
        return Outcome(**concatenate_fields(chunks))

    def generate_unchecked(self, model: Model | Victim, images: Tensor, labels: Tensor) -> Tensor:
        """Like a call, but ignore missing gradients. For training, which reports no robustness."""
        collect_chunk = partial(_convert_images, like=images)
        return torch.cat(self._search_chunks(model, images, labels, collect_chunk))

    def get_chunk_size(self, victim: Victim, images: Tensor) -> int:
        """The maximum number of samples in one call of `search`."""
        return victim.get_chunk_size(images)

    def get_min_steps(self) -> int:
        """An estimate of the minimum number of passes through the model per sample."""
        return min(self.steps, 2) if self.early_exit else self.steps

    def _search_chunks[Output](
        self,
        model: Model | Victim,
        images: Tensor,
        labels: Tensor,
        collect_chunk: Callable[[AttackState], Output],
        *,
        needs_predictions: bool = False,
    ) -> list[Output]:
        """Search one chunk at a time, so that only that chunk occupies the model's device."""
        victim = model if isinstance(model, Victim) else Victim(model)

        def search_chunk(chunk: slice) -> Output:
            tensors = (clean[chunk].to(victim.device), labels[chunk].to(victim.device))
            trial = AttackState(victim, *tensors, self.ball, self.targeted, needs_predictions)
            if self.ball.eps > 0:
                self.search(trial)
            return collect_chunk(trial)

        # Lightning's test and validation loops call attacks under inference mode.
        with torch.inference_mode(False), torch.no_grad(), victim.use_eval_mode():
            clean = _validate_images(images, quantize=self.ball.quantize)
            labels = _validate_labels(labels, len(clean))
            victim.set_expected_gradient_count(len(clean) * self.get_min_steps())
            chunk_size = self.get_chunk_size(victim, clean)
            try:
                self._validate_gradients(victim, clean)
                return victim.batcher.map_batches(search_chunk, len(clean), chunk_size)
            except (RuntimeError, ValueError, AssertionError) as error:
                if not is_out_of_memory(error):
                    victim.validate_channels(clean)
                raise

    def _validate_gradients(self, victim: Victim, images: Tensor) -> None:
        if not self.needs_gradients or victim.has_gradients(images):
            return
        notes = list(getattr(victim.model, "notes", ()))
        if victim.is_differentiable:
            notes.append(DISCONNECTED_OUTPUT_NOTE.format("The model"))
        problem = (
            f"{type(self).__name__} needs gradients; use attack=square, which needs only scores."
        )
        raise ConfigError("attack", " ".join([problem, *notes]))


def _validate_images(images: Tensor, *, quantize: bool) -> Tensor:
    """Return a contiguous float32 copy of `images`, in [0, 1]."""
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a torch.Tensor, got {type(images).__name__}")
    if images.ndim != 4 or not len(images):
        raise InputError(f"images must be (N, C, H, W) with N ≥ 1, got {tuple(images.shape)}")
    if images.dtype == torch.uint8:
        if not quantize:
            raise InputError("quantize=False needs float images, got uint8; divide them by 255")
        return dequantize(images.contiguous())
    clean = images.detach().to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    low, high = clean.aminmax()
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"images must be in [0, 1], got [{low:.3g}, {high:.3g}]; normalize inside the model"
        )
    if not quantize:
        return clean
    quantized = dequantize(quantize_to_uint8_range(clean))
    if clean.sub_(quantized).abs_().max() > 1e-6:
        raise InputError(
            "images are not multiples of 1/255, so an 8-bit result cannot stay within eps; pass "
            "(images * 255).round() / 255, or quantize=False"
        )
    return quantized


def _validate_labels(labels: Tensor, image_count: int) -> Tensor:
    """Return an int64 copy of `labels`."""
    labels = torch.as_tensor(labels)
    if labels.shape != (image_count,) or labels.is_floating_point() or labels.min() < 0:
        raise InputError(f"labels must be {image_count} class indices, one per image")
    return labels.to(torch.int64, copy=True)


def _convert_images(trial: AttackState, *, like: Tensor) -> Tensor:
    """The submitted images, with the dtype, value range and device of `like`."""
    images = trial.images
    if like.dtype == torch.uint8:
        images = quantize_to_uint8_range(images).byte()
    return images.to(like.device).to(like.dtype)


def concatenate_fields(chunks: list[Any]) -> Any:
    """Concatenate tensors, or nested dicts of tensors key by key."""
    if isinstance(chunks[0], Tensor):
        return torch.cat(chunks)
    return {name: concatenate_fields([chunk[name] for chunk in chunks]) for name in chunks[0]}
