"""`cpa_weights` and `paper/side_channel`: recover the parameters of an MLP by CPA.

The recovered values go to secret files, never to the report or a tracker.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from advbench.errors import InputError, check_argument
from advbench.io.atomic import write_json
from advbench.io.secrecy import write_secret_file
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.console import track_progress
from advbench.sidechannel.attacks.weights.recovery import recover_network
from advbench.sidechannel.attacks.weights.staged_cpa import run_staged_cpa
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.distinguishers.tvla import find_random_traces
from advbench.sidechannel.evaluation.evaluator import recover_from_subsets
from advbench.sidechannel.evaluation.results import single_weight
from advbench.sidechannel.evaluation.results.cpa_weights import build_result, serialize_recovery
from advbench.sidechannel.models.mlp import Activation, MlpParameters, validate_layer_sizes


def recover_weights(
    *,
    run: Run,
    layers: list[int],
    data: TraceSet,
    secret: Path | None = None,
    align: bool | Literal["auto", "rigid", "piecewise"] = "auto",
    max_shift: int | None = None,
    activation: Activation | Literal["auto"] = "auto",
    curve: bool = True,
) -> Result:
    """Recover every weight and bias, and write them to `recovered.json` and `network.pt`.

    `layers`, `align`, `max_shift` and `activation` are as in `recover_network`.

    Args:
        secret: A JSON file of the true parameters, which only score the result.
        curve: Whether to repeat the attack on ½, ¼, ... of the traces.
    """
    validate_layer_sizes(layers)
    true_network = _load_secret(data, secret)
    if true_network is not None:
        depth = len(layers) - 1  # `layers` may list only the first layers.
        true_network = replace(
            true_network, weights=true_network.weights[:depth], biases=true_network.biases[:depth]
        )
        sizes = true_network.sizes
        check_argument(sizes == layers, "layers", f"{layers} differs from the secret's {sizes}")
    traces, inputs = _load_random_traces(data)
    with track_progress("neurons", sum(layers[1:])) as advance:
        recovery = recover_network(
            traces,
            inputs,
            layers,
            align=align,
            max_shift=max_shift,
            activation=activation,
            advance=advance,
        )
    with write_secret_file(run.artefact("recovered.json")) as path:
        write_json(path, serialize_recovery(recovery))
    with write_secret_file(run.artefact("network.pt")) as path:
        torch.save(recovery.network().to_torch().state_dict(), path)
    run.commit_artifacts("recovered.json", "network.pt")

    subsets = recover_from_subsets(recovery, inputs, layers, activation) if curve else []
    if true_network is not None and secret is not None:
        # The file does not state an activation, so the recovered one is assumed.
        true_network = replace(true_network, activation=recovery.activation or "relu")
    return build_result(
        recovery, subsets, data, inputs, true_network, is_activation_inferred=activation == "auto"
    )


def recover_single_weight(
    *, run: Run, data: TraceSet, input: int = 0, secret: Path | None = None
) -> Result:
    """Recover one weight by the ten CPAs of Park, Lee and Kim (2022), into `recovered.json`.

    Args:
        input: The index of an input. The first product with it that leaks is attacked.
        secret: A JSON file of the true parameters, which only score the result.
    """
    true_network = _load_secret(data, secret)
    traces, inputs = _load_random_traces(data)
    input_count = inputs.shape[1]
    check_argument(0 <= input < input_count, "input", f"{input}: use 0 to {input_count - 1}")
    if true_network is not None and true_network.sizes[0] != input_count:
        raise InputError(f"the secret has {true_network.sizes[0]} inputs, the traces {input_count}")
    weight = run_staged_cpa(traces, inputs[:, input], run.device)
    with write_secret_file(run.artefact("recovered.json")) as path:
        write_json(path, {"weight": float(weight.estimate) if weight.is_known else None})
    run.commit_artifacts("recovered.json")
    true_weights = None if true_network is None else true_network.weights[0][:, input]
    return single_weight.build_result(weight, data, len(traces), true_weights)


def _load_random_traces(data: TraceSet) -> tuple[np.ndarray, np.ndarray]:
    """The traces and inputs, except those of a fixed input, which would outweigh the others."""
    inputs = data.field("inputs")
    traces = data.load()
    is_random = find_random_traces(inputs)
    return (traces, inputs) if is_random is None else (traces[is_random], inputs[is_random])


def _load_secret(data: TraceSet, path: Path | None) -> MlpParameters | None:
    """The true network: from `path`, or else the simulator's."""
    if path is None:
        return data.secret
    check_argument(not data.simulated, "secret", "the simulator has its own; is data.path missing?")
    check_argument(path.is_file(), "secret", "is not the path of a file")
    return MlpParameters.read_json(path)
