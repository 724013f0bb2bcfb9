"""The power model of a processor that leaks the Hamming weight of each value that it writes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.typing import ArrayLike

from advbench.errors import check_argument
from advbench.sidechannel.data.dataset import MAX_LOADED_VALUES, TraceSet
from advbench.validation import NonNegativeFloat, PositiveInt

# The data-independent power of each opcode. The unit of power is one bit of Hamming weight.
BASE_POWER = {
    "branch": 3,
    "compare": 6,
    "move": 8,
    "integer": 10,
    "store": 12,
    "load": 15,
    "add": 18,
    "multiply": 22,
    "fused": 25,
    "divide": 29,
}
SAMPLES_PER_INSTRUCTION = 2
MAX_SIMULATED_VALUES = MAX_LOADED_VALUES // 4
# The weight of the previous sample in a first-order low-pass filter.
LOW_PASS_COEFFICIENT = 0.3
# The power that the ADC maps to 0, and its largest gain in quantization steps per bit.
ADC_OFFSET = 28
MAX_ADC_GAIN = 2


class InstructionRecorder:
    """Records the power of each instruction of a program that is vectorized over the traces."""

    def __init__(self, trace_count: int) -> None:
        self.trace_count = trace_count
        self._power: list[np.ndarray] = []

    def __call__(self, opcode: str, value: ArrayLike = 0) -> Any:
        """Record an instruction that writes `value`, a scalar or (traces,), and return `value`."""
        bits = np.asarray(value)
        if bits.dtype.kind == "f":
            bits = bits.astype(np.float32).view(np.uint32)
        power = (BASE_POWER[opcode] + np.bitwise_count(bits)).astype(np.uint8)
        self._power.append(np.broadcast_to(power, (self.trace_count,)))
        return value

    def pop_power(self) -> np.ndarray:
        """Remove and return the uint8 (traces, instructions) power recorded so far."""
        power = np.stack(self._power, axis=1)
        self._power = []
        return power


@dataclass(frozen=True, kw_only=True)
class TraceSimulator(ABC):
    """A device and its oscilloscope. A subclass defines the program, and has `@validate_ranges`.

    Attributes:
        traces: The number of traces.
        noise: The standard deviation of the Gaussian noise, in bits.
        jitter: The probability of a stall before each instruction.
        seed: Determines the secret, the inputs and the noise.
    """

    traces: PositiveInt = 5000
    noise: NonNegativeFloat = 1.5
    jitter: Annotated[float, Interval(ge=0, le=0.5)] = 0.0
    seed: int = 0

    @abstractmethod
    def run_program(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        """The (traces, instructions) power, and keyword arguments for the `TraceSet`."""

    @abstractmethod
    def estimate_instruction_count(self) -> int:
        """The approximate number of instructions per trace."""

    def capture(self, limit: int | None = None, window: list[int] | None = None) -> TraceSet:
        """Simulate int8 traces. `limit` and `window` select from them, as in `TraceSet`."""
        size = self.traces * self.estimate_instruction_count() * SAMPLES_PER_INSTRUCTION
        check_argument(
            size <= MAX_SIMULATED_VALUES,
            "simulator.traces",
            f"about {size:,} samples in total; the simulator's limit is {MAX_SIMULATED_VALUES:,}",
        )
        power, fields = self.run_program(np.random.default_rng([self.seed, 0]))
        rng = np.random.default_rng([self.seed, 1])
        if self.jitter:
            power = self._insert_stalls(power, rng)
        traces = self._measure_power(power, rng)
        source = type(self).__name__
        return TraceSet(traces, **fields, source=source, simulated=True, limit=limit, window=window)

    def _insert_stalls(self, power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        has_stall = rng.random(power.shape, np.float32) < self.jitter
        cycles = np.cumsum(1 + has_stall, axis=1) - 1
        stalled = np.zeros((len(power), cycles.max() + 1), power.dtype)
        np.put_along_axis(stalled, cycles, power, axis=1)
        return stalled

    def _measure_power(self, power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Oversample, low-pass filter, add noise and quantize."""
        signal = np.repeat(power.T, SAMPLES_PER_INSTRUCTION, axis=0).astype(np.float32)
        for sample in range(1, len(signal)):
            signal[sample] += LOW_PASS_COEFFICIENT * (signal[sample - 1] - signal[sample])
        signal += self.noise * rng.standard_normal(signal.shape, np.float32) - ADC_OFFSET
        # As on an oscilloscope, the gain is reduced until the noise does not clip.
        gain = min(MAX_ADC_GAIN, 127 / (ADC_OFFSET + 4 * self.noise))
        return np.ascontiguousarray(np.rint(gain * signal).clip(-128, 127).astype(np.int8).T)
