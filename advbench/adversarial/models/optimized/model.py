"""Build an optimized copy of a model.

The copy runs the model's own Python code: only the arithmetic in standard convolutions, linear
layers and batch norms is replaced. It is used only if it matches the model's results.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advbench.adversarial.models.optimized.batch_norm_folding import (
    fold_batch_norms,
    is_standard_layer,
)
from advbench.adversarial.models.optimized.int8 import (
    build_int8_conv_kernel,
    build_int8_linear_kernel,
    is_quantizable,
)
from advbench.adversarial.models.optimized.onednn import (
    Kernel,
    build_conv_kernel,
    build_linear_kernel,
)
from advbench.adversarial.models.optimized.verification import Arithmetic, Reference
from advbench.models.outputs import select_scores


class ViewAsReshape(TorchFunctionMode):
    """`x.view(len(x), -1)` fails on channels-last features; `reshape` gives the same values."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


@dataclass
class OptimizedModel:
    """Runs `model` in `dtype`, with float32 input and output. `optimizations` describes it."""

    model: nn.Module
    dtype: torch.dtype
    optimizations: list[str]
    needs_reshape: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        needs_autocast = self.dtype != torch.float32
        with (
            torch.autocast(images.device.type, self.dtype) if needs_autocast else nullcontext(),
            ViewAsReshape() if self.needs_reshape else nullcontext(),
        ):
            return select_scores(self.model(images.clone()), images).float()


def optimize_model(
    model: nn.Module,
    arithmetic: Arithmetic,
    reference: Reference,
    compute_logits: Callable[[OptimizedModel, Tensor], Tensor],
) -> OptimizedModel | None:
    """Return an optimized copy of `model`, or None if it raises or does not match `reference`.

    Args:
        compute_logits: Runs the copy on images, and decodes its output.
    """
    # A user's model can raise any exception here, and the fallback is always the model itself.
    try:
        optimized_model = _build_optimized_model(model, arithmetic)
        forward = partial(compute_logits, optimized_model)
        try:
            is_accurate = reference.verify_copy(forward, arithmetic)
        except RuntimeError:
            optimized_model.needs_reshape = True
            is_accurate = reference.verify_copy(forward, arithmetic)
    except Exception:
        return None
    return optimized_model if is_accurate else None


def find_quantizable_layers(model: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    """The layers that an int8 copy quantizes. The first and the last stay in float32."""
    return [layer for layer in _find_standard_layers(model)[1:-1] if is_quantizable(layer)]


def _find_standard_layers(model: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    return [
        module
        for module in model.modules()
        if is_standard_layer(module, nn.Conv2d) or is_standard_layer(module, nn.Linear)
    ]


@torch.no_grad()
def _build_optimized_model(model: nn.Module, arithmetic: Arithmetic) -> OptimizedModel:
    # The copy's frozen parameters share memory with the original's. Nothing writes to them.
    frozen = {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    model = copy.deepcopy(model, frozen)
    folded_parameters = fold_batch_norms(model)
    dtype = torch.bfloat16 if arithmetic == "bfloat16" else torch.float32
    first_layer = next((m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)), None)
    layers = _find_standard_layers(model)
    int8_layers = find_quantizable_layers(model) if arithmetic.startswith("int8") else []
    for layer in layers:
        weight, bias = folded_parameters.get(layer, (layer.weight, layer.bias))
        if layer in int8_layers:
            kernel = _build_int8_kernel(layer, weight, bias, quantize_forward=arithmetic == "int8")
        else:
            # bfloat16 cannot resolve one 8-bit quantization step of a normalized pixel.
            is_input_layer = layer is first_layer or getattr(layer, "in_channels", None) in (1, 3)
            weight = weight.to(torch.float32 if is_input_layer else dtype)
            kernel = _build_float_kernel(layer, weight, bias, dtype)
        vars(layer)["forward"] = kernel
    if dtype == torch.bfloat16 and layers and layers[0].weight.is_cpu:
        _disable_fused_attention(model)
    optimizations = [f"{len(layers)} layers prepared", f"{len(folded_parameters)} norms folded"]
    if int8_layers:
        optimizations.append(f"{len(int8_layers)} layers quantized")
    return OptimizedModel(model, dtype, optimizations)


def _build_float_kernel(
    layer: nn.Conv2d | nn.Linear, weight: Tensor, bias: Tensor | None, output_dtype: torch.dtype
) -> Kernel:
    bias = None if bias is None else bias.to(weight.dtype)
    if isinstance(layer, nn.Conv2d):
        return build_conv_kernel(layer, weight, bias, output_dtype)
    return build_linear_kernel(weight, bias)


def _build_int8_kernel(
    layer: nn.Conv2d | nn.Linear, weight: Tensor, bias: Tensor | None, *, quantize_forward: bool
) -> Kernel:
    if isinstance(layer, nn.Conv2d):
        return build_int8_conv_kernel(layer, weight, bias, quantize_forward=quantize_forward)
    return build_int8_linear_kernel(weight, bias, quantize_forward=quantize_forward)


def _disable_fused_attention(model: nn.Module) -> None:
    """On a CPU, bfloat16 matmuls are faster than the fused kernel for a few hundred tokens."""
    for module in model.modules():
        if type(module).__module__.startswith("timm.") and vars(module).get("fused_attn"):
            vars(module)["fused_attn"] = False
