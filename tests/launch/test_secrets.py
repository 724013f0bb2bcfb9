"""Secret values reach no file and no terminal output."""

import stat
from pathlib import Path

import numpy as np
import pytest

from advbench.io.secrecy import REDACTED, Redactor
from advbench.results import CaptionedImage, Metric, Result
from tests.helpers import CODEC_PATH, KEY_PATH

WATERMARK_KEY = "0110100111010001" * 4
AES_KEY = "2b7e151628aed2a6abf7158809cf4f3c"
DETECT = ("experiment=watermark_detect", f"checkpoint={CODEC_PATH}", "data.limit=1")
TYPED_SECRETS = {
    "key": (DETECT, "key_file", WATERMARK_KEY, WATERMARK_KEY),
    "trigger": (("experiment=trigger_verify",), "trigger_file", "it's a qzvwxk sky", "qzvwxk"),
    "aes": (("experiment=cpa_aes", "data.path=traces.npz"), "data.keys", AES_KEY, AES_KEY),
}


def find_files_with(text):
    files = (path for path in Path("output").rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("mode", [["hydra.run.dir=output"], ["-m", "hydra.sweep.dir=output"]])
@pytest.mark.parametrize("name", TYPED_SECRETS)
def test_a_secret_that_is_typed_as_a_path_is_written_nowhere(advbench, name, mode):
    np.savez("traces.npz", traces=np.ones((9, 20)), plaintexts=np.zeros((9, 16), np.uint8))
    settings, key, value, fragment = TYPED_SECRETS[name]
    code, output, errors = advbench(*settings, f"{key}={value}", *mode)
    assert code == 1
    assert key in errors
    assert fragment not in output + errors
    assert find_files_with(fragment) == []
    if "-m" in mode:
        assert Path("output/multirun.yaml") in find_files_with(REDACTED)


def test_a_sweep_redacts_each_value_and_shows_real_paths(advbench):
    sweep = ("-m", f"key_file={WATERMARK_KEY},{KEY_PATH}", "logger=none", "hydra.sweep.dir=output")
    _, output, errors = advbench(*DETECT, *sweep)
    assert WATERMARK_KEY not in output + errors
    assert find_files_with(WATERMARK_KEY) == []
    assert str(KEY_PATH) in Path("output/1/config.yaml").read_text()
    assert Path("output/1/metrics.json").exists()


def build_sensitive_result(*, run, source: Path):
    def build_gallery(title):
        return {
            title: [CaptionedImage(np.zeros((4, 4, 3), np.uint8), title, f"from {source.name}")]
        }

    names = ("public", "personal", "secret")
    return Result(
        {"score": Metric(1.0, 1)},
        "score",
        tables={name: {"value": [f"{name}-cell", str(source)]} for name in names},
        figures={f"{name}_images": build_gallery(f"{name}-title") for name in names},
        notes=[f"Read {source.absolute()}."],
        provenance={"data": {"source": source}},
        sensitivity={key: name for name in names for key in (name, f"{name}_images")},
    )


def test_each_output_gets_only_what_its_sensitivity_allows(advbench):
    Path("qzvwxk sky.png").touch()
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/sensitive.yaml").write_text(
        f"# @package _global_\n_target_: {__name__}.build_sensitive_result\n"
        "_secrets_: [source]\nsource: null\n"
    )
    settings = ("experiment=sensitive", "source=./qzvwxk sky.png", "hydra.sweep.dir=output")
    code, output, errors = advbench("--config-dir=configs", "-m", *settings)
    assert code == 0
    assert "qzvwxk" not in output + errors
    assert find_files_with("qzvwxk") == []

    def reaches_tracker(text):
        return any("wandb" in path.parts for path in find_files_with(text))

    assert reaches_tracker("public-cell") and reaches_tracker("public-title")
    assert not reaches_tracker("personal-cell") and not reaches_tracker("personal-title")
    assert Path("output/0/report.html") in find_files_with("personal-cell")
    assert find_files_with("secret-title") == []
    assert find_files_with("secret-cell") == [Path("output/0/secret.csv")]
    assert stat.S_IMODE(Path("output/0/secret.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("key", "value", "is_secret"),
    [
        ("key_file", "keys/mistyped.json", False),
        ("model.key_file", "0101", True),
        ("trigger_file", "sks", True),
        ("data.keys", "metadata/key", False),
        ("data.keys", False, False),
        ("data.keys", "YELLOW_SUBMARINE", True),
        ("data.keys", [43, 126, 21], True),
        ("logger.logger.api_key", "0123456789abcdef", True),
        ("model.token", "cls", False),
        ("data.path", "0101", False),
    ],
)
def test_secret_values_are_distinguished_from_paths_and_names(key, value, is_secret):
    assert Redactor({}).is_secret(key, value) == is_secret


@pytest.mark.parametrize("typed", [["a", "qzvwxk", "hat"], ["qzvwxk's ${hat"]])
def test_a_trigger_that_hydra_rejects_is_not_echoed(advbench, typed):
    code, _, errors = advbench("experiment=trigger_verify", f"trigger_file={typed[0]}", *typed[1:])
    assert code == 1
    assert "qzvwxk" not in errors
