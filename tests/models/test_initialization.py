import torch
from torch import nn

from advbench.models.initialization import load_without_initialization

WEIGHTS = {"0.weight": torch.ones(4, 3, 1, 1), "1.weight": torch.full((2, 4), 2.0)}


def load_network(weights):
    def build_network():
        network = nn.Sequential(nn.Conv2d(3, 4, 1, bias=False), nn.Linear(4, 2, bias=False))
        network.load_state_dict(weights, strict=False)
        return network

    return load_without_initialization(build_network, lambda network: network)


def test_loaded_parameters_draw_no_random_numbers():
    state = torch.get_rng_state()
    torch.testing.assert_close(dict(load_network(WEIGHTS).state_dict()), WEIGHTS)
    assert torch.equal(torch.get_rng_state(), state)


def test_parameter_without_weights_is_initialized_randomly():
    network = load_network({"0.weight": WEIGHTS["0.weight"]})
    assert len(network[1].weight.unique()) == 8
