"""The removal attacks that only perturb the weights."""

import pytest
import torch

from advbench.errors import ConfigError
from advbench.watermark.common.removal import PruningAttack, WeightNoiseAttack, prune_weights
from tests.watermark.generator.helpers import build_random_edm


def compute_sparsity(model):
    weights = torch.cat([p.flatten() for p in model.parameters() if p.ndim > 1])
    return float((weights == 0).float().mean())


@pytest.mark.parametrize("by_magnitude", [False, True])
def test_prune_weights_zeroes_fraction_of_copy(by_magnitude):
    generator = build_random_edm()
    pruned = prune_weights(generator, 0.03, by_magnitude=by_magnitude)
    assert compute_sparsity(pruned) == pytest.approx(0.03, abs=0.004)
    assert compute_sparsity(generator) == pytest.approx(0, abs=0.004)


@pytest.mark.parametrize(
    ("attack_class", "key", "strengths"),
    [
        (WeightNoiseAttack, "sigmas", []),
        (WeightNoiseAttack, "sigmas", [0.1, 0]),
        (PruningAttack, "shares", []),
        (PruningAttack, "shares", [1.5]),
    ],
)
def test_attack_rejects_invalid_strengths(attack_class, key, strengths):
    with pytest.raises(ConfigError) as error:
        attack_class(**{key: strengths})
    assert error.value.key == key
