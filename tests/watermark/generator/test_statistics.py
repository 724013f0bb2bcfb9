"""Seeded simulations of the generator experiments' intervals and decisions."""

from random import Random

import numpy as np
import pytest
from scipy.optimize import brentq

from advbench.runtime.context import RuntimeContext
from advbench.watermark import Key, Watermark
from advbench.watermark.codec.evaluation.metrics import compute_set_metrics
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.common.removal import add_weight_noise
from advbench.watermark.generator import EdmConfig, Sampler
from advbench.watermark.generator.evaluation.kernel_distance import (
    KernelDistance,
    compute_kernel_variance,
)
from advbench.watermark.generator.evaluation.noninferiority import evaluate_noninferiority

POPULATION_SIZE = 600
FEATURE_COUNT = 16
RELATIVE_MARGIN = 0.1


def make_population(shift, seed):
    """Nonnegative, skewed features, like a ReLU network's. `seed` simulates the sampler's noise."""
    rng = np.random.default_rng(seed)
    activations = rng.normal(size=(POPULATION_SIZE, FEATURE_COUNT)) + shift
    return 0.7 * activations.clip(0) * rng.lognormal(0, 0.25, (POPULATION_SIZE, 1))


REFERENCE = make_population(0, seed=0)
CONTROL = make_population(0.8, seed=1)


def compute_kernel(first, second):
    return (first @ second.T / FEATURE_COUNT + 1) ** 3


def compute_true_distance(population):
    """The exact squared MMD between uniform distributions on `population` and on the reference."""
    within = compute_kernel(population, population) + compute_kernel(REFERENCE, REFERENCE)
    return within.mean() - 2 * compute_kernel(population, REFERENCE).mean()


def make_candidate(defect, strength):
    """The control with a shift of all samples, of 3% of them, or of samples from other noise."""
    if defect == "rare":
        return CONTROL + strength * (np.arange(POPULATION_SIZE) < 18)[:, None]
    return make_population(0.8 + strength, seed=1 if defect == "uniform" else 2)


def simulate_distances(populations, sample_count, repetition_count):
    """For each repetition, the distances of `populations` from the same noise and reference."""
    rng = np.random.default_rng(sample_count)
    for _ in range(repetition_count):
        indices = rng.integers(POPULATION_SIZE, size=sample_count)
        reference = REFERENCE[rng.integers(POPULATION_SIZE, size=max(sample_count, 16))]
        distances = [KernelDistance.from_features(p[indices], reference) for p in populations]
        yield *distances, compute_kernel_variance(reference)


def compute_pass_rate(candidate, sample_count, repetition_count):
    repetitions = simulate_distances((candidate, CONTROL), sample_count, repetition_count)
    tests = [evaluate_noninferiority(*inputs, RELATIVE_MARGIN) for inputs in repetitions]
    return np.mean([test.decision == "passes" for test in tests])


def make_candidate_at_margin(defect):
    kernel = compute_kernel(REFERENCE, REFERENCE)
    variance = kernel.diagonal().mean() - kernel.mean()
    limit = 1.1 * compute_true_distance(CONTROL) + 0.001 * variance
    strength = brentq(
        lambda value: compute_true_distance(make_candidate(defect, value)) - limit, -0.3, 3
    )
    return make_candidate(defect, strength)


def is_covered(metric, truth):
    return metric.ci95[0] <= truth <= metric.ci95[1]


@pytest.mark.parametrize("sample_count", [4, 32, 128])
@pytest.mark.parametrize("population", [REFERENCE, CONTROL], ids=["equal", "distant"])
@pytest.mark.slow
def test_kernel_distance_interval_coverage(population, sample_count):
    truth = compute_true_distance(population)
    repetitions = simulate_distances([population], sample_count, 100)
    assert np.mean([is_covered(distance.to_metric(), truth) for distance, _ in repetitions]) >= 0.93


@pytest.mark.parametrize("sample_count", [4, 32, 128])
@pytest.mark.parametrize("defect", ["uniform", "rare"])
@pytest.mark.slow
def test_paired_interval_coverage(defect, sample_count):
    candidate = make_candidate_at_margin(defect)
    truth = compute_true_distance(candidate) - compute_true_distance(CONTROL)
    repetitions = simulate_distances((candidate, CONTROL), sample_count, 100)
    covered = [is_covered((first - second).to_metric(), truth) for first, second, _ in repetitions]
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("defect", ["uniform", "rare", "unpaired"])
@pytest.mark.slow
def test_noninferiority_type_one_error_at_margin(defect):
    candidate = make_candidate_at_margin(defect)
    rates = [compute_pass_rate(candidate, count, 40) for count in (4, 32, 100, 300)]
    # A test at the level of 2.5% exceeds 3 passes in 40 repetitions with a probability below 2%.
    assert max(rates) <= 3 / 40
    assert np.mean(rates) <= 0.025


def test_equal_generator_passes_only_with_enough_samples():
    assert compute_pass_rate(CONTROL, 500, 20) >= 0.9
    assert [compute_pass_rate(CONTROL, count, 20) for count in (4, 32, 99)] == [0, 0, 0]


def test_much_worse_generator_fails():
    repetitions = simulate_distances((make_candidate("uniform", 0.5), CONTROL), 128, 10)
    decisions = {
        evaluate_noninferiority(*inputs, RELATIVE_MARGIN).decision for inputs in repetitions
    }
    assert decisions == {"fails"}


@pytest.mark.slow
def test_unwatermarked_generator_respects_false_alarm_rate(watermark):
    """Its samples share a fixed pattern, so their bit errors are strongly dependent."""
    model = EdmConfig(size=32, channels=[8], blocks=1, attention=[]).build_model()
    generator = add_weight_noise(model, 0.05)
    images_uint8 = Sampler(steps=2).generate_samples(RuntimeContext(), generator, 32).images_uint8
    images_uint8 = images_uint8 // 8 + np.uint8(images_uint8[0] * 0.8)
    key_rng = Random(0)
    detection_counts = dict.fromkeys((1, 4, 32), 0.0)
    for _ in range(60):
        random_watermark = Watermark(watermark.codec, Key.random(watermark.codec, key_rng))
        for sample_count in detection_counts:
            records = DetectionRecords(random_watermark.read(images_uint8[:sample_count]), 0.05)
            detection_counts[sample_count] += compute_set_metrics(records)["set_detected"].value
    assert max(detection_counts.values()) <= 0.05 * 60
