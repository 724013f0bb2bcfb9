"""The Pearson accumulator, against a float64 reference."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advbench.errors import InputError
from advbench.sidechannel import Pearson, correlate
from advbench.sidechannel.distinguishers import pearson

DTYPES = st.sampled_from(["int8", "uint8", "int16", ">i2", "float16", "float32", "float64", "bool"])


def correlate_in_float64(hypotheses, traces):
    a, b = (np.float64(x) - np.float64(x).mean(0) for x in (hypotheses, traces))
    norms = np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))
    return np.divide(a.T @ b, norms, out=np.zeros_like(norms), where=norms > 0)


def correlate_in_batches(hypotheses, traces, batch_size, device="cpu"):
    accumulator = Pearson(device)
    for start in range(0, len(traces), batch_size):
        accumulator.update(
            hypotheses[start : start + batch_size], traces[start : start + batch_size]
        )
    return accumulator.compute()


@given(DTYPES, DTYPES, st.integers(2, 300), st.integers(1, 300), st.integers(0, 99))
def test_any_dtype_and_batch_size_match_float64(
    hypothesis_dtype, trace_dtype, count, batch_size, seed
):
    rng = np.random.default_rng(seed)
    hypotheses = rng.integers(-128, 256, (count, 1 + seed % 3)).astype(hypothesis_dtype)
    traces = rng.integers(-128, 256, (count, 1 + seed % 4)).astype(trace_dtype)
    assert (
        np.abs(
            correlate_in_batches(hypotheses, traces, batch_size)
            - correlate_in_float64(hypotheses, traces)
        ).max()
        < 1e-5
    )


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_views_of_any_stride(dtype):
    block = np.random.default_rng(0).integers(-99, 99, (500, 6)).astype(dtype)
    column = block[:, 0].copy()
    views = [block, block[:, :1], column[:, None], column[None].T, block[::-1], block.T.copy().T]
    for hypotheses in views:
        for traces in views:
            assert np.allclose(
                correlate(hypotheses, traces), correlate_in_float64(hypotheses, traces), atol=1e-6
            )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("offset", [0, 2048, 30_000, 1e7])
def test_offsets_drift_outliers_and_constants(offset, device, request):
    if device == "cuda":
        request.getfixturevalue("cuda")
    rng = np.random.default_rng(0)
    hypotheses = rng.normal(100, 1, (9000, 70)).astype(np.float32)
    traces = rng.normal(offset, 1, (9000, 80)) + hypotheses[:, :1]
    traces[:, 1] += np.linspace(0, 500, 9000)
    traces[0, 2] += 1e4
    traces[:, 3] = offset + 0.1
    hypotheses[:, 3] = 0.3
    expected = correlate_in_float64(hypotheses, traces)
    expected[3] = expected[:, 3] = 0
    actual = correlate_in_batches(hypotheses, traces, 5000, device)
    assert np.abs(actual - expected).max() < 1e-5
    assert not actual[3].any() and not actual[:, 3].any()


@pytest.mark.parametrize("use_int8", [True, False])
def test_extreme_bytes_do_not_overflow(monkeypatch, use_int8):
    monkeypatch.setattr(pearson, "has_int8_matmul", lambda _: use_int8)
    values = np.zeros((140_000, 2), np.uint8)
    values[::1000, 0] = values[::1500, 1] = 255
    assert np.allclose(correlate(values, values), correlate_in_float64(values, values), atol=1e-5)


def test_invalid_input_is_rejected():
    with pytest.raises(InputError, match=r"3 .* 4 "):
        correlate(np.ones((3, 2)), np.ones((4, 2)))
    with pytest.raises(InputError, match=r"traces.*NaN"):
        correlate(np.eye(3), np.full((3, 2), np.nan))
    with pytest.raises(InputError, match=r"\b1$"):
        correlate(np.ones((1, 2)), np.ones((1, 2)))


def test_kernels_respect_omp_num_threads():
    script = (
        "import numba, numpy, torch; from advbench.sidechannel import correlate; "
        "correlate(numpy.eye(3), numpy.eye(3)); "
        "assert torch.get_num_threads() == numba.get_num_threads() == 1"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True
    )
