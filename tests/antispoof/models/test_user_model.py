import numpy as np
import pytest
import torch
from scipy.special import softmax

from advbench.antispoof.models.user_model import UserModelConfig
from advbench.errors import ConfigError

COLORS = np.array([[10, 100, 250], [200, 30, 90]], np.uint8)
CROPS = np.tile(COLORS[:, None, None], (1, 4, 4, 1))


def compute_channel_means(images):
    return images.mean((2, 3))


def load_model(network=compute_channel_means, **options):
    config = UserModelConfig(**{"module": network, "size": 4, "live_class": 1} | options)
    return config.load(torch.device("cpu"))


def test_normalization_is_in_the_models_units_and_channel_order():
    options = {"channel_order": "bgr", "max_value": 255, "mean": [1, 20, 30], "std": [50, 60, 70]}
    expected = softmax((COLORS[:, ::-1] - np.array([1, 20, 30])) / [50, 60, 70], axis=1)[:, 1]
    np.testing.assert_allclose(load_model(**options).score_faces(CROPS), expected, rtol=1e-4)


@pytest.mark.parametrize("activation", [torch.softmax, torch.log_softmax])
def test_final_activation_does_not_change_the_scores(activation):
    model = load_model(lambda images: activation(compute_channel_means(images), 1))
    expected = softmax(COLORS / 255, axis=1)[:, 1]
    np.testing.assert_allclose(model.score_faces(CROPS), expected, rtol=1e-4)


@pytest.mark.parametrize(("live_class", "high_score"), [(0, "spoof"), (1, "live")])
def test_single_output_keeps_its_scale(live_class, high_score):
    model = load_model(lambda images: images[:, 0, 0, 0], max_value=255, live_class=live_class)
    np.testing.assert_allclose(model.score_faces(CROPS), COLORS[:, 0], rtol=1e-5)
    assert model.high_score == high_score


def test_live_class_may_be_a_name():
    model = load_model(classes=["a", "b", "c"], live_class="c", output="probabilities")
    np.testing.assert_allclose(model.score_faces(CROPS), COLORS[:, 2] / 255, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"live_class": None}, "live_class"),
        ({"live_class": 3}, "live_class"),
        ({"live_class": "real"}, "live_class"),
        ({"size": None}, "size"),
        ({"mean": [127.5]}, "mean"),
        ({}, "output"),
        ({"max_value": 255, "output": "probabilities"}, "output"),
    ],
)
def test_ambiguous_or_invalid_key_is_named(options, key):
    with pytest.raises(ConfigError, match=f"^model.{key}:"):
        load_model(**options).score_faces(CROPS)
