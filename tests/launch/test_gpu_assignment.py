"""A sweep's jobs spread over mocked GPUs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
import yaml
from omegaconf import OmegaConf

from advbench.errors import ConfigError
from advbench.launch.gpu_visibility import LOCAL_LAUNCHER, restore_visible_gpus, save_visible_gpus
from advbench.results import Metric, Result
from advbench.runtime import gpu_assignment, ranks
from advbench.runtime.gpu_assignment import assign_gpu
from advbench.training.strategy import get_device_options

ROOT = Path(__file__).parents[2]
LEASES = Path("leases")
GPU_COUNT = 3
TIMEOUT_SECONDS = 200
EXPERIMENT = """# @package _global_
# Record the job's device.
_target_: mocked_gpus.record_device
name: a
"""
# The workers import this, so that they see as many mocked GPUs as CUDA_VISIBLE_DEVICES lists.
MOCKED_GPUS = """
from tests.launch.test_gpu_assignment import mock_gpus, record_device
mock_gpus(setattr)
"""


def mock_gpus(set_attribute):
    """Returns the list of the indices that are made the current device."""

    def count_gpus():
        visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
        return GPU_COUNT if visible_ids is None else len(visible_ids.replace(",", " ").split())

    current_indices = []
    set_attribute(torch.cuda, "device_count", count_gpus)
    set_attribute(torch.cuda, "is_available", lambda: count_gpus() > 0)
    set_attribute(torch.cuda, "get_device_capability", lambda _: (7, 0))
    set_attribute(torch.cuda, "get_device_name", lambda _: "mock")
    set_attribute(torch.cuda, "set_device", current_indices.append)
    return current_indices


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def record_device(run, name: str):
    """The job `long` lasts until `last` has started, and `short` until `long` has."""
    record = {
        "device": str(run.device),
        "lightning": get_device_options(run.device)["devices"],
        "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "is_resumed": run.is_resumed,
    }
    Path(f"{name}.json").write_text(json.dumps(record))
    (run.state / "progress").touch()
    if Path("fail").exists():
        raise OSError("interrupted")
    if awaited_name := {"long": "last", "short": "long", "last": "long"}.get(name):
        wait_until(Path(f"{awaited_name}.json").exists)
    return Result({"count": Metric(1, 1)}, "count")


def read_record(name):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.fixture
def current_indices(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_assignment, "_used_indices", set())
    return mock_gpus(monkeypatch.setattr)


@pytest.fixture
def start_job(current_indices):
    """Starts a job that runs until the end of the test, and returns its device."""
    with ExitStack() as stack:
        yield lambda device="auto", count=1: stack.enter_context(assign_gpu(LEASES, device, count))


@pytest.fixture
def sweep_arguments():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/device.yaml").write_text(EXPERIMENT)
    Path("mine/mocked_gpus.py").write_text(MOCKED_GPUS)
    return ("--config-dir=mine", "-m", "experiment=device", "logger=none", "hydra.sweep.dir=sweep")


def test_each_job_takes_the_least_used_gpu(start_job, current_indices):
    assert start_job() == "cuda:0"
    with assign_gpu(LEASES, "auto", 1) as device:
        assert (device, start_job()) == ("cuda:1", "cuda:2")
    assert [start_job("cuda"), start_job(), start_job()] == ["cuda:1", "cuda:0", "cuda:1"]
    assert current_indices == [0, 1, 2, 1, 0, 1]


def test_a_process_returns_to_its_gpu_among_equally_used_ones(start_job):
    with assign_gpu(LEASES, "cuda:2", 1):
        pass
    assert start_job() == "cuda:2"


def test_named_gpus_and_ranks_are_kept_and_counted(start_job):
    assert [start_job("cuda:0"), start_job("cuda:0"), start_job("cpu")] == [*["cuda:0"] * 2, "cpu"]
    assert start_job("auto", 2) == "cuda:0"
    assert [start_job(), start_job(), start_job()] == ["cuda:2", "cuda:2", "cuda:1"]


@pytest.mark.parametrize(("device", "count"), [("cuda:3", 1), ("auto", 4), ("cuda:1", 2)])
def test_unavailable_gpus_are_rejected(start_job, device, count):
    with pytest.raises(ConfigError, match="device"):
        start_job(device, count)


def test_jobs_with_other_visible_gpus_count_by_physical_gpu(start_job, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert start_job() == "cuda:0"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5")
    assert start_job() == "cuda:0"


def test_jobs_on_other_machines_do_not_count(start_job, monkeypatch):
    assert start_job() == "cuda:0"
    monkeypatch.setattr("platform.node", lambda: "another node")
    assert start_job() == "cuda:0"


def test_a_single_gpu_and_torchrun_need_no_assignment(start_job, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    assert start_job() == "auto"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(ranks, "get_world_size", lambda: 2)
    assert start_job() == "auto"
    assert not LEASES.exists()


@pytest.mark.parametrize(
    ("visible_ids", "gpus_per_node", "expected_ids"),
    [
        (None, None, None),
        (None, 2, "0,1"),
        ("4,6,7", None, "4,6,7"),
        ("4,6,7", 2, "4,6"),
        ("", 2, ""),
    ],
)
def test_submitit_local_keeps_the_users_gpus(monkeypatch, visible_ids, gpus_per_node, expected_ids):
    monkeypatch.setattr(os, "environ", {})
    if visible_ids is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_ids
    launcher = OmegaConf.create({"_target_": LOCAL_LAUNCHER, "gpus_per_node": gpus_per_node})
    with save_visible_gpus(launcher):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(gpus_per_node or 0)))
        restore_visible_gpus()
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == expected_ids


def test_a_job_resumes_on_another_gpu(advbench, sweep_arguments, current_indices):
    arguments = (*sweep_arguments, "_target_=tests.launch.test_gpu_assignment.record_device")
    Path("fail").touch()
    assert advbench(*arguments)[0] == 1
    assert read_record("a")["device"] == "cuda:0"
    Path("fail").unlink()
    with assign_gpu(Path("sweep/.jobs/gpus"), "cuda:0", 1):
        assert advbench(*arguments)[0] == 0
    assert read_record("a") == {
        "device": "cuda:1",
        "lightning": [1],
        "visible": None,
        "is_resumed": True,
    }
    (config_path,) = Path("sweep").glob("*/config.yaml")
    assert yaml.safe_load(config_path.read_text())["device"] == "auto"
    assert json.loads(config_path.with_name("provenance.json").read_text())["device"] == "cuda:1"


@pytest.mark.slow
def test_a_killed_job_frees_its_gpu(start_job):
    program = (
        "import sys; from tests.launch.test_gpu_assignment import *; mock_gpus(setattr)\n"
        "with assign_gpu(LEASES, 'auto', 1) as device: print(device, flush=True); sys.stdin.read()"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as job:
        assert job.stdout.readline() == "cuda:0\n"
        assert [start_job(), start_job()] == ["cuda:1", "cuda:2"]
        job.send_signal(signal.SIGKILL)
        job.wait()
    assert start_job() == "cuda:0"


def run_sweep(*arguments):
    command = [sys.executable, ROOT / "run.py", *arguments]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "4,6", "PYTHONPATH": str(ROOT)}
    subprocess.run(command, env=environment, check=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.slow
def test_joblib_gives_a_new_job_the_gpu_that_became_free(sweep_arguments):
    """By its index, the third job would share the GPU of the first."""
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.launcher.batch_size=1")
    run_sweep(*sweep_arguments, *launcher, "name=long,short,last")
    long, short, last = (read_record(name)["device"] for name in ("long", "short", "last"))
    assert {long, short} == {"cuda:0", "cuda:1"}
    assert last == short


@pytest.mark.slow
def test_submitit_local_spreads_over_the_visible_gpus(sweep_arguments):
    run_sweep(*sweep_arguments, "hydra/launcher=submitit_local", "name=long,last")
    records = [read_record("long"), read_record("last")]
    assert {record["device"] for record in records} == {"cuda:0", "cuda:1"}
    assert {record["visible"] for record in records} == {"4,6"}
