"""The counter-based generator, against SplitMix64 in Python integers and SciPy's tests of fit."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from advbench.runtime.sample_generator import SampleGenerator, hash_samples


def generate_splitmix64(state, count):
    for _ in range(count):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        word = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        yield word ^ word >> 31


@given(st.integers(-(2**63), 2**63 - 1))
def test_consecutive_draws_are_the_bits_of_splitmix64(state):
    generator = SampleGenerator(torch.tensor([state]))
    actual = torch.cat(
        [generator.sample_uniform(2, 2)[0].flatten(), generator.sample_uniform(3)[0]]
    )
    words = generate_splitmix64(state, 4)
    expected = [(word >> shift) % 2**24 / 2**24 for word in words for shift in (0, 32)]
    assert actual.tolist() == expected[:7]


def test_draws_have_their_distributions_and_are_uncorrelated():
    samples = torch.arange(50.0)[:, None]
    generator = SampleGenerator.from_samples(samples, 0, "test")
    uniform = generator.sample_uniform(2000)
    assert stats.kstest(uniform.flatten(), "uniform").pvalue > 1e-3
    assert stats.kstest(generator.sample_normal(2000).flatten(), "norm").pvalue > 1e-3
    other_streams = [
        SampleGenerator.from_samples(samples, seed, purpose).sample_uniform(2000)
        for seed, purpose in ((1, "test"), (0, "other"))
    ]
    correlations = torch.cat([uniform, *other_streams]).corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 5 / 2000**0.5


def test_a_stream_depends_only_on_its_own_sample():
    samples = torch.rand(6, 3, 4, 4)
    indices = torch.tensor([4, 1])
    batched = SampleGenerator.from_samples(samples, 7, "test")
    channels_last = samples[indices].contiguous(memory_format=torch.channels_last)
    subset = SampleGenerator.from_samples(channels_last, 7, "test")
    assert torch.equal(batched.sample_uniform(5)[indices], subset.sample_uniform(5))
    assert torch.equal(batched.select_samples(indices).sample_normal(5), subset.sample_normal(5))


def test_hashes_depend_on_the_position_of_each_value():
    assert len(hash_samples(torch.eye(500)).unique()) == 500
