"""A rejected command prints one line that names the cause, and changes nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import FAST_ATTACK_OVERRIDES

ROOT = Path(__file__).parents[2]


def get_error_line(outcome):
    code, _, errors = outcome
    (line,) = errors.splitlines()
    assert code == 1
    return line


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"_target_: advbench.adversarial.FGSM\n\teps: 1\n", "line 2: invalid YAML: a tab"),
        (b"eps: 1\nsteps: 2\neps: 2\n", "line 3: invalid YAML: found duplicate key eps"),
        (b"eps: [1\n", "line 2: invalid YAML"),
        ("eps: 1 # \xe9".encode("latin-1"), "not UTF-8"),
    ],
)
def test_invalid_yaml_is_located(advbench, content, expected):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/own.yaml").write_bytes(content)
    line = get_error_line(advbench("--config-dir=mine", *FAST_ATTACK_OVERRIDES, "attack=own"))
    assert "mine/attack/own.yaml" in line
    assert expected in line


def build_number():
    return 3


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("data=null", "data"),
        ("attack=3", "attack"),
        ("logger=null", "logger"),
        ("~attack", "attack"),
        ("~device", "device"),
        (f"model._target_={__name__}.build_number", "model"),
        ("model._target_=torch.relu", "model._target_"),
        ("model._target_=math.pi", "model._target_"),
        ("-m hydra.run.dir=output", "hydra.run.dir"),
        ("hydra.sweep.dir=output", "hydra.sweep.dir"),
        ("hydra/launcher=joblib", "hydra/launcher"),
    ],
)
def test_the_key_at_fault_is_named(advbench, photos, overrides, key):
    line = get_error_line(advbench(*FAST_ATTACK_OVERRIDES, *overrides.split()))
    assert line.startswith(f"error: {key}:")
    assert not Path("output").exists()


def test_a_rejected_run_keeps_an_existing_empty_directory(advbench):
    Path("run").mkdir()
    get_error_line(advbench(*FAST_ATTACK_OVERRIDES, "attack.eps=8", "hydra.run.dir=run"))
    assert Path("run").is_dir()


def test_a_sweep_removes_only_its_own_empty_directories(advbench, photos):
    for name in ("notes", "7"):
        Path("sweep", name).mkdir(parents=True)
    assert advbench("-m", *FAST_ATTACK_OVERRIDES, "seed=0,0", "hydra.sweep.dir=sweep")[0] == 0
    directories = {path.name for path in Path("sweep").glob("[!.]*/")}
    assert directories == {"notes", "7", "0"}


@pytest.mark.parametrize(
    "rejected", ["attack.epsilon=1,2", "attack=fgsm,nothing", "attack.eps=8,9"]
)
def test_a_rejected_sweep_keeps_the_earlier_sweep_config(advbench, photos, rejected):
    assert advbench("-m", *FAST_ATTACK_OVERRIDES, "seed=3", "hydra.sweep.dir=sweep")[0] == 0
    before = Path("sweep/multirun.yaml").read_text()
    assert "seed=3" in before
    assert advbench("-m", *FAST_ATTACK_OVERRIDES, rejected, "hydra.sweep.dir=sweep")[0] == 1
    assert Path("sweep/multirun.yaml").read_text() == before


@pytest.mark.parametrize("module", ["hydra.core", "torch.nn"])
def test_ctrl_c_during_an_import_gives_no_traceback(photos, module):
    """The import that is interrupted wraps any exception, as some libraries do."""
    script = f"""if True:
        import signal, sys
        class InterruptingFinder:
            def find_spec(self, name, *_):
                if name == "{module}":
                    try:
                        signal.raise_signal(signal.SIGINT)
                    except BaseException as error:
                        raise ImportError("initialization failed") from error
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, InterruptingFinder())
        from advbench.cli import main
        main()
    """
    command = [
        sys.executable,
        "-c",
        script,
        *FAST_ATTACK_OVERRIDES,
        "attack.early_exit=false",
        "attack.steps=99999",
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 130
    assert process.stderr.splitlines()[-1] == "interrupted"
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    "overrides", [["data.simulator.noise=3", "data.path=traces.npy"], ["data.transpose=true"]]
)
def test_a_trace_key_that_does_not_apply_is_rejected(advbench, overrides):
    line = get_error_line(advbench("experiment=cpa_aes", *overrides))
    assert line.startswith(f"error: {overrides[0].partition('=')[0]}: it has no effect")


def test_a_malformed_interpolation_names_its_key(advbench):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/own.yaml").write_text("budget: ${oc.env:HOME\n")
    assert "budget" in get_error_line(
        advbench("--config-dir=mine", *FAST_ATTACK_OVERRIDES, "attack=own")
    )
