import pytest
import torch

from advbench.sidechannel import ActivationSimulator
from advbench.sidechannel.models.novelty import estimate_noise_std


def test_estimated_noise_matches_the_simulator():
    traces = ActivationSimulator(traces=200, noise=4).capture().load()
    assert estimate_noise_std(torch.tensor(traces).float()) == pytest.approx(8, rel=0.1)
