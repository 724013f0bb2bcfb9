"""Recover a network layer by layer, from its traces, its inputs and its layer sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from advbench.errors import InputError, check_argument
from advbench.sidechannel.attacks.weights.activation_search import (
    find_activation_end,
    identify_activation,
)
from advbench.sidechannel.attacks.weights.layer_search import find_neurons, infer_neuron_indices
from advbench.sidechannel.attacks.weights.model_fit import confirms_model, is_suspected_ghost
from advbench.sidechannel.attacks.weights.neuron_search import NeuronHypothesis
from advbench.sidechannel.attacks.weights.refinement import (
    MIN_LOG_ODDS,
    ParameterConfidence,
    RefinedNeuron,
)
from advbench.sidechannel.attacks.weights.scale_disambiguation import disambiguate_scales
from advbench.sidechannel.data.alignment import Aligner, AlignmentMode, validate_max_shift
from advbench.sidechannel.models.mlp import (
    Activation,
    MlpParameters,
    apply_activation,
    validate_layer_sizes,
)

# Nats by which one neuron must prefer fused or separate multiply-add to decide it for the device.
MIN_ARITHMETIC_LOG_RATIO = 25.0
# The fraction of shifted segments below which `align="auto"` leaves the traces as they are.
MIN_DRIFT = 0.02
# The cost of a change of shift in the second alignment, in squared standard deviations.
HIGH_JUMP_COST = 40.0


@dataclass(frozen=True)
class RecoveredLayer:
    """The result for one layer. Arrays have shape (neurons, inputs + 1), with the bias last.

    Attributes:
        estimates: float32, and NaN where no leakage was found.
        known: Whether all 32 bits of the estimate are certain.
        is_ordered: Whether both the neurons and their inputs are in the device's order.
        neurons: Those that were found, by row.
        confidences: By row and column, for each estimate.
        complete_count: The number of neurons whose outputs are reliable.
    """

    estimates: np.ndarray
    known: np.ndarray
    is_ordered: bool
    neurons: dict[int, RefinedNeuron]
    confidences: dict[tuple[int, int], ParameterConfidence]
    complete_count: int


@dataclass
class RecoveredNetwork:
    """The result of `recover_network`, which fills it in layer by layer.

    Attributes:
        traces: The (N, samples) traces that were attacked, after any alignment.
        alignment: None if the traces were not aligned.
        activation: That of the hidden layers. None if it is undetermined.
        fused: Whether the device uses fused multiply-add. None if it is undetermined.
    """

    layers: list[RecoveredLayer]
    traces: np.ndarray
    alignment: AlignmentMode | None
    activation: Activation | None
    fused: bool | None = None

    @property
    def leaking_count(self) -> int:
        """The number of parameters with an estimate."""
        return sum(len(layer.confidences) for layer in self.layers)

    @property
    def known_count(self) -> int:
        """The number of parameters of which all 32 bits are certain."""
        return sum(int(layer.known.sum()) for layer in self.layers)

    def network(self) -> MlpParameters:
        """The estimates, with zero where there is none."""
        matrices = [np.nan_to_num(layer.estimates) for layer in self.layers]
        return MlpParameters.from_matrices(matrices, self.activation or "relu")


def recover_network(
    traces: np.ndarray,
    inputs: np.ndarray,
    layers: Sequence[int],
    *,
    align: Literal["auto", "rigid", "piecewise"] | bool = "auto",
    max_shift: int | None = None,
    activation: Activation | Literal["auto"] = "auto",
    advance: Callable[[int], None] = lambda _count: None,
) -> RecoveredNetwork:
    """Recover the weights and biases of a float32 MLP. The package docstring has the method.

    Args:
        traces: (N, samples) power traces, at any gain, offset and polarity.
        inputs: The (N, layers[0]) exact float32 inputs of the device.
        layers: The number of inputs, then the number of neurons in each layer.
        align: An alignment mode, True to select one, or "auto" to align only traces that drift.
        max_shift: The largest shift in alignment, in samples.
        activation: That of the hidden layers, or "auto" to identify it.
        advance: Called with 1 for each neuron that is found.

    Returns:
        The estimates. There are none if the traces do not confirm the leakage model.
    """
    validate_layer_sizes(layers)
    validate_max_shift(align, max_shift)
    if inputs.ndim != 2 or len(inputs) != len(traces):
        raise InputError(f"inputs must have shape ({len(traces)}, inputs), got {inputs.shape}")
    check_argument(
        inputs.shape[1] == layers[0],
        "layers",
        f"starts with {layers[0]} inputs, but each trace has {inputs.shape[1]}",
    )
    if not (np.isfinite(traces).all() and np.isfinite(inputs).all()):
        raise InputError("the traces or the inputs contain NaN or infinite values")
    if traces.dtype == np.uint8:  # Concatenated with int8 hypotheses, it would become int16.
        traces = (traces ^ np.uint8(128)).view(np.int8)

    def run_attack(aligner: Aligner | None) -> RecoveredNetwork:
        recovery = RecoveredNetwork(
            layers=[],
            traces=aligner(traces) if aligner else traces,
            alignment=aligner.mode if aligner else None,
            activation=None if activation == "auto" else activation,
        )
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            _recover_layers(recovery, inputs.astype(np.float32), layers[1:], advance)
        return recovery

    if align is False:
        return run_attack(None)
    aligner = Aligner.fit(traces, None if align is True or align == "auto" else align, max_shift)
    if align != "auto":
        return run_attack(aligner)
    if aligner.measure_drift(traces) < MIN_DRIFT:
        return run_attack(None)
    # Data-dependent power can imitate a shift. So while neurons are incomplete, retry with an
    # alignment that changes its shift less often, and then without alignment.
    best = run_attack(aligner)
    for jump_cost in (HIGH_JUMP_COST, None):
        if any(layer.complete_count < len(layer.known) for layer in best.layers):
            retry = run_attack(
                Aligner.fit(traces, None, max_shift, jump_cost) if jump_cost else None
            )
            best = max(best, retry, key=lambda result: (result.known_count, result.leaking_count))
    return best


def _recover_layers(
    recovery: RecoveredNetwork,
    inputs: np.ndarray,
    neuron_counts: Sequence[int],
    advance: Callable[[int], None],
) -> None:
    """Append each layer to `recovery`. Its outputs are the operands of the next one."""
    outputs = inputs.T
    start = 0
    for neuron_count in neuron_counts:
        operands = np.vstack([outputs, np.ones(len(inputs), np.float32)])
        neurons = _search_layer(recovery, operands, neuron_count, start, advance)
        layer = _build_layer(recovery, neurons, neuron_count, len(outputs))
        recovery.layers.append(layer)
        # The output of a missing neuron stays zero, which excludes its term from the next layer.
        outputs = np.zeros((neuron_count, len(inputs)), np.float32)
        if not layer.neurons or len(recovery.layers) == len(neuron_counts):
            continue
        hypotheses = [neuron.hypothesis for neuron in layer.neurons.values()]
        sums = np.stack([hypothesis.compute_sum() for hypothesis in hypotheses])
        recovery.activation = recovery.activation or identify_activation(recovery.traces, sums)
        activations = apply_activation(recovery.activation, sums)
        outputs[list(layer.neurons)] = activations
        start = max(hypothesis.first_sample for hypothesis in hypotheses)
        # The intermediate values of a math library would imitate products with its result.
        if recovery.activation != "relu":
            start = max(start, find_activation_end(recovery.traces, activations))


def _search_layer(
    recovery: RecoveredNetwork,
    operands: np.ndarray,
    neuron_count: int,
    start: int,
    advance: Callable[[int], None],
) -> list[RefinedNeuron]:
    """The next layer's neurons, sorted by time. This also updates `recovery.fused`."""
    neurons: list[RefinedNeuron] = []

    def accept_hypothesis(hypothesis: NeuronHypothesis) -> bool:
        neuron = RefinedNeuron(recovery.traces, hypothesis, recovery.fused)
        if any(map(neuron.is_ghost_compared_to, neurons)):
            return False
        if neuron.arithmetic_log_ratio > MIN_ARITHMETIC_LOG_RATIO:
            recovery.fused = neuron.hypothesis.fused
        neurons.append(neuron)
        advance(1)
        return True

    find_neurons(recovery.traces, operands, neuron_count, start, accept_hypothesis)
    neurons = [neuron for neuron in neurons if not is_suspected_ghost(neuron)]
    earlier_neurons = [neuron for layer in recovery.layers for neuron in layer.neurons.values()]
    if not earlier_neurons and not any(map(confirms_model, neurons)):
        recovery.fused = None
        return []
    references = [neuron for neuron in earlier_neurons + neurons if neuron.has_certain_scale()]
    disambiguate_scales([neuron for neuron in neurons if len(neuron.scales) > 1], references)
    return sorted(neurons, key=lambda neuron: neuron.hypothesis.first_sample)


