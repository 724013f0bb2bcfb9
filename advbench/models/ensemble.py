"""Ensembles of classifiers, which average their members' logits."""

from collections.abc import Sequence
from itertools import product, starmap
from typing import Any

import torch
from torch import Tensor, nn

from advbench.errors import ConfigError, check_argument
from advbench.models.adapters import iter_layers
from advbench.models.callable_network import CallableNetwork
from advbench.models.classifier import Classifier
from advbench.models.state_dicts import infer_class_count


class _MeanLogits(nn.Module):
    def __init__(self, members: Sequence[Classifier]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        logits = [member(images) for member in self.members]
        # The class count of a model file is known only from its output.
        if any(other.shape != logits[0].shape for other in logits):
            counts = [member_logits.shape[-1] for member_logits in logits]
            raise ConfigError("name", f"the members have different classes: {counts} outputs")
        return torch.stack(logits).mean(0)


def build_ensemble(members: Sequence[Classifier]) -> Classifier:
    """Average the logits of `members`. Inputs have the first one's size; the others resize them."""
    first = members[0]
    for member in members:
        class_counts = {infer_class_count(model.network) for model in (first, member)} - {None}
        check_argument(
            member.classes == first.classes and len(class_counts) <= 1,
            "name",
            f"{member.name} and {first.name} have different classes; they need equal class "
            "counts, and equal names or model.classes",
        )
    is_differentiable = all(member.is_differentiable for member in members)
    gradient_network = None
    if is_differentiable and any(member.gradient_network is not None for member in members):
        gradient_members = [member.build_gradient_model() for member in members]
        gradient_network = _MeanLogits(gradient_members).train(first.training)
    return Classifier(
        _MeanLogits(members).train(first.training),
        name="+".join(member.name for member in members),
        preprocessing=first.preprocessing,
        classes=first.classes,
        weights_source=first.weights_source,
        is_differentiable=is_differentiable,
        gradient_network=gradient_network,
        notes=[note for member in members for note in member.notes],
    )


def has_shared_member(first: Classifier, second: Classifier) -> bool:
    """Whether the two models, or any members of theirs, have equal parameters."""
    return any(starmap(_has_equal_parameters, product(_get_members(first), _get_members(second))))


def _get_members(model: Classifier) -> list[nn.Module]:
    members: Any = model.network.members if isinstance(model.network, _MeanLogits) else [model]
    return [member.network for member in members]


def _list_parameters(network: nn.Module) -> list[Tensor]:
    """They include the parameters of the modules that a wrapped function uses."""
    parameters = [p for layer in iter_layers(network) for p in layer.parameters(recurse=False)]
    # An ONNX model has no parameters, but a buffer with the hash of its weights.
    return [*parameters] or list(network.state_dict().values())


def _has_equal_parameters(first: nn.Module, second: nn.Module) -> bool:
    if isinstance(first, CallableNetwork) and first.function == getattr(second, "function", None):
        return True
    first_parameters = _list_parameters(first)
    second_parameters = _list_parameters(second)
    pairs = zip(first_parameters, second_parameters, strict=True)
    has_equal_count = 0 < len(first_parameters) == len(second_parameters)
    return has_equal_count and all(torch.equal(a.cpu(), b.cpu()) for a, b in pairs)
