"""Fold each batch norm into the convolution that precedes it."""

import copy
from collections import Counter
from typing import Any, TypeGuard

from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# timm's batch norm followed by `drop` and `act`. Matching it by name avoids importing timm.
TIMM_BATCH_NORM = ("timm.layers.norm_act", "BatchNormAct2d")


def is_standard_layer[Layer: nn.Module](module: nn.Module, cls: type[Layer]) -> TypeGuard[Layer]:
    """Whether `module` is exactly a `cls`, with no hook or patch, and only numeric zero padding."""
    return (
        type(module) is cls
        and getattr(module, "padding_mode", "zeros") == "zeros"
        and not isinstance(getattr(module, "padding", None), str)
        and _is_unpatched(module)
    )


def fold_batch_norms(model: nn.Module) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Disable the foldable batch norms of `model`, in place.

    Returns:
        The folded weight and bias by convolution. The caller must apply them.
    """
    folded_parameters: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    for conv, norm in _find_foldable_pairs(model):
        folded_parameters[conv] = fuse_conv_bn_weights(
            conv.weight,
            conv.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        remaining_layers = () if type(norm) is nn.BatchNorm2d else (norm.drop, norm.act)
        norm.forward = nn.Sequential(*remaining_layers).forward
    return folded_parameters


def _is_unpatched(module: nn.Module) -> bool:
    has_hooks = any(getattr(module, name) for name in HOOK_ATTRIBUTES)
    return "forward" not in vars(module) and not has_hooks


def _is_frozen_batch_norm(module: nn.Module) -> bool:
    cls = type(module)
    if cls is not nn.BatchNorm2d and (cls.__module__, cls.__name__) != TIMM_BATCH_NORM:
        return False
    return not module.training and module.running_mean is not None and _is_unpatched(module)


class _BatchNormTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return _is_frozen_batch_norm(m) or super().is_leaf_module(m, module_qualified_name)


def _find_foldable_pairs(model: nn.Module) -> list[tuple[nn.Conv2d, Any]]:
    """Each convolution whose only consumer is a batch norm, if both are called exactly once."""
    if not any(map(_is_frozen_batch_norm, model.modules())):
        return []
    # Tracing runs the model's code, which may store the proxies, so it runs on a copy.
    shared_tensors = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    traced_model = copy.deepcopy(model, shared_tensors)
    try:
        nodes = _BatchNormTracer().trace(traced_model).nodes
    except Exception:  # With input-dependent control flow, no pair is certain.
        return []
    calls = {node: model.get_submodule(node.target) for node in nodes if node.op == "call_module"}
    call_counts = Counter(calls.values())
    pairs = []
    for node, conv in calls.items():
        norm = calls.get(next(iter(node.users))) if len(node.users) == 1 else None
        if (
            norm is not None
            and call_counts[conv] == call_counts[norm] == 1
            and is_standard_layer(conv, nn.Conv2d)
            and _is_frozen_batch_norm(norm)
        ):
            pairs.append((conv, norm))
    return pairs
