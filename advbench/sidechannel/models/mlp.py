"""The parameters of a multi-layer perceptron."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from advbench.errors import InputError, check_argument, get_first_line

Activation = Literal["relu", "sigmoid", "tanh"]

MAX_PARAMETERS = 20_000
MAX_JSON_BYTES = 2**24
_FUNCTIONS: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": expit,
    "tanh": np.tanh,
}
_MODULES = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


def validate_layer_sizes(layers: Sequence[int]) -> None:
    """Raise `ConfigError` unless `layers` are the sizes of an MLP within `MAX_PARAMETERS`."""
    check_argument(
        len(layers) >= 2 and min(layers) >= 1,
        "layers",
        f"{list(layers)} must give the input count and then each layer's width, as in [3,6,5,2]",
    )
    count = sum(neurons * (inputs + 1) for inputs, neurons in pairwise(layers))
    check_argument(
        count <= MAX_PARAMETERS, "layers", f"{count:,} parameters; at most {MAX_PARAMETERS:,}"
    )


def apply_activation(activation: Activation, sums: np.ndarray) -> np.ndarray:
    """Correctly rounded to float32. A device's math library differs by up to about two ULPs."""
    return _FUNCTIONS[activation](sums.astype(np.float64)).astype(np.float32)


@dataclass(frozen=True)
class MlpParameters:
    """For each layer, float32 (neurons, inputs) weights and (neurons,) biases."""

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    activation: Activation = "relu"

    @classmethod
    def from_matrices(cls, matrices: Sequence[np.ndarray], activation: Activation) -> Self:
        """From one (neurons, inputs + 1) matrix per layer, whose last column is the bias."""
        return cls([m[:, :-1] for m in matrices], [m[:, -1] for m in matrices], activation)

    @classmethod
    def read_json(cls, path: Path) -> Self:
        """From JSON with `weights[layer][neuron][input]` and `biases[layer][neuron]`."""
        if (size := path.stat().st_size) > MAX_JSON_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes; a network's JSON may have {MAX_JSON_BYTES:,}"
            )
        try:
            content = json.loads(path.read_bytes())
            weights, biases = (
                [np.array(layer, np.float32) for layer in content[key]]
                for key in ("weights", "biases")
            )
            network = cls(weights, biases)
            shapes = [((rows, columns), (rows,)) for columns, rows in pairwise(network.sizes)]
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            # NumPy's messages quote the offending value, which is secret.
            is_quotable = isinstance(error, json.JSONDecodeError | KeyError)
            detail = get_first_line(error) if is_quotable else "expected nested lists of numbers"
            problem = f"{type(error).__name__}: {detail}"
            raise InputError(
                f"{path} is not valid JSON of weights and biases ({problem})"
            ) from None
        if shapes != [(w.shape, b.shape) for w, b in zip(weights, biases, strict=False)]:
            raise InputError(f"{path}: the shapes of the weights and biases are inconsistent")
        if not all(np.isfinite(array).all() for array in (*weights, *biases)):
            raise InputError(f"{path} has values that are null, NaN or infinite")
        return network

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, then the number of neurons in each layer."""
        return [self.weights[0].shape[1], *map(len, self.weights)]

    def to_torch(self) -> nn.Sequential:
        """Linear layers with the activation between them, and none after the last."""
        modules: list[nn.Module] = []
        for weights, biases in zip(self.weights, self.biases, strict=True):
            linear = nn.Linear(*weights.shape[::-1])
            linear.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
            modules += [linear, _MODULES[self.activation]()]
        return nn.Sequential(*modules[:-1])
