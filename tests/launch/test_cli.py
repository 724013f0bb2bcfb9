import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from advbench.launch.config_groups import BUILTIN_CONFIG_DIRECTORY, list_config_options
from advbench.models import pretrained
from tests import helpers
from tests.helpers import FAST_ATTACK_OVERRIDES


def read_run_file(directory, name="metrics.json"):
    text = Path(directory, name).read_text(encoding="utf-8")
    return json.loads(text) if name.endswith("json") else yaml.safe_load(text)


def test_help_lists_every_experiment_without_importing_torch():
    command = [
        sys.executable,
        "-X",
        "importtime",
        BUILTIN_CONFIG_DIRECTORY.parent / "run.py",
        "--help",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(
        f"experiment={name} " in process.stdout
        for name in list_config_options("experiment", [BUILTIN_CONFIG_DIRECTORY])
    )
    assert "hydra" in process.stderr
    assert "torch" not in process.stderr


def test_a_plug_in_may_annotate_with_names_that_it_never_imports():
    Path("lazy_part.py").write_text(
        "from tests import helpers\n"
        "def net(classes: int = 5, log: Missing | None = None) -> Missing:\n"
        "    return helpers.build_cnn(classes)\n"
    )
    command = [
        sys.executable,
        BUILTIN_CONFIG_DIRECTORY.parent / "run.py",
        *FAST_ATTACK_OVERRIDES,
        "data.path=null",
        "data.limit=1",
    ]
    process = subprocess.run(
        [*command, "model._target_=lazy_part.net"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "leaked" not in process.stderr


EXAMPLE_IMAGES_CASE = ("model.name=resnet18.a1_in1k", "robust_accuracy", 0, "Egyptian cat (285)")
# Overrides that shorten each run, a metric with its value, and a string in its report.
DEFAULT_RUNS = {
    "attack": EXAMPLE_IMAGES_CASE,
    "transfer": EXAMPLE_IMAGES_CASE,
    "paper/fgsm": EXAMPLE_IMAGES_CASE,
    "robustness": EXAMPLE_IMAGES_CASE,
    "transfer_matrix": ("data.limit=1", "mean_success_rate", 1, "Success, in %"),
    "classifier_train": ("model.width=8", "clean_accuracy", pytest.approx(1, abs=0.1), "shapes"),
    "cpa_aes": ("seed=0", "bit_exact", 1, "byte 15"),
    "cpa_weights": ("layers=[3,2]", "bit_exact", 1, "Recovery against the number of traces"),
    "leakage": (
        "seed=0",
        "max_t",
        pytest.approx(120, abs=20),
        "The power draw depends on the inputs",
    ),
    "paper/side_channel": ("seed=0", "exact_bits", 32, "CPA 10: sign"),
    "activation_train": (
        "compression=5 data.limit=1200",
        "accuracy",
        pytest.approx(1, abs=0.05),
        "Confusion",
    ),
    "paper/activation": ("compression=5", "accuracy", pytest.approx(1, abs=0.05), "Confusion"),
}


# These need a checkpoint or minutes of training, and their suites test them at a small size.
SLOW_EXPERIMENTS = re.compile(
    "_predict|watermark|diffusion|trigger|antispoof|deep_tree|diversity|dashboard|table"
)


@pytest.mark.parametrize(
    "experiment",
    [
        e
        for e in list_config_options("experiment", [BUILTIN_CONFIG_DIRECTORY])
        if not SLOW_EXPERIMENTS.search(e)
    ],
)
@pytest.mark.slow
def test_every_experiment_runs_on_its_default_data(advbench, experiment):
    overrides, metric, value, report_text = DEFAULT_RUNS[experiment]
    code, output, _ = advbench(f"experiment={experiment}", *overrides.split())
    (report,) = Path("outputs").rglob("report.html")
    assert code == 0
    assert output.strip().endswith(str(report))
    assert read_run_file(report.parent)[metric]["value"] == value
    assert report_text in report.read_text(encoding="utf-8")


@pytest.mark.parametrize("targeted", ["false", "true"])
@pytest.mark.parametrize(
    "attack",
    [a for a in list_config_options("attack", [BUILTIN_CONFIG_DIRECTORY]) if a != "worst_case"],
)
def test_every_attack_config_runs(advbench, photos, attack, targeted):
    settings = (f"attack={attack}", f"attack.targeted={targeted}", "attack.eps=0.1")
    assert advbench(*FAST_ATTACK_OVERRIDES, *settings, "hydra.run.dir=run")[0] == 0
    assert (
        read_run_file("run")["targeted_success_rate" if targeted == "true" else "success_rate"][
            "value"
        ]
        > 0
    )
    assert read_run_file("run", "provenance.json")["attack"]["name"].lower() == attack.replace(
        "_", ""
    )


@pytest.mark.parametrize(
    ("override", "suggestion"),
    [
        ("attack.epsilon=0.1", "attack.eps?"),
        ("atack.eps=0.1", "attack.eps?"),
        ("eps=0.1", "attack.eps?"),
        ("+attack.stepz=3", "steps?"),
        ("+sed=3", "seed?"),
        ("attack=pdg", "pgd?"),
        ("experiment=atack", "attack?"),
        ("attack.eps=8", "8/255?"),
        ("attack.eps=0.001", "quantize=false"),
        ("attack.eps=big", "8/255"),
        ("attack.eps=1/0", "8/255"),
        ("attack.eps=1,2", "-m"),
        ("attack.steps=2.5", "integer"),
        ("attack.steps=true", "integer"),
        ("attack.norm=l1", "linf, l2"),
        ("attack.targeted=maybe", "true or false"),
        ("data.limit=0", "1 or more"),
        ("data.path=nowhere", "does not exist"),
        ("data.path=", "empty"),
        ("model.size=0", "positive"),
        ("model._target_=no.Such", "cannot import"),
        ("seed=-1", "0 or more"),
        ("device=tpu", "auto"),
        ("precision=16", "bfloat16"),
        ("logger.mode=onlin", "online"),
        ("transfer", "experiment=transfer"),
    ],
)
def test_an_invalid_override_is_rejected_before_any_model_loads(
    advbench, monkeypatch, override, suggestion
):
    monkeypatch.setattr(
        pretrained, "create_model", lambda *_, **__: pytest.fail("a model was loaded")
    )
    code, _, errors = advbench("experiment=attack", "hydra.run.dir=run", override)
    (line,) = errors.splitlines()
    assert code == 1
    assert line.startswith(f"error: {override.partition('=')[0].lstrip('+')}")
    assert suggestion in line
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "name", ["my photos (1)", "[old]", "얼굴", "a=b", "2024", "it's, ok", "1e5"]
)
def test_paths_work_as_typed(advbench, photos, monkeypatch, tmp_path, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(photos, name)
    torch.save(helpers.build_cnn().state_dict(), f"{name}/epoch=1-step=2.ckpt")
    model = (
        "model.module={_target_:tests.helpers.build_cnn}",
        f"model.checkpoint=~/{name}/epoch=1-step=2.ckpt",
    )
    paths = (f"data.path={name}", f"hydra.run.dir=~/runs/{name}")
    assert advbench("experiment=attack", "logger=none", *model, *paths)[0] == 0
    assert read_run_file(f"runs/{name}", "config.yaml")["data"]["path"] == name


def test_a_fraction_may_have_decimals(advbench, photos):
    assert advbench(*FAST_ATTACK_OVERRIDES, "attack.alpha=0.5/255", "hydra.run.dir=run")[0] == 0
    assert read_run_file("run", "provenance.json")["attack"]["alpha"] == 0.5 / 255


def test_a_file_is_rejected_as_run_directory(advbench, photos):
    code, _, errors = advbench(*FAST_ATTACK_OVERRIDES, "hydra.run.dir=photos/a.png")
    assert (code, errors) == (1, "error: cannot use photos/a.png: File exists\n")


def test_a_directory_name_is_not_interpolated(advbench, photos):
    photos.rename("${x}")
    assert advbench(*FAST_ATTACK_OVERRIDES, "data.path=${x}")[0] == 0


def test_a_seed_repeats_its_result(advbench, photos):
    for directory, seed in (("a", 0), ("b", 0), ("c", 1)):
        advbench(*FAST_ATTACK_OVERRIDES, f"seed={seed}", f"hydra.run.dir={directory}")
    a, b, c = (Path(directory, "adversarial.h5").read_bytes() for directory in "abc")
    assert a == b != c


def test_a_second_run_does_not_modify_the_first(advbench, photos):
    advbench(*FAST_ATTACK_OVERRIDES, "hydra.run.dir=run")
    before = read_run_file("run", "config.yaml")
    code, _, errors = advbench(*FAST_ATTACK_OVERRIDES, "hydra.run.dir=run", "seed=5")
    assert (code, read_run_file("run", "config.yaml")) == (1, before)
    assert "already holds" in errors


def test_a_failed_job_does_not_stop_a_sweep(advbench, photos):
    code, _, errors = advbench(
        "-m", *FAST_ATTACK_OVERRIDES, "attack.eps=8,2/255", "hydra.sweep.dir=sweep"
    )
    assert code == 1
    assert "did you mean 8/255" in errors
    assert read_run_file("sweep/1")["effective_eps"]["value"] == 2 / 255


def test_a_user_config_overrides_the_built_in_one(advbench, photos):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/pgd.yaml").write_text("_target_: advbench.adversarial.FGSM\neps: 3/255\n")
    assert advbench("--config-dir", "mine", *FAST_ATTACK_OVERRIDES, "hydra.run.dir=run")[0] == 0
    assert read_run_file("run")["linf"]["value"] == 3 / 255


def test_only_a_users_own_class_opens_the_working_directory_to_imports(advbench, photos):
    Path("my_own_net.py").write_text("from tests.helpers import build_cnn")
    advbench(*FAST_ATTACK_OVERRIDES)
    assert str(Path.cwd()) not in sys.path
    assert (
        advbench(
            *FAST_ATTACK_OVERRIDES, "model._target_=my_own_net.build_cnn", "hydra.run.dir=run"
        )[0]
        == 0
    )


def allocate_too_much():
    return torch.empty(2**50)


def fill_disk():
    Path("/dev/full").write_text("more")


@pytest.mark.parametrize(
    ("model", "cause"), [(allocate_too_much, "out of memory"), (fill_disk, "the disk is full")]
)
def test_resource_exhaustion_is_one_error_line(advbench, photos, model, cause):
    code, _, errors = advbench(
        *FAST_ATTACK_OVERRIDES, f"model._target_={__name__}.{model.__name__}"
    )
    assert (code, errors.count("\n")) == (1, 1)
    assert cause in errors
