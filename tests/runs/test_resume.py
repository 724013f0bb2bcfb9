"""Real processes are killed, and real ranks are started."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lightning
import pytest
import torch

from advbench.runs import Run, resume_state
from advbench.runtime import ranks
from advbench.training import callbacks
from advbench.training.dataloaders import EpochSeededLoader
from advbench.training.trainer import Training
from tests import helpers

ROOT = str(Path(__file__).parents[2])
TRAIN_OVERRIDES = (
    "experiment=classifier_train",
    "model.width=4",
    "data.limit=400",
    "trainer.max_epochs=40",
)
ATTACK_OVERRIDES = (
    *(
        "experiment=attack",
        "model._target_=tests.runs.test_resume.build_slow_model",
        "attack.steps=4",
    ),
    *("data.path=photos", "data.batch_size=1", "attack.early_exit=false", "precision=float32"),
)


def build_slow_model():
    def wait(images):
        if torch.is_grad_enabled():
            with Path("passes").open("a") as file:
                file.write(".")
            time.sleep(0.15)
        return images

    return helpers.ModelWrapper(helpers.build_cnn(), before=wait)


def build_command(*overrides):
    return [sys.executable, f"{ROOT}/run.py", *overrides, "logger=none"]


def stop_after_first_save(overrides, signal_number):
    environment = os.environ | {"PYTHONPATH": ROOT, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    # A shell's background job ignores Ctrl-C, and so would its children.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    arguments = build_command(*overrides, "hydra.run.dir=run")
    with subprocess.Popen(arguments, env=environment, preexec_fn=restore_sigint) as process:
        while not any(Path("run/unfinished/progress").glob("[!.]*.pt")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal_number)
    assert process.returncode != 0
    assert not Path("run/metrics.json").exists()


def load_weights(path):
    return torch.load(path)["state_dict"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_training_resumes_to_the_same_weights(advbench, monkeypatch, signal_number):
    stop_after_first_save(TRAIN_OVERRIDES, signal_number)
    saved = torch.load("run/unfinished/progress/training-1.pt")["epoch"]
    started_epochs, iterate_epoch = [], EpochSeededLoader.__iter__
    monkeypatch.setattr(
        EpochSeededLoader, "__iter__", lambda s: started_epochs.append(1) or iterate_epoch(s)
    )
    assert advbench(*TRAIN_OVERRIDES, "logger=none", "hydra.run.dir=run")[0] == 0
    assert len(started_epochs) <= 40 - saved
    assert advbench(*TRAIN_OVERRIDES, "logger=none", "hydra.run.dir=reference")[0] == 0
    torch.testing.assert_close(
        load_weights("run/model.ckpt"), load_weights("reference/model.ckpt"), atol=0, rtol=0
    )
    assert Path("run/curves.jsonl").read_text() == Path("reference/curves.jsonl").read_text()


@pytest.mark.slow
def test_an_attack_resumes_after_a_kill(advbench, photos):
    stop_after_first_save(ATTACK_OVERRIDES, signal.SIGKILL)
    passes = []
    for directory in ("run", "reference"):
        Path("passes").unlink()
        assert advbench(*ATTACK_OVERRIDES, "logger=none", f"hydra.run.dir={directory}")[0] == 0
        passes.append(len(Path("passes").read_text()))
    assert passes[0] < passes[1]
    for name in ("adversarial.h5", "metrics.json", "samples.csv", "curves.jsonl"):
        assert Path("run", name).read_bytes() == Path("reference", name).read_bytes()


def interrupt_after(monkeypatch, save_count):
    """Every epoch is saved, and that many saves are followed by Ctrl-C."""
    done = []

    write = resume_state.ResumeState.write

    @contextmanager
    def write_and_interrupt(self, path):
        with write(self, path) as temporary_path:
            yield temporary_path
        done.append(path)
        if len(done) == save_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(resume_state.ResumeState, "write", write_and_interrupt)
    monkeypatch.setattr(callbacks, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(callbacks, "SAVE_INTERVAL_FACTOR", -1)


SHORT_TRAINING_OVERRIDES = ("trainer.max_epochs=3", "trainer.steps_per_epoch=4", "logger=none")
TREE_OVERRIDES = (
    *("experiment=antispoof_train", "model.size=32", "model.width=4", "data.limit=30"),
    *(
        "protocol.simulate=[print]",
        "recipe.patch_share=0.5",
        "trainer.batch_size=8",
        *SHORT_TRAINING_OVERRIDES,
    ),
)


@pytest.mark.parametrize("save_count", [1, 2, 3])
@pytest.mark.slow
def test_the_tree_resumes_in_each_phase(advbench, monkeypatch, save_count):
    assert advbench(*TREE_OVERRIDES, "hydra.run.dir=reference")[0] == 0
    interrupt_after(monkeypatch, save_count)
    assert advbench(*TREE_OVERRIDES, "hydra.run.dir=run")[0] == 130
    assert advbench(*TREE_OVERRIDES, "hydra.run.dir=run")[0] == 0
    torch.testing.assert_close(
        load_weights("run/model.ckpt"), load_weights("reference/model.ckpt"), atol=0, rtol=0
    )


def test_secrets_repeat_on_resuming_and_in_no_other_run():
    def draw_secrets(directory):
        with Run(directory) as run:
            return [run.progress.secret_source().getrandbits(64) for _ in range(2)]

    first = draw_secrets("run")
    assert first == draw_secrets("run")
    assert len({*first, *draw_secrets("other")}) == 4


class LinearRegression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch, _index):
        return (self.slope * batch[0] - batch[0].sin()).square().mean()


@pytest.mark.slow
def test_two_ranks_train_as_one_does_with_two_batches_a_step():
    slopes = []
    for devices, accumulate in ((2, 1), (1, 2)):
        trainer, line = (
            Training(max_epochs=2, batch_size=2, accumulate=accumulate),
            LinearRegression(),
        )
        with Run(f"run{devices}", devices=devices, precision="float32") as run:
            torch.manual_seed(0)
            trainer.fit(run, line, trainer.build_train_loader(torch.arange(8.0) / 4))
        slopes.append(line.slope.item())
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-5)
    assert slopes[0] > 0.1


class GradientRecorder(lightning.Callback):
    """Saves, per step, this rank's own gradients and those that the optimizer applies."""

    def on_train_start(self, trainer, module):
        self.steps = []
        self.local_gradients = {}
        self.names = {parameter: name for name, parameter in module.named_parameters()}
        for parameter, name in self.names.items():
            if parameter.requires_grad:
                parameter.register_hook(partial(self.record_local_gradient, name))
        for optimizer in trainer.optimizers:
            optimizer.register_step_post_hook(self.record_step)

    def record_local_gradient(self, name, gradient):
        self.local_gradients[name] = gradient.clone()

    def record_step(self, optimizer, _arguments, _keywords):
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        applied = {self.names[p]: p.grad.clone() for p in parameters if p.grad is not None}
        self.steps.append({"local": self.local_gradients, "applied": applied})
        self.local_gradients = {}

    def on_train_end(self, trainer, _module):
        torch.save(self.steps, f"gradients-{trainer.global_rank}.pt")


