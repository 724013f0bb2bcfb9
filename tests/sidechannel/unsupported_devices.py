"""Simulated devices that do not leak the Hamming weight of float32 results."""

import numpy as np
import pytest

from advbench.sidechannel import MlpSimulator
from advbench.sidechannel.data.synthetic import simulators
from advbench.sidechannel.data.synthetic.power_model import InstructionRecorder


class HammingDistanceRecorder(InstructionRecorder):
    """Each instruction type has one register, and leaks the bits that a write toggles."""

    def __init__(self, trace_count):
        super().__init__(trace_count)
        self.registers = {}

    def __call__(self, opcode, value=0):
        bits = np.asarray(value, np.float32).view(np.uint32)
        super().__call__(opcode, bits ^ self.registers.get(opcode, np.uint32(0)))
        self.registers[opcode] = bits
        return value


def capture_hamming_distance(trace_count, seed, layers=(3, 3), fused=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulators, "InstructionRecorder", HammingDistanceRecorder)
        data = MlpSimulator(layers=layers, traces=trace_count, seed=seed, fused=fused).capture()
    return data.load(), data.field("inputs")


def capture_words(words, rng):
    """Traces that leak the Hamming weight of each (N,) array in `words`, 8 samples apart."""
    traces = rng.normal(size=(len(words[0]), 8 * len(words)))
    traces[:, 4::8] += np.bitwise_count(np.stack(words, axis=1))
    return traces


def capture_integer_network(trace_count, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-128, 128, (trace_count, 3))
    words = []
    for _ in range(3):
        sums = np.cumsum(inputs * rng.integers(-127, 128, 3), axis=1) + rng.integers(-999, 999)
        words += [*inputs.T.astype(np.uint32), *sums.T.astype(np.uint32)]
    return capture_words(words, rng), inputs.astype(np.int8)


def capture_word_copy(trace_count, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(0, 2, (trace_count, 3)).astype(np.float32)
    return capture_words([*inputs.view(np.uint32).T] * 2, rng), inputs


def capture_byte_copy(trace_count, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(0, 2, (trace_count, 3)).astype(np.float32)
    return capture_words([*inputs.view(np.uint8).T], rng), inputs


UNSUPPORTED_DEVICES = [
    capture_hamming_distance,
    capture_integer_network,
    capture_word_copy,
    capture_byte_copy,
]
