import numpy as np
import pytest
from scipy import stats

from advbench.sidechannel.distinguishers.group_statistics import (
    GroupStatistics,
    estimate_quantization_step,
)
from advbench.sidechannel.distinguishers.tvla import run_tvla

NOISE_MODELS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "coarse_adc": lambda rng, shape: np.rint(rng.normal(rng.random(shape[1]), 0.4, shape)) / 256,
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "two_levels": lambda rng, shape: rng.normal(30 * rng.integers(2, size=shape)),
}


def compute_statistics(traces, first_group_size):
    statistics = GroupStatistics(2, estimate_quantization_step(traces[:3]))
    statistics.update(np.int64(np.arange(len(traces)) >= first_group_size), traces)
    return statistics


@pytest.mark.parametrize("noise_model", NOISE_MODELS)
def test_false_alarm_rate_holds_with_many_samples_and_few_traces(noise_model):
    rng = np.random.default_rng(0)
    repetition_count = 60
    for trace_count, first_group_size in [(6, 3), (12, 6), (24, 12), (150, 15)]:
        alarm_count = 0
        for _ in range(repetition_count):
            traces = NOISE_MODELS[noise_model](rng, (trace_count, 1000))
            is_leaking = run_tvla(compute_statistics(traces, first_group_size)).is_leaking
            alarm_count += is_leaking is not None and is_leaking.any()
        assert alarm_count <= stats.binom.ppf(0.995, repetition_count, 0.01), trace_count


def test_difference_is_detected_with_few_traces():
    traces = np.random.default_rng(0).normal(size=(40, 1000))
    traces[:20, 7] += 3
    assert np.flatnonzero(run_tvla(compute_statistics(traces, 20)).is_leaking).tolist() == [7]


def test_pooled_t_matches_scipy():
    traces = np.random.default_rng(0).normal(size=(40, 50))
    expected = stats.ttest_ind(traces[:9], traces[9:]).statistic
    assert np.allclose(compute_statistics(traces, 9).compute_pooled_t(), expected)
