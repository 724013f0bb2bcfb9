"""What a command imports, and what it leaves patched."""

import argparse
import subprocess
import sys
from pathlib import Path

import pytest

from advbench.runtime.deferred_imports import defer_import

PREDICTION_EXPERIMENTS = (
    *("activation_predict", "antispoof_predict", "attack", "cpa_aes", "diffusion_verify"),
    *("robustness", "trigger_verify", "watermark_detect", "watermark_embed", "antispoof_export"),
)
SCRIPT = """
import sys
from advbench.launch.config_validation import import_target
from tests.launch.test_config_targets import compose_config

def import_targets(node):
    if isinstance(node, dict):
        if "_target_" in node:
            import_target(node, "")
        for child in node.values():
            import_targets(child)

for experiment in sys.argv[1:]:
    import_targets(compose_config([f"experiment={experiment}"]))
    assert "lightning" not in sys.modules, experiment
"""


@pytest.mark.slow
def test_prediction_does_not_import_lightning(pytestconfig):
    command = [sys.executable, "-c", SCRIPT, *PREDICTION_EXPERIMENTS]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_the_command_restores_argparse(advbench):
    check_help = argparse.ArgumentParser._check_help
    assert advbench("experiment=cpa_aes", "--cfg", "job")[0] == 0
    assert argparse.ArgumentParser._check_help is check_help


COMMAND_SCRIPT = """
import sys
from advbench.cli import main
main()
print(*sys.modules)
"""
UNUSED_BY_ATTACKS = {"lightning", "matplotlib", "numba", "pandas", "plotly", "wandb"}
UNUSED_BY_ATTACKS |= {"scipy.optimize", "scipy.stats", "transformers"}


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", COMMAND_SCRIPT, *arguments, "hydra.run.dir=run"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "leaked" not in process.stderr
    return set(process.stdout.splitlines()[-1].split())


@pytest.mark.slow
def test_attack_on_a_module_imports_no_model_library(photos):
    Path("linear.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 10))\n"
    )
    modules = list_imported_modules(
        "experiment=attack", "model.module={_target_:linear.build}", f"data.path={photos}"
    )
    unused = UNUSED_BY_ATTACKS | {"sympy", "timm", "torch._dynamo", "torchvision"}
    assert modules & unused == set()
    assert list(Path("run/wandb").glob("offline-run-*/files/media/table/samples*"))


@pytest.mark.slow
def test_attack_on_a_timm_model_does_not_import_wandb(photos):
    modules = list_imported_modules(
        *("experiment=attack", "attack=fgsm", "model.name=resnet18.a1_in1k"),
        *(f"data.path={photos}", "data.limit=1"),
    )
    assert "timm" in modules
    assert modules & UNUSED_BY_ATTACKS == set()


def test_deferred_package_is_imported_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "slow_package.py").write_text("open('imported', 'w').close()\nVALUE = 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    with defer_import("slow_package"):
        import slow_package
    assert not hasattr(slow_package, "__file__")
    assert "slow_package" not in sys.modules
    assert not Path("imported").exists()
    assert slow_package.VALUE == 7
    assert sys.modules.pop("slow_package") is not slow_package
