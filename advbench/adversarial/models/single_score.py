"""The logit of a binary model that returns one logit or one probability per image."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advbench.adversarial.models.output_tracing import LINEAR_LAYERS, SIGMOIDS, get_operation_name
from advbench.errors import InputError

# Each maps the logit 0 to its output's decision threshold.
ACTIVATIONS = SIGMOIDS | {"log_sigmoid"}


class SingleScoreTracer(TorchFunctionMode):
    """Records the linear layers and activations that give one value per image."""

    def __init__(self) -> None:
        super().__init__()
        self._activations: list[tuple[str, Tensor, Tensor]] = []
        self._linear_outputs: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = get_operation_name(func)
        logits = None
        if name in ACTIVATIONS and args and _is_single_score(args[0]):
            logits = args[0].reshape(-1, 1).clone()
        result = func(*args, **(kwargs or {}))
        if logits is not None:
            self._activations.append((name, logits, result.detach().reshape(-1, 1).clone()))
        elif name in LINEAR_LAYERS and _is_single_score(result):
            self._linear_outputs.append(result.detach().flatten().clone())
        return result

    def find_activation(self, scores: Tensor) -> tuple[str, Tensor] | None:
        """The name and the (N, 1) input of the activation that gave the (N, 1) `scores`."""
        for name in dict.fromkeys(record[0] for record in self._activations):
            records = [record[1:] for record in self._activations if record[0] == name]
            # A model with a static batch size runs on several chunks, and pads the last one.
            for chunks in (records[-1:], records):
                logits, outputs = (torch.cat(values) for values in zip(*chunks, strict=True))
                if torch.equal(outputs[: len(scores)].to(scores), scores):
                    return name, logits[: len(scores)].to(scores)
        return None

    def get_activation_input(self, name: str, scores: Tensor) -> Tensor | None:
        """Like `find_activation` for a known `name`, without a host read. None if ambiguous."""
        inputs = [record[1] for record in self._activations if record[0] == name]
        return inputs[0].to(scores) if [len(x) for x in inputs] == [len(scores)] else None

    def is_linear_output(self, scores: Tensor) -> bool:
        """Whether a linear layer gave each of `scores`."""
        outputs = [output.to(scores) for output in self._linear_outputs]
        return bool(outputs) and bool(torch.isin(scores, torch.cat(outputs)).all())


def is_in_unit_interval(scores: Tensor) -> bool:
    """Whether all `scores` are in [0, 1]."""
    return not ((scores < 0) | (scores > 1)).any()


def invert_probabilities(probabilities: Tensor, *, validate: bool) -> Tensor:
    """The logits of `probabilities`; finite for 0 and 1."""
    if validate and not is_in_unit_interval(probabilities):
        raise InputError(
            "the model's single output was in [0, 1] for the first images and is outside for "
            "others, so its threshold could be 0.5 or 0; return (N, 2) logits"
        )
    limits = torch.finfo(probabilities.dtype)
    complements = (1 - probabilities).clamp_min(limits.eps / 4)
    return probabilities.clamp_min(limits.tiny).log() - complements.log()


def _is_single_score(value: Any) -> bool:
    return isinstance(value, Tensor) and all(length == 1 for length in value.shape[1:])
