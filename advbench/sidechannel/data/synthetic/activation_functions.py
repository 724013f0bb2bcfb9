"""Activation functions as a math library computes them: in float32, one instruction at a time.

`cpu(opcode, value)` records one instruction and returns `value`, so the order of the calls is the
order of the instructions in the trace.
"""

from collections.abc import Callable
from functools import partial
from math import factorial

import numpy as np

from advbench.sidechannel.data.synthetic.power_model import InstructionRecorder

# One float32 (traces,) array per neuron.
type LayerValues = list[np.ndarray]

ONE = np.float32(1)
# ln 2 as a sum of two terms. Products of the first with small integers are exact.
LN2_HIGH, LN2_LOW = np.float32(0.693359375), np.float32(-2.12194440e-4)


def _decompose_exp(cpu: InstructionRecorder, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """2ᵏ and q, where eˣ = 2ᵏ (1 + q), by range reduction and a Taylor series."""
    cpu("branch")
    x = cpu("move", x.clip(-80, 80))
    k = cpu("integer", np.rint(cpu("multiply", x * np.float32(1 / np.log(2)))))
    remainder = cpu("add", x - cpu("multiply", k * LN2_HIGH))
    remainder = cpu("add", remainder - cpu("multiply", k * LN2_LOW))
    series = cpu("load", np.float32(1 / factorial(7)))
    for degree in range(6, 0, -1):
        series = cpu("fused", series * remainder + cpu("load", np.float32(1 / factorial(degree))))
    return cpu("integer", np.exp2(k)), cpu("multiply", series * remainder)


def _run_exp(cpu: InstructionRecorder, x: np.ndarray) -> np.ndarray:
    scale, q = _decompose_exp(cpu, x)
    return cpu("fused", scale * q + scale)


def _run_division(
    cpu: InstructionRecorder, numerator: np.ndarray | np.float32, denominator: np.ndarray
) -> np.ndarray:
    """A division takes four cycles, of which the last writes the quotient."""
    for _ in range(3):
        cpu("divide")
    return cpu("divide", numerator / denominator)


def _run_relu(cpu: InstructionRecorder, z: np.ndarray) -> np.ndarray:
    cpu("compare")
    return cpu("move", np.maximum(z, 0))


def _run_sigmoid(cpu: InstructionRecorder, z: np.ndarray) -> np.ndarray:
    return _run_division(cpu, ONE, cpu("add", ONE + _run_exp(cpu, cpu("move", -z))))


def _run_tanh(cpu: InstructionRecorder, z: np.ndarray) -> np.ndarray:
    cpu("compare")
    scale, q = _decompose_exp(cpu, cpu("add", 2 * cpu("move", np.abs(z))))
    expm1 = cpu("fused", scale * q + cpu("add", scale - ONE))
    magnitude = _run_division(cpu, expm1, cpu("add", expm1 + 2))
    return cpu("integer", np.copysign(magnitude, z))


def _run_elu(cpu: InstructionRecorder, z: np.ndarray) -> np.ndarray:
    expm1 = cpu("add", _run_exp(cpu, z) - ONE)
    cpu("compare")
    return cpu("move", np.where(z > 0, z, expm1))


def _run_elementwise(
    function: Callable[[InstructionRecorder, np.ndarray], np.ndarray],
    cpu: InstructionRecorder,
    layer: LayerValues,
) -> LayerValues:
    outputs = []
    for index, z in enumerate(layer):
        outputs.append(function(cpu, cpu("load", z)))
        cpu("store")
        cpu("integer", index)
        cpu("branch")
    return outputs


def _run_softmax(cpu: InstructionRecorder, layer: LayerValues) -> LayerValues:
    maximum = layer[0]
    for z in layer:
        cpu("compare")
        maximum = cpu("move", np.maximum(maximum, cpu("load", z)))
    terms = _run_elementwise(lambda cpu, z: _run_exp(cpu, cpu("add", z - maximum)), cpu, layer)
    total = np.zeros_like(maximum)
    for term in terms:
        total = cpu("add", total + cpu("load", term))
    return _run_elementwise(partial(_run_division, denominator=total), cpu, terms)


ACTIVATION_ROUTINES: dict[str, Callable[[InstructionRecorder, LayerValues], LayerValues]] = {
    "relu": partial(_run_elementwise, _run_relu),
    "sigmoid": partial(_run_elementwise, _run_sigmoid),
    "tanh": partial(_run_elementwise, _run_tanh),
    "softmax": _run_softmax,
    "elu": partial(_run_elementwise, _run_elu),
}
