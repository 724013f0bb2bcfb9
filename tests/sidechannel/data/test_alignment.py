import numpy as np
import pytest

from advbench.sidechannel import Aligner


def test_rigid_alignment_finds_known_shifts():
    rng = np.random.default_rng(0)
    waveform = rng.normal(0, 10, 700)
    shifts = rng.integers(-30, 30, 50)
    traces = np.stack([waveform[100 - s : 600 - s] for s in shifts]) + rng.normal(size=(50, 500))
    aligner = Aligner.fit(traces)
    assert aligner.mode == "rigid"
    assert np.ptp(aligner.compute_shifts(traces)[:, 0] - shifts) == 0
    assert aligner(traces)[:, 70:-70].std(0).mean() == pytest.approx(1, abs=0.1)
