import math
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import yaml

from advbench.launch import command as command_module
from advbench.report.run_summary import find_runs
from advbench.runtime.sweep_cache import get_or_compute, open_sweep_cache
from tests import helpers
from tests.helpers import FAST_ATTACK_OVERRIDES, read_metrics

SWEEP_OVERRIDES = ("-m", *FAST_ATTACK_OVERRIDES, "hydra.sweep.dir=sweep")
ROOT = str(Path(__file__).parents[2])


def build_failing_model(fail_if: str = "broken"):
    if Path(fail_if).exists():
        raise KeyError("a bug in the user's code")
    return helpers.build_cnn()


def get_result_times():
    return {p.parent.name: p.stat().st_mtime_ns for p in Path("sweep").glob("*/metrics.json")}


def test_every_failure_is_listed_and_only_failures_run_again(advbench, photos):
    Path("a").touch()
    model = ("model._target_=tests.launch.test_sweeps.build_failing_model", "+model.fail_if=a,b")
    code, output, _ = advbench(*SWEEP_OVERRIDES, *model, "attack.eps=2/255,8")
    assert code == 1
    assert "Job 0 failed: KeyError" in output
    assert output.count("did you mean 8/255") == 2
    assert Path("sweep/index.html").exists()
    (done,) = get_result_times().items()

    Path("a").unlink()
    assert advbench(*SWEEP_OVERRIDES, *model, "attack.eps=2/255")[0] == 0
    assert get_result_times().keys() == {"0", "2"}
    assert done in get_result_times().items()
    assert not Path("sweep/0/error.txt").exists()


def test_a_job_is_identified_by_its_config_and_inputs(advbench, photos):
    advbench(*SWEEP_OVERRIDES, "attack.eps=2/255,4/255")
    before = get_result_times()
    assert advbench(*SWEEP_OVERRIDES, "attack.eps=1/255,4/255,2/255,2/255")[0] == 0
    assert before.items() < get_result_times().items()
    assert [read_metrics(f"sweep/{n}")["effective_eps"] * 255 for n in range(3)] == [2, 4, 1]
    assert len(get_result_times()) == 3
    helpers.save_images(photos, ["e.png"])
    advbench(*SWEEP_OVERRIDES, "attack.eps=2/255")
    assert len(helpers.read_table("sweep/3/samples.csv")) == 5
    assert len(helpers.read_table("sweep/0/samples.csv")) == 4
    assert [run.status for run in find_runs(Path("sweep"))] == ["superseded"] + ["finished"] * 3


def test_a_sweep_job_equals_the_single_run(advbench, photos):
    advbench(*SWEEP_OVERRIDES, "seed=0,1")
    advbench(*FAST_ATTACK_OVERRIDES, "seed=1", "hydra.run.dir=alone")
    assert Path("sweep/1/adversarial.h5").read_bytes() == Path("alone/adversarial.h5").read_bytes()


def test_a_sweeper_gets_the_headline_also_of_a_job_that_was_done(advbench, photos, monkeypatch):
    returned, run_job = [], command_module.run_job
    monkeypatch.setattr(command_module, "run_job", lambda config: returned.append(run_job(config)))
    advbench(*SWEEP_OVERRIDES, "attack.eps=0,8,0")
    assert returned == pytest.approx([1, math.nan, 1], nan_ok=True)


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
def test_launchers_run_users_classes_in_other_processes(photos, launcher):
    Path("mine").mkdir()
    Path("mine/parts.py").write_text(
        "import os, torch\ndef net():\n    open(f'{os.getpid()}.pid', 'w')\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3))"
    )
    settings = (f"hydra/launcher={launcher}", "model._target_=parts.net", "attack.eps=8,2/255")
    command = [sys.executable, f"{ROOT}/run.py", "--config-dir=mine", *SWEEP_OVERRIDES, *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 1
    assert "Job 0 failed: attack.eps" in output
    assert read_metrics("sweep/1")["effective_eps"] == 2 / 255
    assert yaml.safe_load(Path("sweep/1/config.yaml").read_text())["experiment"] == "attack"
    (worker,) = Path().glob("*.pid")
    assert int(worker.stem) != process.pid or joblib.cpu_count() == 1


def test_a_sweep_over_experiments_accepts_their_common_keys(advbench, photos):
    overrides = (
        *SWEEP_OVERRIDES,
        "experiment=attack,robustness",
        "attack.eps=1/255",
        "attack.steps=2",
    )
    assert advbench(*(text for text in overrides if text != "experiment=attack"))[0] == 0
    assert [run.experiment for run in find_runs(Path("sweep"))] == ["attack", "robustness"]
    assert "robustness has no such key" in advbench(*overrides, "attack.random_start=false")[2]
    assert "leave out -m" in advbench(*overrides, "--cfg", "job")[2]


def build_counting_model(flip: bool = False):
    def record_batch_size(logits):
        with Path("passes").open("a") as file:
            file.write(f"{len(logits)}\n" * (not logits.requires_grad))
        return -logits if flip else logits

    return helpers.ModelWrapper(helpers.build_cnn(), after=record_batch_size)


def test_clean_predictions_are_shared_between_attacks_and_not_between_models(advbench, photos):
    model = (
        "model._target_=tests.launch.test_sweeps.build_counting_model",
        "+model.flip=false,true",
    )
    assert advbench(*SWEEP_OVERRIDES, *model, "attack.eps=0,0.0")[0] == 0
    tables = [helpers.read_table(f"sweep/{job}/samples.csv") for job in range(4)]
    assert tables[0] == tables[1] != tables[2] == tables[3]
    # Each job scores its result once, and each model its clean images.
    assert Path("passes").read_text().split().count("4") == 4 + 2


def test_a_job_cannot_mutate_a_cached_value():
    with open_sweep_cache("sweep"):
        get_or_compute("key", list).append(1)
    with open_sweep_cache("sweep"):
        assert get_or_compute("key", pytest.fail) == []
    with open_sweep_cache("another"):
        assert get_or_compute("key", lambda: 2) == 2
