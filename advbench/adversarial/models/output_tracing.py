"""Find the logits that a forward pass transforms into its output.

A final sigmoid, softmax, temperature or rounding preserves the order of the classes, but flattens
an attack's loss, and saturation makes it impossible to invert. So its input is recorded instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Operations by their name in torch, without the underscores of in-place and operator forms.
STRICTLY_INCREASING = frozenset(
    {"sigmoid", "expit", "special_expit", "log_sigmoid", "softmax", "log_softmax", "exp", "tanh"}
    | {"special_softmax", "special_log_softmax", "softplus", "softsign", "elu", "leaky_relu"}
)
# Their input is only known not to be logits if it comes from another activation.
AFTER_ACTIVATION = frozenset({"log", "log2", "log10", "log1p", "sqrt", "normalize"})
SIGMOIDS = frozenset({"sigmoid", "expit", "special_expit", "tanh"})
WEAKLY_INCREASING = frozenset(
    {"relu", "relu6", "hardtanh", "hardsigmoid", "clamp", "clamp_min", "clamp_max", "clip"}
    | {"round", "floor", "ceil", "trunc"}
)
DECREASING = frozenset({"neg", "negative", "reciprocal", "rsub", "rdiv", "rtruediv"})
MULTIPLICATIONS = frozenset({"mul", "imul", "rmul", "multiply"})
DIVISIONS = frozenset({"div", "idiv", "truediv", "itruediv", "divide", "true_divide"})
ADDITIONS = frozenset({"add", "iadd", "radd"})
SUBTRACTIONS = frozenset({"sub", "isub", "subtract"})
ARITHMETIC = MULTIPLICATIONS | DIVISIONS | ADDITIONS | SUBTRACTIONS
IDENTITIES = frozenset(
    {"view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "clone", "detach"}
    | {"float", "double", "dropout"}
)
CASTS = frozenset({"to", "type", "type_as", "half", "bfloat16"})
LINEAR_LAYERS = frozenset({"linear", "conv2d"})
TRANSFORMS = STRICTLY_INCREASING | AFTER_ACTIVATION | WEAKLY_INCREASING | DECREASING | ARITHMETIC


@dataclass(frozen=True)
class Logits:
    """Two (N, classes) tensors, of which the model's output is a non-decreasing function.

    `prediction` precedes strictly increasing activations only, so it predicts the output's class.
    `loss` also precedes clipping, rounding, top-k masks and factors below 1.
    """

    prediction: Tensor
    loss: Tensor
    activations: tuple[str, ...] = ()
    # The product of the factors between `loss` and `prediction`, until the first activation.
    scale: float = 1.0
    is_linear_output: bool = False
    is_clipped: bool = False
    # If the tensor is offset + amplitude * sigmoid(slope * prediction), these are set.
    amplitude: float | None = None
    slope: float = 1.0


class OutputTracer(TorchFunctionMode):
    """Records, for each tensor of class scores, the logits that it was computed from.

    Args:
        reference: The tracer of an earlier forward pass. Its findings replace the checks that
            would read values from the device.
    """

    def __init__(self, reference: OutputTracer | None = None) -> None:
        super().__init__()
        self._reference = reference
        self._factors: list[float] = []
        self._has_topk_mask = False
        # By tensor id. Holding the tensor prevents the reuse of its id.
        self._records: dict[int, tuple[Tensor, Logits]] = {}
        self._topk_input: Logits | None = None

    def get_logits(self, output: Tensor) -> Logits:
        """Call it outside the mode, with the (N, classes) result of the traced forward pass."""
        logits = self._get_record(output)
        # A top-k that precedes the last linear layer, as a router's does, masks no class.
        unmasked = None if logits.is_linear_output else self._topk_input
        reference = self._reference
        if unmasked and unmasked.loss.shape == output.shape:
            self._has_topk_mask = (
                reference._has_topk_mask if reference else _is_consistent(output, unmasked.loss)
            )
            if self._has_topk_mask:
                logits = Logits(logits.prediction, unmasked.loss, ("topk",), is_clipped=True)
        self._records.clear()
        self._topk_input = None
        if logits.prediction.shape != output.shape:
            return Logits(output, output)
        if reference or _is_consistent(output, logits.prediction):
            return logits
        return Logits(output, output)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = get_operation_name(func)
        operands = [*args, *kwargs.values()]
        if name in MULTIPLICATIONS | ADDITIONS and _is_row_constant(operands[0]):
            operands[:2] = operands[1::-1]
        scores: Any = operands[0] if operands else None
        source = None
        if _is_class_scores(scores) and name in TRANSFORMS | IDENTITIES | CASTS | {"topk"}:
            source = self._get_record(scores, copy=True)

        result = func(*args, **kwargs)
        if name == "setitem":
            self._records.pop(id(scores), None)
        elif name == "topk":
            self._topk_input = source
        elif name in ("narrow", "cat") and (selected := self._select_rows(name, args, result)):
            self._records[id(result)] = (result, selected)
        elif _is_class_scores(result):
            self._records.pop(id(result), None)
            logits = None
            if name in LINEAR_LAYERS:
                copied = _as_rows(result).clone()
                logits = Logits(copied, copied, is_linear_output=True)
            elif name in ADDITIONS and source and _is_class_scores(operands[1]):
                logits = _mix_sigmoids(source, self._get_record(operands[1]))
            elif source and source.loss.shape == _as_rows(result).shape:
                logits = _propagate_logits(name, source, operands[1:], result, self._read_factor)
            if logits:
                self._records[id(result)] = (result, logits)
        return result

    def _get_record(self, scores: Tensor, *, copy: bool = False) -> Logits:
        """`copy` protects an unrecorded tensor against later in-place operations."""
        if id(scores) in self._records:
            return self._records[id(scores)][1]
        values = _as_rows(scores).clone() if copy else _as_rows(scores)
        return Logits(values, values)

    def _read_factor(self, operand: Tensor | float) -> float:
        """The first value of `operand`."""
        if not isinstance(operand, Tensor):
            return operand
        known_factors = self._reference._factors[len(self._factors) :] if self._reference else []
        self._factors.append(
            known_factors[0] if known_factors else float(operand.detach().flatten()[0])
        )
        return self._factors[-1]

    def _select_rows(self, name: str, args: Any, result: Tensor) -> Logits | None:
        """The logits of a `narrow` or `cat` along the batch axis, as for a static batch size."""
        if len(args) != (4 if name == "narrow" else 1) or result.ndim != 2:
            return None
        sources = args[:1] if name == "narrow" else args[0]
        if any(id(t) not in self._records or t.shape[1:] != result.shape[1:] for t in sources):
            return None
        records = [self._records[id(source)][1] for source in sources]
        if any(record.activations != records[0].activations for record in records):
            return None
        prediction = torch.cat([record.prediction for record in records])
        loss = torch.cat([record.loss for record in records])
        if name == "narrow":
            prediction = prediction.narrow(*args[1:])
            loss = loss.narrow(*args[1:])
        return replace(records[0], prediction=prediction, loss=loss)


def get_operation_name(function: Callable[..., Any]) -> str:
    """The name in torch, without underscores or the overload suffix of an exported operator."""
    return getattr(function, "__name__", "").partition(".")[0].strip("_")


def _as_rows(scores: Tensor) -> Tensor:
    """(N, classes) from any shape that `_is_class_scores` accepts."""
    return scores[None] if scores.ndim == 1 else scores.flatten(1)


def _propagate_logits(
    name: str,
    source: Logits,
    operands: list[Any],
    result: Tensor,
    read_factor: Callable[[Tensor | float], float],
) -> Logits | None:
    """The logits of `result`, which the operation `name` computed from those of `source`."""
    activations = (*source.activations, name)
    if name in IDENTITIES | CASTS:
        return source
    if name in SIGMOIDS and not source.activations:
        # tanh(z) = 2 sigmoid(2z) - 1
        factor = 2.0 if name == "tanh" else 1.0
        return replace(source, activations=activations, amplitude=factor, slope=factor)
    if name in STRICTLY_INCREASING or (name in AFTER_ACTIVATION and source.activations):
        return replace(source, activations=activations, amplitude=None)
    if name in WEAKLY_INCREASING:
        return Logits(_as_rows(result).clone(), source.loss, activations, is_clipped=True)
    if name in DECREASING and source.activations:
        return replace(_negate_logits(source), amplitude=None)
    if name not in ARITHMETIC or not _is_row_constant(operands[0]):
        return None

    factor = 1.0
    if name in MULTIPLICATIONS | DIVISIONS:
        factor = read_factor(operands[0])
    is_per_sample = isinstance(operands[0], Tensor) and operands[0].ndim > 1
    if source.activations:
        amplitude = None
        if source.amplitude and factor and not is_per_sample:
            amplitude = source.amplitude * abs(factor) ** (-1 if name in DIVISIONS else 1)
        return replace(source if factor > 0 else _negate_logits(source), amplitude=amplitude)
    if not factor > 0 or (is_per_sample and name in MULTIPLICATIONS | DIVISIONS):
        return None
    scale = source.scale / factor if name in DIVISIONS else source.scale * factor
    values = _as_rows(result).clone()
    if scale < 1:
        return replace(source, prediction=values, scale=scale)
    return replace(source, prediction=values, loss=values, scale=1.0)


def _mix_sigmoids(first: Logits, second: Logits) -> Logits | None:
    """The logits of a sum of two sigmoids, computed in log space so that they do not saturate."""
    if not (first.amplitude and second.amplitude) or first.loss.shape != second.loss.shape:
        return None
    log_weights = (math.log(first.amplitude), math.log(second.amplitude))
    inputs = (first.slope * first.prediction, second.slope * second.prediction)
    log_probability, log_complement = (
        torch.logaddexp(
            log_weights[0] + F.logsigmoid(sign * inputs[0]),
            log_weights[1] + F.logsigmoid(sign * inputs[1]),
        )
        for sign in (1, -1)
    )
    logits = (log_probability - log_complement) / first.slope
    amplitude = first.amplitude + second.amplitude
    return Logits(logits, logits, first.activations, amplitude=amplitude, slope=first.slope)


def _negate_logits(logits: Logits) -> Logits:
    return replace(logits, prediction=-logits.prediction, loss=-logits.loss)


def _is_class_scores(value: Any) -> bool:
    """Whether it is a float tensor of shape (N, classes), (N, classes, 1, 1) or (classes,)."""
    if not isinstance(value, Tensor) or value.ndim < 1 or not value.is_floating_point():
        return False
    if value.ndim == 1:
        return len(value) > 1
    return value.shape[1] > 1 and value.numel() == value.shape[0] * value.shape[1]


def _is_row_constant(value: Any) -> bool:
    """Whether it broadcasts to the same number for all classes of a sample."""
    if isinstance(value, Tensor):
        return value.numel() == 1 or (value.ndim > 1 and 0 < value.numel() == len(value))
    return isinstance(value, int | float)


def _is_consistent(output: Tensor, logits: Tensor) -> bool:
    """Whether the class that `logits` predict has the highest score in `output`, for all rows."""
    predicted_scores = output.gather(1, logits.argmax(1, keepdim=True))[:, 0]
    highest_scores = output.amax(1)
    tolerance = 4 * torch.finfo(output.dtype).eps
    return torch.allclose(predicted_scores, highest_scores, tolerance, 0)
