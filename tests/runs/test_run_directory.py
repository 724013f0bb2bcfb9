import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from advbench.errors import InputError
from advbench.results import Metric, Result
from advbench.runs import Run

RESULT = Result(
    {"score": Metric(0.5, 4, (0.1, 0.9))}, "score", tables={"samples": {"file": ["=1"]}}
)


def finish_run(directory="run", **options):
    with Run(directory, **options) as run:
        run.artefact("data.bin").write_text("whole")
        run.finish(RESULT)
    return run.output_directory


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_a_finished_directory_is_complete():
    directory = finish_run(seed=7, device="cpu", precision="float32", config={"where": Path("x")})
    metrics, provenance = (
        json.loads((directory / f"{n}.json").read_text()) for n in ("metrics", "provenance")
    )
    assert metrics == {"score": {"value": 0.5, "n": 4, "ci95": [0.1, 0.9]}}
    assert [provenance[key] for key in ("format_version", "seed", "device", "precision")] == [
        4,
        7,
        "cpu",
        "float32",
    ]
    assert provenance["packages"]["torch"] in torch.__version__
    assert (directory / "config.yaml").read_text() == "where: x\n"
    assert (directory / "data.bin").read_text() == "whole"
    assert (directory / "samples.csv").read_text().split() == ["file", "'=1"]
    assert not (directory / "unfinished").exists()


def test_a_finished_run_is_never_overwritten():
    before = read_files(finish_run())
    with pytest.raises(InputError, match="already holds"):
        finish_run(seed=1)
    assert read_files(Path("run").absolute()) == before


@pytest.mark.parametrize(
    "name", ["config.yaml", "data.bin", "report.html", "unfinished/thesis.tex"]
)
def test_a_users_own_file_is_never_overwritten(name):
    path = Path("run", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        finish_run()
    assert path.read_text() == "mine"


def test_a_running_run_locks_its_directory():
    with Run("run"), pytest.raises(InputError, match="another run"):
        finish_run()


def test_an_interrupted_run_looks_unfinished_and_can_be_repeated():
    with pytest.raises(KeyboardInterrupt), Run("run") as run:
        run.artefact("half.bin").write_text("half")
        raise KeyboardInterrupt
    assert {path.name for path in read_files(run.output_directory)} == {
        "config.yaml",
        "provenance.json",
        "error.txt",
    }
    assert not (finish_run(config={"other": 1}) / "error.txt").exists()


def test_state_survives_a_kill_and_requires_the_same_config():
    script = """if True:
        import os, signal
        from advbench.runs import Run
        with Run("run", config={"rate": 1}) as run:
            (run.state / "step").write_text("41")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not list(Path("run").rglob("metrics.json"))
    with pytest.raises(InputError, match="other settings"):
        finish_run(config={"rate": 2})
    with Run("run", config={"rate": 1}) as run:
        assert (run.state / "step").read_text() == "41"
        run.finish(RESULT)
    assert not list(Path("run").rglob("step"))
