import json
import re
import stat
from pathlib import Path

import numpy as np
import pytest
import torch

from advbench.sidechannel import MlpSimulator
from advbench.sidechannel.evaluation.metrics import flatten_arrays
from advbench.sidechannel.tasks import cpa_weights
from tests.helpers import SHARED_DATA_DIRECTORY, read_metrics, read_table
from tests.sidechannel.unsupported_devices import capture_integer_network

RUN_OPTIONS = ("data.path=set.npz", "logger=none", "hydra.run.dir=run")


@pytest.mark.slow
def test_recovered_values_appear_only_in_the_secret_files(advbench):
    data = MlpSimulator(layers=[3, 4, 2], traces=2000).capture()
    np.savez("set.npz", traces=data.load(), inputs=data.field("inputs"))
    options = ("data.path=set.npz", "layers=[3,4,2]", "hydra.run.dir=run")
    code, output, _ = advbench("experiment=cpa_weights", *options)
    assert code == 0
    recovered = json.loads(Path("run/recovered.json").read_text())
    values = flatten_arrays(
        [np.array(part, float) for part in recovered["weights"] + recovered["biases"]]
    )
    expected = flatten_arrays([*data.secret.weights, *data.secret.biases])
    known = ~np.isnan(values)
    assert known.mean() == read_metrics("run")["recovered"] > 0.85
    assert np.array_equal(values[known], expected[known])

    model = data.secret.to_torch()
    inputs = torch.randn(50, 3)
    expected_outputs = model(inputs)
    model.load_state_dict(torch.load("run/network.pt", weights_only=True))
    assert torch.allclose(model(inputs), expected_outputs, atol=1e-4)

    rows = read_table("run/samples.csv")
    assert min(int(row["traces_needed"] or 2000) for row in rows) <= 250
    public_contents = [
        f.read_bytes() for f in Path("run").rglob("*") if f.is_file() and f.stem != "recovered"
    ]
    digits = f"{abs(expected[0]):.9f}"[:8].encode()
    assert digits in Path("run/recovered.json").read_bytes()
    assert not any(digits in content for content in [*public_contents, output.encode()])


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("layers=[3]", "layers"),
        ("layers=[3,900,900]", "layers"),
        ("secret=mine.json", "secret"),
        ("data.simulator.noise=-1", "data.simulator.noise"),
        ("data.window=[9,2]", "data.window"),
    ],
)
def test_invalid_config_is_rejected(advbench, override, key):
    code, _, errors = advbench("experiment=cpa_weights", "logger=none", override)
    assert code == 1
    # The simulator validates `layers` first, so its key can have the prefix of `data`.
    assert re.search(rf"error: (data\.)?{key}:", errors)


@pytest.mark.slow
@pytest.mark.skipif(not SHARED_DATA_DIRECTORY.is_dir(), reason="needs the emulated traces")
@pytest.mark.parametrize(
    ("name", "layers", "min_bit_exact"),
    [("fpu", "[3,6,5,2]", 1), ("fma", "[3,6,5,2]", 68 / 71), ("softfloat", "[3,6]", 22 / 24)],
)
def test_emulated_devices(advbench, name, layers, min_bit_exact):
    stem = SHARED_DATA_DIRECTORY / "traces" / f"mlp_{name}"
    files = (f"data.path={stem}.h5", f"secret={stem}.secret.json", "hydra.run.dir=run")
    advbench("experiment=cpa_weights", f"layers={layers}", "curve=false", "logger=none", *files)
    metrics = read_metrics("run")
    assert metrics["bit_exact"] >= min_bit_exact
    assert metrics["wrong"] == 0
    assert metrics["agreement"] == 1


@pytest.mark.parametrize("experiment", ["cpa_weights", "paper/side_channel"])
def test_model_misfit_finishes_without_metrics_or_values(advbench, experiment):
    traces, inputs = capture_integer_network(1000, seed=0)
    np.savez("set.npz", traces=traces, inputs=inputs)
    secret = {"weights": [np.ones((3, 3)).tolist()], "biases": [[1, 1, 1]]}
    Path("secret.json").write_text(json.dumps(secret))
    options = ["layers=[3,3]", "align=false"] if experiment == "cpa_weights" else []
    code, _, _ = advbench(f"experiment={experiment}", "secret=secret.json", *options, *RUN_OPTIONS)
    assert code == 0
    assert set(read_metrics("run").values()) == {None}
    assert "The leakage model does not fit" in Path("run/report.html").read_text()
    assert stat.S_IMODE(Path("run/recovered.json").stat().st_mode) == 0o600
    if experiment == "cpa_weights":
        rows = read_table("run/samples.csv")
        assert {row["status"] for row in rows} == {"unknown"}
        assert not any(tensor.any() for tensor in torch.load("run/network.pt").values())


@pytest.mark.parametrize(("seed", "fused"), [(7004, False), (7002, True)])
def test_complete_network_is_recovered_bit_exactly(advbench, seed, fused):
    """With other secrets one value, typically a small bias, may stay partial."""
    data = MlpSimulator(layers=[3, 4, 2], traces=3000, seed=seed, fused=fused).capture()
    np.savez("set.npz", traces=data.load(), inputs=data.field("inputs"))
    options = ("layers=[3,4,2]", "curve=false", "align=false")
    assert advbench("experiment=cpa_weights", *options, *RUN_OPTIONS)[0] == 0
    recovered = json.loads(Path("run/recovered.json").read_text())
    arrays = [np.array(part, np.float32) for part in recovered["weights"] + recovered["biases"]]
    expected = flatten_arrays([*data.secret.weights, *data.secret.biases])
    assert flatten_arrays(arrays).tobytes() == expected.tobytes()
    state = torch.load("run/network.pt")
    for name, tensor in data.secret.to_torch().state_dict().items():
        assert state[name].numpy().tobytes() == tensor.numpy().tobytes()
    for name in ("recovered.json", "network.pt"):
        assert stat.S_IMODE(Path("run", name).stat().st_mode) == 0o600


def test_fixed_input_traces_are_excluded(advbench):
    options = ("layers=[3,2]", "data.simulator.traces=2000", "+data.simulator.fixed=0.5")
    assert advbench("experiment=cpa_weights", "curve=false", *options, *RUN_OPTIONS[1:])[0] == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["bit_exact"]["value"] == 1
    assert metrics["agreement"]["n"] == pytest.approx(1000, abs=60)


def test_failure_after_the_attack_keeps_the_recovered_files(advbench, monkeypatch):
    def raise_error(*_arguments):
        raise OSError("the curve failed")

    monkeypatch.setattr(cpa_weights, "recover_from_subsets", raise_error)
    options = ("layers=[3,2]", "data.simulator.traces=500")
    assert advbench("experiment=cpa_weights", *options, *RUN_OPTIONS[1:])[0] == 1
    assert json.loads(Path("run/recovered.json").read_text())["weights"][0][0][0] is not None
    assert Path("run/network.pt").is_file()


def test_malformed_secret_is_rejected_before_the_attack_and_not_quoted(advbench, monkeypatch):
    np.savez("set.npz", traces=np.eye(3), inputs=np.eye(3))
    Path("secret.json").write_text('{"weights": [[["4,8471", 1, 1]]], "biases": [[0]]}')
    monkeypatch.setattr(
        cpa_weights, "recover_network", lambda *_, **__: pytest.fail("attack started")
    )
    options = ("layers=[3,1]", "secret=secret.json")
    code, _, errors = advbench("experiment=cpa_weights", *options, *RUN_OPTIONS)
    assert code == 1
    assert "secret.json" in errors
    assert "8471" not in errors + Path("run/error.txt").read_text()
