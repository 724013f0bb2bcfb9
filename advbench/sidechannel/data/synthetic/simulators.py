"""The programs of the simulated device: an MLP, layers with different activations, and AES."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from advbench.errors import check_argument, suggest_name
from advbench.sidechannel.data.synthetic.activation_functions import (
    ACTIVATION_ROUTINES,
    LayerValues,
)
from advbench.sidechannel.data.synthetic.power_model import InstructionRecorder, TraceSimulator
from advbench.sidechannel.models.aes import KEY_BYTES, SBOX
from advbench.sidechannel.models.mlp import Activation, MlpParameters, validate_layer_sizes
from advbench.validation import NonNegativeInt, PositiveInt, validate_ranges

# The standard deviation of the inputs.
INPUT_STD = 2.0
# The standard deviation of a layer's weights is this over the square root of its fan-in.
WEIGHT_GAIN = 2.5


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class MlpSimulator(TraceSimulator):
    """A random float32 MLP on random inputs. The trace set's `secret` holds its parameters.

    Attributes:
        layers: The input size, then the neuron count of each layer.
        activation: The activation function of the hidden layers.
        fused: Whether the device uses fused multiply-add instructions.
        shuffle: Whether each trace computes a layer's neurons in a new random order.
        dummies: Multiply-adds on random values that each neuron interleaves with its own.
        fixed: The fraction of traces that share one fixed input, for TVLA.
        first_weight: A known value for the first weight. None leaves it random.
    """

    layers: Sequence[int] = (3, 6, 5, 2)
    activation: Activation = "relu"
    fused: bool = False
    shuffle: bool = False
    dummies: NonNegativeInt = 0
    fixed: Annotated[float, Interval(ge=0, lt=1)] = 0.0
    first_weight: float | None = None

    def __post_init__(self) -> None:
        validate_layer_sizes(self.layers)

    def estimate_instruction_count(self) -> int:
        return sum(6 * size * (fan_in + self.dummies + 3) for fan_in, size in pairwise(self.layers))

    def run_program(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        weights = [
            _sample_normal(rng, WEIGHT_GAIN / fan_in**0.5, (size, fan_in))
            for fan_in, size in pairwise(self.layers)
        ]
        biases = [_sample_normal(rng, 1, size) for size in self.layers[1:]]
        if self.first_weight is not None:
            weights[0][0, 0] = self.first_weight
        inputs = _sample_normal(rng, INPUT_STD, (self.traces, self.layers[0]))
        inputs[rng.random(self.traces) < self.fixed] = inputs[0]

        cpu = InstructionRecorder(self.traces)
        segments = []
        values = list(inputs.T)
        for depth, parameters in enumerate(zip(weights, biases, strict=True)):
            power, values = _run_layer(cpu, rng, values, *parameters, self.fused, self.dummies)
            if self.shuffle:
                power = _sort_blocks(power, rng.random(power.shape[:2]))
            segments.append(power.reshape(self.traces, -1))
            if depth < len(weights) - 1:
                values = ACTIVATION_ROUTINES[self.activation](cpu, values)
                segments.append(cpu.pop_power())
        secret = MlpParameters(weights, biases, self.activation)
        return np.hstack(segments), {"inputs": inputs, "secret": secret}


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class ActivationSimulator(TraceSimulator):
    """Windows at random offsets into a repeating layer, labeled with its activation function.

    The layer has three inputs and six neurons, with new weights for each trace.

    Attributes:
        activations: The class names, which are equally frequent.
        length: The number of instructions per trace.
    """

    traces: PositiveInt = 3400
    activations: Sequence[str] = ("relu", "sigmoid", "tanh", "softmax")
    length: int = 600

    def __post_init__(self) -> None:
        for name in self.activations:
            check_argument(
                name in ACTIVATION_ROUTINES,
                "simulator.activations",
                f"{name}: {suggest_name(name, ACTIVATION_ROUTINES)}",
            )

    def estimate_instruction_count(self) -> int:
        return self.length

    def run_program(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        labels = rng.permutation(self.traces) % len(self.activations)
        windows = np.zeros((self.traces, self.length), np.uint8)
        for label, count in enumerate(np.bincount(labels).tolist()):
            cpu = InstructionRecorder(count)
            segments: list[np.ndarray] = []
            while sum(segment.shape[1] for segment in segments) < 2 * self.length:
                inputs = list(_sample_normal(rng, INPUT_STD, (3, count)))
                parameters = _sample_normal(rng, 1, (6, 4, count))
                power, sums = _run_layer(cpu, rng, inputs, parameters[:, :3], parameters[:, 3])
                ACTIVATION_ROUTINES[self.activations[label]](cpu, sums)
                segments += [power.reshape(count, -1), cpu.pop_power()]
            indices = rng.integers(self.length, size=(count, 1)) + np.arange(self.length)
            windows[labels == label] = np.take_along_axis(np.hstack(segments), indices, axis=1)
        return windows, {"labels": labels, "class_names": list(self.activations)}


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class AesSimulator(TraceSimulator):
    """The first AddRoundKey and SubBytes of AES-128, on random plaintexts under a random key."""

    traces: PositiveInt = 500

    def estimate_instruction_count(self) -> int:
        return 8 * KEY_BYTES

    def run_program(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        key = rng.integers(256, size=KEY_BYTES, dtype=np.uint8)
        plaintexts = rng.integers(256, size=(self.traces, KEY_BYTES), dtype=np.uint8)
        cpu = InstructionRecorder(self.traces)
        for index in range(KEY_BYTES):
            state = cpu("integer", cpu("load", plaintexts[:, index]) ^ cpu("load", key[index]))
            cpu("load", SBOX[state])
            cpu("store")
            cpu("integer", index)
            cpu("compare")
            cpu("branch")
        return cpu.pop_power(), {"inputs": plaintexts, "keys": key}


def _run_layer(
    cpu: InstructionRecorder,
    rng: np.random.Generator,
    inputs: LayerValues,
    weights: np.ndarray,
    biases: np.ndarray,
    fused: bool = False,
    dummy_count: int = 0,
) -> tuple[np.ndarray, LayerValues]:
    """The (traces, neurons, instructions) power of a linear layer, and its pre-activations.

    `weights` is (neurons, inputs) and `biases` is (neurons,), with an optional last axis of traces.
    """
    neuron_power = []
    sums = []
    for neuron_weights, bias in zip(weights, biases, strict=True):
        total = np.zeros(cpu.trace_count, np.float32)
        iterations = []
        for x, weight in zip(inputs, neuron_weights, strict=True):
            total = _run_multiply_add(cpu, total, x, weight, fused=fused)
            iterations.append(cpu.pop_power())
        for _ in range(dummy_count):
            _run_multiply_add(
                cpu, *_sample_normal(rng, INPUT_STD, (3, cpu.trace_count)), fused=fused
            )
            iterations.append(cpu.pop_power())
        loop_power = np.stack(iterations, axis=1)
        if dummy_count:
            # The real iterations keep their order, and the dummies fall anywhere among them.
            times = rng.random(loop_power.shape[:2])
            times[:, : len(inputs)].sort(axis=1)
            loop_power = _sort_blocks(loop_power, times)
        sums.append(cpu("add", total + cpu("load", bias)))
        for opcode in ("store", "integer", "compare", "branch", "move"):
            cpu(opcode)
        neuron_power.append(np.hstack([loop_power.reshape(cpu.trace_count, -1), cpu.pop_power()]))
    return np.stack(neuron_power, axis=1), sums


def _run_multiply_add(
    cpu: InstructionRecorder, total: np.ndarray, x: np.ndarray, weight: Any, *, fused: bool
) -> np.ndarray:
    cpu("load", x)
    cpu("load", weight)
    if fused:
        total = cpu("fused", np.float32(total + np.float64(x) * weight))
    else:
        product = cpu("multiply", x * weight)
        cpu("compare")
        total = cpu("add", total + product)
    cpu("branch")
    return total


def _sort_blocks(power: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Reorder (traces, blocks, instructions) `power` by its (traces, blocks) `keys`."""
    return np.take_along_axis(power, keys.argsort(1)[..., None], axis=1)


def _sample_normal(rng: np.random.Generator, std: float, shape: int | Sequence[int]) -> np.ndarray:
    return rng.normal(0, std, shape).astype(np.float32)