def _build_layer(
    recovery: RecoveredNetwork, neurons: list[RefinedNeuron], neuron_count: int, input_count: int
) -> RecoveredLayer:
    """Assign `neurons` to rows, and decide which of their parameters are known."""
    uncertain = [neuron for neuron in neurons if not neuron.is_confident()]
    if len(neurons) > neuron_count:
        # Under a countermeasure a neuron can be found twice, but not in disjoint time intervals.
        pairs = pairwise(neuron.hypothesis for neuron in neurons)
        check_argument(
            uncertain or any(first.last_sample >= second.first_sample for first, second in pairs),
            "layers",
            f"layer {len(recovery.layers)} (from 0) has more than {neuron_count} neurons",
        )
        uncertain = uncertain or [min(neurons, key=lambda neuron: len(neuron.points))]
        neurons.remove(uncertain[-1])
    indices = None
    if not uncertain:  # A ghost that replaces a missing neuron would shift the others' indices.
        hypotheses = [neuron.hypothesis for neuron in neurons]
        indices = infer_neuron_indices(recovery.traces, hypotheses, neuron_count)
    are_inputs_ordered = all(layer.is_ordered for layer in recovery.layers)
    is_ordered = not neurons or (indices is not None and are_inputs_ordered)
    neurons_by_row = dict(zip(indices or range(len(neurons)), neurons, strict=True))

    # A sum with a missing term or a wrong input can converge to a wrong sign or scale.
    scaled_inputs = set(range(input_count))
    has_exact_inputs = True
    if recovery.layers:
        # One known parameter fixes the sign and scale of its neuron's output.
        scaled_inputs = set(np.flatnonzero(recovery.layers[-1].known.any(1)))
        has_exact_inputs = recovery.layers[-1].complete_count == input_count

    bias_term = input_count
    estimates = np.full((neuron_count, input_count + 1), np.nan, np.float32)
    known = np.zeros(estimates.shape, bool)
    confidences = {}
    complete_count = 0
    for row, neuron in neurons_by_row.items():
        term_confidences = neuron.compute_confidences()
        missing_terms = neuron.find_missing_terms()
        has_all_weights = all(missing_terms == bias_term)
        is_reliable = (
            neuron.has_certain_scale()
            and not scaled_inputs.isdisjoint(term_confidences)
            and (neuron.has_exact_sums() or (has_exact_inputs and has_all_weights))
        )
        if is_reliable and bias_term not in missing_terms:
            complete_count += 1
        for term, confidence in term_confidences.items():
            is_certain = confidence.log_odds > MIN_LOG_ODDS and confidence.margin > 0
            is_scaled = term == bias_term or term in scaled_inputs
            known[row, term] = is_reliable and is_certain and is_scaled
            estimates[row, term] = neuron.hypothesis.parameters[term]
            confidences[row, term] = confidence
    return RecoveredLayer(estimates, known, is_ordered, neurons_by_row, confidences, complete_count)
