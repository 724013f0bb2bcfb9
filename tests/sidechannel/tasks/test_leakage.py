from pathlib import Path

import numpy as np
import pytest

from tests.helpers import read_metrics

RUN_OPTIONS = ("experiment=leakage", "data.path=set.npz", "logger=none", "hydra.run.dir=run")


@pytest.mark.parametrize("is_leaking", [True, False])
def test_tvla_detects_only_the_leaking_sample(advbench, is_leaking):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    traces = rng.normal(size=(2000, 300))
    traces[:, 7] += is_leaking * labels
    np.savez("set.npz", traces=traces, labels=labels)
    assert advbench(*RUN_OPTIONS)[0] == 0
    metrics = read_metrics("run")
    assert metrics["leaking_samples"] == is_leaking / 300
    assert metrics["max_snr"] == pytest.approx(is_leaking / 2, abs=0.1)


def test_few_float_inputs_are_grouped_by_hamming_weight(advbench):
    options = ("data.simulator.traces=100", "logger=none", "hydra.run.dir=run")
    assert advbench("experiment=leakage", *options)[0] == 0
    assert read_metrics("run")["max_t"] > 4.5


def test_small_groups_give_no_tvla_decision(advbench):
    traces = np.random.default_rng(0).integers(2, size=(6, 500))
    np.savez("set.npz", traces=traces, labels=np.arange(6) % 2)
    assert advbench(*RUN_OPTIONS)[0] == 0
    metrics = read_metrics("run")
    assert metrics["max_t"] is None
    assert metrics["leaking_samples"] is None
    assert metrics["max_snr"] < 12


def test_input_copy_is_reported_as_dependence_only(advbench):
    rng = np.random.default_rng(0)
    inputs = rng.integers(256, size=(2000, 16), dtype=np.uint8)
    inputs[rng.random(2000) < 0.5] = 0
    np.savez("set.npz", traces=rng.normal(np.bitwise_count(inputs), 1.5), inputs=inputs)
    code, output, _ = advbench(*RUN_OPTIONS)
    report = Path("run/report.html").read_text()
    assert code == 0
    assert "device leaks" not in output + report
    assert "The power draw depends on the inputs" in report
    assert "cannot tell public data from secrets" in report
