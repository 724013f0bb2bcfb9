import json
import stat
from pathlib import Path

import numpy as np
import pytest

from advbench.sidechannel import AesSimulator
from advbench.sidechannel.tasks import cpa_aes
from tests.helpers import SHARED_DATA_DIRECTORY, read_metrics

MEASURED_KEY = "2b7e151628aed2a6abf7158809cf4f3c"
RUN_OPTIONS = ("experiment=cpa_aes", "data.path=set.npz", "logger=none", "hydra.run.dir=run")


@pytest.mark.skipif(not SHARED_DATA_DIRECTORY.is_dir(), reason="needs the measured traces")
@pytest.mark.parametrize(
    ("name", "align", "key"),
    [
        ("aligned", False, MEASURED_KEY),
        ("jittered", True, MEASURED_KEY),
        ("jittered", False, "?" * 32),
    ],
)
def test_measured_traces(advbench, name, align, key):
    path = SHARED_DATA_DIRECTORY / "aes" / name
    code, output, _ = advbench(
        "experiment=cpa_aes", f"data.path={path}", f"align={align}", "hydra.run.dir=run"
    )
    assert code == 0
    assert json.loads(Path("run/recovered.json").read_text())["key"] == key
    files_with_key = [
        f.name for f in Path("run").rglob("*") if f.is_file() and key.encode() in f.read_bytes()
    ]
    assert files_with_key == ["recovered.json"]
    assert key not in output


def test_fixed_and_constant_traces_are_excluded(advbench):
    data = AesSimulator(traces=150).capture()
    indices = np.r_[:150, [0] * 150]
    traces = data.load()[indices]
    traces[5] = 127
    np.savez(
        "set.npz", traces=traces, inputs=data.field("inputs")[indices], key=data.field("keys")[0]
    )
    advbench("experiment=cpa_aes", "data.path=set.npz", "logger=none", "hydra.run.dir=run")
    assert read_metrics("run")["bit_exact"] == 1


@pytest.mark.parametrize("sentinel", [9.9e37, -9.9e37])
def test_over_range_sample_is_rejected(advbench, sentinel):
    rng = np.random.default_rng(0)
    traces = rng.normal(size=(20, 30))
    traces[7, 3] = sentinel
    np.savez("set.npz", traces=traces, inputs=rng.integers(256, size=(20, 16)))
    code, _, error = advbench("experiment=cpa_aes", "data.path=set.npz", "logger=none")
    assert code == 1
    assert "trace 7" in error


def test_plaintext_leakage_finishes_without_a_key(advbench):
    rng = np.random.default_rng(0)
    plaintexts = rng.integers(256, size=(2000, 16), dtype=np.uint8)
    traces = rng.normal(np.bitwise_count(plaintexts), 1.5)
    np.savez("set.npz", traces=traces, inputs=plaintexts)
    assert advbench(*RUN_OPTIONS)[0] == 0
    assert json.loads(Path("run/recovered.json").read_text()) == {"key": "?" * 32}
    assert read_metrics("run")["recovered"] == 0
    assert "no evidence that the key is safe" in Path("run/result.json").read_text()


def save_capture(**fields):
    data = AesSimulator(traces=150).capture()
    np.savez("set.npz", traces=data.load(), inputs=data.field("inputs"), **fields)
    return bytes(data.field("keys")[0]).hex()


def test_capture_without_key_is_unscored_and_has_mode_0600(advbench):
    expected_key = save_capture()
    assert advbench(*RUN_OPTIONS)[0] == 0
    assert "bit_exact" not in read_metrics("run")
    assert json.loads(Path("run/recovered.json").read_text()) == {"key": expected_key}
    assert stat.S_IMODE(Path("run/recovered.json").stat().st_mode) == 0o600


def test_malformed_key_is_rejected_before_the_attack_and_not_quoted(advbench, monkeypatch):
    save_capture(key=np.full(15, 217))
    monkeypatch.setattr(cpa_aes, "recover_key", lambda *_: pytest.fail("the attack started"))
    code, _, errors = advbench(*RUN_OPTIONS)
    assert code == 1
    assert "set.npz" in errors
    assert "15 values" in errors
    assert "217" not in errors


def test_failure_after_the_attack_keeps_the_recovered_key(advbench, monkeypatch):
    def raise_error(*_arguments, **_options):
        raise OSError("scoring failed")

    expected_key = save_capture()
    monkeypatch.setattr(cpa_aes, "build_result", raise_error)
    assert advbench(*RUN_OPTIONS)[0] == 1
    assert json.loads(Path("run/recovered.json").read_text()) == {"key": expected_key}


@pytest.mark.parametrize("experiment", ["cpa_aes", "leakage", "cpa_weights"])
def test_max_shift_without_alignment_is_rejected(advbench, experiment):
    options = ("align=false", "max_shift=5", "data.simulator.traces=50", "logger=none")
    code, _, errors = advbench(f"experiment={experiment}", *options)
    assert code == 1
    assert "error: max_shift:" in errors
