"""The Fréchet and kernel distances, and the networks that extract their features."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import linalg
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
from torch_fidelity.metric_kid import kernel_mmd

from advbench.errors import ConfigError
from advbench.runtime.context import RuntimeContext
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.kernel_distance import KernelDistance
from advbench.watermark.generator.evaluation.metrics import compute_frechet_distance
from tests import helpers


@pytest.mark.parametrize("count", [10, 300])
def test_frechet_distance_matches_closed_form(count):
    x, y = np.random.default_rng(0).normal(size=(2, count, 40)) * [[[1]], [[2]]]
    x_factor, y_factor = ((values - values.mean(0)) / (count - 1) ** 0.5 for values in (x, y))
    cross_term = linalg.svdvals(x_factor @ y_factor.T).sum()
    mean_term = np.square(x.mean(0) - y.mean(0)).sum()
    expected = mean_term + np.trace(np.cov(x.T) + np.cov(y.T)) - 2 * cross_term
    assert compute_frechet_distance(x, y).value == pytest.approx(expected, rel=1e-5)


def test_kernel_distance_and_leave_one_out_values_match_torch_fidelity():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 8)) + np.reshape([0, 0.3], (2, 1, 1))
    assert KernelDistance.from_features(x, y).value == pytest.approx(kernel_mmd(x, y))
    expected = pytest.approx(kernel_mmd(x[1:], y[1:]))
    assert KernelDistance.from_features(x, y[1:]).without_sample[0] == expected
    assert KernelDistance.from_features(x[1:], y).without_reference[0] == expected


def test_only_standard_extractor_is_named_fid(monkeypatch):
    # The published weights are on GitHub. Random weights of the same shapes load in the same way.
    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, "empty.pt")
        weights = FeatureExtractorInceptionV3("", ["2048"], "empty.pt").state_dict()
    weights_path = Path("inception.pt").absolute()
    torch.save(weights, weights_path)
    standard = FeatureExtractor(name="fid", weights_file=weights_path)
    assert (standard.frechet_name, standard.kernel_name) == ("fid", "kid")
    features = standard.extract_features(RuntimeContext(), helpers.make_random_images(2))
    assert features.shape == (2, 2048)
    other = FeatureExtractor(name="resnet18.a1_in1k")
    assert "fid" not in other.frechet_name + other.kernel_name


def test_extractor_rejects_weights_file_with_pickled_objects():
    torch.save({"code": SimpleNamespace()}, "inception.pt")
    with pytest.raises(ConfigError, match="SimpleNamespace") as error:
        FeatureExtractor(name="fid", weights_file=Path("inception.pt"))
    assert error.value.key == "weights_file"
