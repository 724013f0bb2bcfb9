"""The steps of an iterative attack reach ε, or its options are rejected."""

import numpy as np
import pytest

from advbench.adversarial import (
    APGD,
    DIFGSM,
    IFGSM,
    MDIFGSM,
    MIFGSM,
    PGD,
    StrongTransfer,
    Victim,
)
from advbench.errors import ConfigError
from tests import helpers
from tests.adversarial.fixtures import build_linear_model, compute_boundary_distances

ATTACK_CLASSES = [IFGSM, MIFGSM, DIFGSM, MDIFGSM, PGD, APGD, StrongTransfer]


@pytest.mark.parametrize("attack_class", ATTACK_CLASSES)
@pytest.mark.parametrize(
    "options",
    [
        {"eps": 16 / 255, "alpha": 0.5 / 255, "steps": 4},
        {"eps": 8 / 255, "alpha": 1 / 255, "steps": 7, "random_start": True},
        {"eps": 8 / 255, "alpha": 0.76 / 255, "steps": 10, "quantize": False},
        {"eps": 1, "alpha": 2 / 255, "norm": "l2"},
    ],
)
def test_steps_that_cannot_reach_eps_are_rejected(attack_class, options):
    with pytest.raises(ConfigError, match=r"steps=\d+ .*eps=") as error:
        attack_class(**options)
    assert error.value.key == "alpha"


@pytest.mark.parametrize(
    ("options", "distance_255"),
    [
        ({"eps": 16 / 255, "alpha": 1.6 / 255, "steps": 10}, 16),
        ({"eps": 8 / 255, "alpha": 0.76 / 255, "steps": 10}, 8),
        ({"eps": 0.03, "alpha": 1 / 255, "steps": 7}, 7),
    ],
)
def test_steps_that_just_reach_the_effective_eps_are_accepted(options, distance_255):
    model = build_linear_model(2)
    images, labels = helpers.make_labeled_batch(model, 4, 8, low=30, high=226)
    distances = 255 * (IFGSM(**options)(model, images, labels) - images).abs()
    np.testing.assert_allclose(distances, distance_255, atol=1e-3)


@pytest.mark.parametrize("total_distance", [1, 1.25, 2])
def test_random_start_can_reach_the_worst_case(total_distance):
    model = build_linear_model(2)
    images, labels = helpers.make_labeled_batch(model, 300, 8, low=30, high=226)
    eps = 8 / 255
    attack = PGD(eps=eps, steps=10, alpha=total_distance * eps / 10)
    success = attack.run(Victim(model, precision="float32"), images, labels).fooled
    assert np.array_equal(success, compute_boundary_distances(model, images) < eps)


def test_single_apgd_step_is_not_discarded():
    model = build_linear_model(2)
    images, labels = helpers.make_labeled_batch(model, 100, 8, low=30, high=226)
    success = APGD(eps=8 / 255, steps=1).run(model, images, labels).fooled
    assert np.array_equal(success, compute_boundary_distances(model, images) < 8 / 255)
