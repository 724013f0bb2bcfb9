import numpy as np
import pytest

from advbench.sidechannel.evaluation.class_validation import find_unsupported_classes


@pytest.mark.parametrize("trace_count", [32, 520])
def test_random_predictions_rarely_support_a_class(trace_count):
    rng = np.random.default_rng(0)
    labels = np.arange(trace_count) % 4
    false_claims = [
        len(find_unsupported_classes(rng.choice(4, trace_count, p=probabilities), labels, 4)) < 4
        for probabilities in rng.dirichlet(np.ones(4), 300)
    ]
    assert np.mean(false_claims) <= 0.02
    assert find_unsupported_classes(labels, labels, 4) == []