class RecordingTraining(Training):
    def _build_trainer(self, context, callbacks):
        return super()._build_trainer(context, [GradientRecorder(), *callbacks])


ACTIVATION_OVERRIDES = ("experiment=activation_train", "data.limit=400", *SHORT_TRAINING_OVERRIDES)


@pytest.mark.parametrize(
    "overrides", [TREE_OVERRIDES, ACTIVATION_OVERRIDES], ids=["tree", "activations"]
)
@pytest.mark.slow
def test_two_ranks_apply_the_mean_of_their_gradients(advbench, overrides):
    recorder = f"trainer._target_={__name__}.RecordingTraining"
    options = ("devices=2", "precision=float32", "hydra.run.dir=run")
    assert advbench(*overrides, recorder, *options)[0] == 0
    assert json.loads(Path("run/provenance.json").read_text())["devices"] == 2
    assert Path("run/model.ckpt").exists()
    first_steps, second_steps = (torch.load(f"gradients-{rank}.pt") for rank in (0, 1))
    assert len(first_steps) >= 12
    differing_step_count = 0
    for first, second in zip(first_steps, second_steps, strict=True):
        torch.testing.assert_close(first["applied"], second["applied"], atol=0, rtol=0)
        differs = False
        for name, applied in first["applied"].items():
            local = [step["local"].get(name, torch.zeros_like(applied)) for step in (first, second)]
            torch.testing.assert_close(applied, (local[0] + local[1]) / 2)
            differs |= not torch.equal(*local)
        differing_step_count += differs
    assert differing_step_count >= 12


def test_ranks_bind_to_the_loopback_whatever_the_environment_says(monkeypatch):
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    for name in names:
        monkeypatch.setenv(name, "eth7")
    with Run("run", devices=2):
        values = ranks.run_on_all_ranks(lambda: [os.environ[name] for name in names])
    assert values == [["lo", "=lo"]] * 2
    assert [os.environ[name] for name in names] == ["eth7"] * 2


def test_two_ranks_attack_an_odd_count_as_one_does(advbench):
    helpers.save_images(Path("photos"), [f"{n}.png" for n in range(7)], 224)
    for devices in (1, 2):
        assert (
            advbench(
                *helpers.FAST_ATTACK_OVERRIDES,
                "attack.steps=3",
                f"devices={devices}",
                f"hydra.run.dir={devices}",
            )[0]
            == 0
        )
    assert helpers.read_metrics("1") == helpers.read_metrics("2")
    assert Path("1/adversarial.h5").read_bytes() == Path("2/adversarial.h5").read_bytes()


@pytest.mark.slow
def test_under_torchrun_only_rank_0_runs_the_sweep(photos):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    sweep = build_command(
        "-m", *helpers.FAST_ATTACK_OVERRIDES, "seed=0,1", "hydra.sweep.dir=sweep"
    )[1:]
    environment = os.environ | {"PYTHONPATH": ROOT, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*launcher, *local, *sweep], env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Dashboard:") == 1
    assert json.loads(Path("sweep/1/provenance.json").read_text())["devices"] == 2
