"""Stored work is used exactly as long as its inputs are unchanged."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from advbench.errors import InputError
from advbench.images.datasets import directory as files
from advbench.report.run_summary import find_runs
from advbench.runs import Run, resume_state
from tests import helpers
from tests.helpers import FAST_ATTACK_OVERRIDES

ROOT = Path(__file__).parents[2]
SWEEP = ("-m", "logger=none", "hydra.sweep.dir=sweep")
MODEL_SOURCE = """
import torch
from layers import CLASS_COUNT
SEED = int(open("seed.txt").read())
def build():
    torch.manual_seed(SEED)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, CLASS_COUNT))
"""


def get_statuses():
    return [run.status for run in find_runs(Path("sweep"))]


def test_a_sweep_runs_again_after_a_sibling_file_changed(advbench):
    rng = np.random.default_rng(0)
    np.save("traces.npy", rng.normal(size=(40, 30)))
    for expected in (["finished"], ["superseded", "finished"]):
        np.save("plaintext.npy", rng.integers(0, 256, (40, 16), np.uint8))
        for _ in range(2):
            assert advbench(*SWEEP, "experiment=cpa_aes", "data.path=traces.npy")[0] == 0
            assert get_statuses() == expected


@pytest.mark.parametrize("edited_file", ["network.py", "layers.py", "seed.txt"])
@pytest.mark.slow
def test_every_job_runs_again_after_user_code_changed(advbench, photos, monkeypatch, edited_file):
    def run_sweep():
        for name in ("network", "layers"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        assert (
            advbench(*FAST_ATTACK_OVERRIDES, *SWEEP, "model._target_=network.build", "seed=0,1")[0]
            == 0
        )
        for name in ("network", "layers"):
            sys.modules.pop(name, None)
        return get_statuses()

    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    Path("network.py").write_text(MODEL_SOURCE)
    Path("layers.py").write_text("CLASS_COUNT = 3")
    Path("seed.txt").write_text("1")
    assert run_sweep() == run_sweep() == ["finished"] * 2
    Path(edited_file).write_text(Path(edited_file).read_text() + "\n")
    assert run_sweep() == ["superseded"] * 2 + ["finished"] * 2


NATIVE_READERS = {
    "safetensors": "safetensors.torch.load_file('weights/1.safetensors')['bias']",
    "hdf5": "torch.tensor(h5py.File('weights/1.h5')['bias'][:])",
    "latest": "torch.load(max(glob.glob('weights/*.pt')))",
}


@pytest.mark.parametrize("reader", NATIVE_READERS)
@pytest.mark.slow
def test_a_job_runs_again_after_weights_that_user_code_reads_changed(advbench, photos, reader):
    def save_weights(class_index):
        bias = 100 * torch.eye(3)[class_index - 1]
        safetensors.torch.save_file({"bias": bias}, "weights/1.safetensors")
        with h5py.File("weights/1.h5", "w") as file:
            file["bias"] = bias
        torch.save(bias, f"weights/{class_index}.pt")

    Path(f"{reader}_model.py").write_text(
        "import glob, h5py, safetensors.torch, torch\n"
        "def build():\n"
        "    layer = torch.nn.Linear(768, 3)\n"
        f"    layer.bias.data = {NATIVE_READERS[reader]}\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), layer)\n"
    )
    Path("weights").mkdir()
    Path("photos/labels.csv").write_text("file,label\na.png,0\n")
    for job_count in (1, 2):
        save_weights(job_count)
        for _ in range(2):
            assert (
                advbench(*FAST_ATTACK_OVERRIDES, *SWEEP, f"model._target_={reader}_model.build")[0]
                == 0
            )
            assert len(get_statuses()) == job_count
    assert [helpers.read_metrics(f"sweep/{job}")["clean_accuracy"] for job in (0, 1)] == [1, 0]


def test_a_relative_path_is_another_input_in_another_working_directory(
    advbench, photos, monkeypatch
):
    sweep_directory = Path("sweep").absolute()
    helpers.save_images(Path("other/photos"), ["x.png", "y.png", "z.png"])
    for directory in (".", "other"):
        monkeypatch.chdir(directory)
        assert advbench("-m", *FAST_ATTACK_OVERRIDES, f"hydra.sweep.dir={sweep_directory}")[0] == 0
    assert len(helpers.read_table(sweep_directory / "1/samples.csv")) == 3


@pytest.fixture
def attack_until(advbench, photos, monkeypatch):
    """Attack one image per batch, raising `error` at `d.png`. Returns the count of new batches."""
    read_image = files.read_image
    write = resume_state.ResumeState.write
    monkeypatch.setattr(resume_state, "MIN_CACHED_SECONDS", 0)

    def run(error, *settings):
        written_paths = []

        def read_or_raise(path, *arguments, **options):
            if error and path.name == "d.png":
                raise error
            return read_image(path, *arguments, **options)

        def count_write(self, path):
            written_paths.append(path)
            return write(self, path)

        monkeypatch.setattr(files, "read_image", read_or_raise)
        monkeypatch.setattr(resume_state.ResumeState, "write", count_write)
        code, _, errors = advbench(*FAST_ATTACK_OVERRIDES, "data.batch_size=1", *settings)
        return code, errors, len(written_paths)

    return run


@pytest.mark.parametrize(
    ("settings", "directory"), [(["hydra.run.dir=run"], "run"), (SWEEP, "sweep/0")]
)
def test_replacing_a_bad_image_keeps_the_finished_batches(attack_until, settings, directory):
    assert attack_until(InputError("d.png is truncated"), *settings)[::2] == (1, 3)
    helpers.save_images(Path("photos"), ["d.png"])
    assert attack_until(None, *settings)[::2] == (0, 1)
    assert attack_until(None, "hydra.run.dir=reference")[::2] == (0, 4)
    for name in ("samples.csv", "adversarial.h5"):
        assert Path(directory, name).read_bytes() == Path("reference", name).read_bytes()


def test_finished_batches_are_not_used_for_other_settings(attack_until):
    attack_until(InputError("d.png is truncated"), "hydra.run.dir=run")
    assert attack_until(None, "hydra.run.dir=run", "attack.eps=1/255")[::2] == (0, 4)


def test_only_a_relevant_file_blocks_a_resume_and_it_is_named(attack_until):
    assert attack_until(KeyboardInterrupt(), "hydra.run.dir=run")[::2] == (130, 3)
    helpers.save_images(Path("photos"), ["e.png"])
    code, errors, _ = attack_until(None, "hydra.run.dir=run")
    assert code == 1
    assert "photos/e.png was added" in errors
    Path("photos/e.png").unlink()
    for name in ("Thumbs.db", "notes.txt"):
        Path("photos", name).write_text("unrelated")
    assert attack_until(None, "hydra.run.dir=run")[::2] == (0, 1)


def test_a_resume_that_cannot_write_loses_nothing():
    config = {"rate": 1}
    with pytest.raises(KeyboardInterrupt), Run("run", config=config) as run:
        (run.state / "step").write_text("41")
        raise KeyboardInterrupt
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"), Run("run", config=config):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("run/config.yaml").read_text() == "rate: 1\n"
    with Run("run", config=config) as run:
        assert (run.state / "step").read_text() == "41"


def test_a_secret_outlives_a_kill_before_any_work_is_stored():
    script = """if True:
        import os, signal
        from advbench.runs import Run
        with Run("run") as run:
            print(run.progress.secret_source().getrandbits(64), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert killed.returncode == -signal.SIGKILL
    with Run("run") as run:
        assert run.progress.secret_source().getrandbits(64) == int(killed.stdout)
    with Run("successor", previous_directories=[Path("run")]) as run:
        assert run.progress.secret_source().getrandbits(64) == int(killed.stdout)
