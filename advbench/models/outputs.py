"""Find the class scores in a model's output, whatever its container and shape."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advbench.errors import InputError

# The keys and attribute names that identify the class scores, in order of preference.
SCORE_NAMES = ("logits", "logit", "logits_per_image", "probabilities", "probs")
MAX_NESTING_DEPTH = 4


def select_scores(output: Any, images: Tensor, class_count: int | None = None) -> Tensor:
    """The (N, classes) scores in the `output` for N `images`; (N, 1) for a single score.

    Args:
        class_count: If known, it selects among several candidates.

    Raises:
        InputError: If `output` has no tensor of such a shape, or several and no rule selects one.
    """
    batch_size = len(images)
    is_matrix = isinstance(output, Tensor) and output.ndim == 2 and output.is_floating_point()
    if is_matrix and len(output) == batch_size:
        return output.to(images.device)
    tensors = dict(_iter_tensors(output, "output", 0))
    candidates = {path: t for path, t in tensors.items() if _has_score_shape(t, batch_size)}
    if not candidates and batch_size == 1:
        # `squeeze()` removes the batch axis of a single image.
        candidates = {path: t for path, t in tensors.items() if _has_score_shape(t[None], 1)}
    if not candidates:
        actual = _describe_tensors(tensors) or type(output).__name__
        raise InputError(
            f"the model must return (N, classes) logits, or one float per image, for N = "
            f"{batch_size}; got {actual}"
        )
    candidates = {path: t.reshape(batch_size, -1) for path, t in candidates.items()}
    scores = _select_candidate(candidates, class_count)
    # One-hot outputs are often integers.
    return scores.to(images.device, scores.dtype if scores.is_floating_point() else torch.float32)


def _iter_tensors(value: Any, path: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in `value` with its access path. A name in `SCORE_NAMES` hides its siblings."""
    if isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "biuf":
        value = torch.from_numpy(np.array(value))
        value = value.float() if value.is_floating_point() else value
    if isinstance(value, Tensor):
        yield path, value
    elif depth < MAX_NESTING_DEPTH:
        for suffix, member in _get_members(value).items():
            yield from _iter_tensors(member, path + suffix, depth + 1)


def _get_members(value: Any) -> dict[str, Any]:
    """The members of the container `value`, by their subscript or attribute suffix."""
    for name in SCORE_NAMES:
        member = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if member is not None:
            return {f".{name}": member}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": member for key, member in value.items()}
    if isinstance(value, tuple | list):
        return {f"[{index}]": member for index, member in enumerate(value)}
    return {f".{name}": member for name, member in getattr(value, "__dict__", {}).items()}


def _has_score_shape(tensor: Tensor, batch_size: int) -> bool:
    """Whether it is (N, classes) apart from axes of length 1. A class index is not a score."""
    if tensor.ndim == 0 or len(tensor) != batch_size or not tensor.numel():
        return False
    class_axis_count = sum(length > 1 for length in tensor.shape[1:])
    return class_axis_count == 1 or (class_axis_count == 0 and tensor.is_floating_point())


def _select_candidate(candidates: dict[str, Tensor], class_count: int | None) -> Tensor:
    tensors = list(candidates.values())
    if len(tensors) > 1:
        tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
    if len(tensors) > 1 and class_count is not None:
        tensors = [tensor for tensor in tensors if max(tensor.shape[1], 2) == class_count]
    for tensor in tensors:
        if all(other is tensor or _is_activation_of(other, tensor) for other in tensors):
            return tensor
    raise InputError(
        f"the model's output is ambiguous, as each of {_describe_tensors(candidates)} could be "
        'its class scores; return only those, or a dict with the key "logits", or set '
        "model.classes, whose length selects among tensors of different widths"
    )


def _is_activation_of(scores: Tensor, logits: Tensor) -> bool:
    """Whether `scores` are the softmax, the log-softmax or the sigmoid of `logits`."""
    if scores.shape != logits.shape:
        return False
    logits = logits.detach().float()
    activations = (logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    return any(torch.allclose(scores.float(), values, atol=1e-6) for values in activations)


def _describe_tensors(tensors: dict[str, Tensor]) -> str:
    return ", ".join(
        f"{path} ({str(tensor.dtype).removeprefix('torch.')}, shape {tuple(tensor.shape)})"
        for path, tensor in tensors.items()
    )
