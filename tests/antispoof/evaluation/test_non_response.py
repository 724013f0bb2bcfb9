from pathlib import Path

import pytest

from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.errors import ConfigError
from tests.antispoof.datasets import (
    SHORT_TRAINING_OVERRIDES,
    read_json,
    save_blank_image,
    save_portrait,
    write_dataset,
)
from tests.helpers import read_table

OVERRIDES = ("data.path=faces", "data.cache_dir=null", "logger=none", "hydra.run.dir=run")


@pytest.fixture
def undetected_files():
    """Fold 0 has adelheid, dagobert and, as the seventh subject, zacharias."""
    write_dataset()
    files = [
        *("live/adelheid/dark.png", "live/zacharias/dark.png", "live/bartholomew/dark.png"),
        *("spoof/print/dagobert/dark.png", "spoof/mask/adelheid/dark.png"),
    ]
    for file in files:
        save_blank_image(f"faces/{file}")
    return files


def test_non_response_rates_are_of_the_test_subjects(advbench, undetected_files):
    assert advbench("experiment=antispoof_train", *OVERRIDES, *SHORT_TRAINING_OVERRIDES)[0] == 0
    metrics = read_json("run/metrics.json")
    expected = {
        "bpnrr": (2 / 4, 4, 3),
        "apnrr": (1, 1, 1),  # The counts are those of the worst type, mask.
        "apnrr/print": (1 / 3, 3, 2),
        "apnrr/replay": (0, 2, 2),
        "apnrr/mask": (1, 1, 1),
    }
    for name, values in expected.items():
        assert tuple(metrics[name][key] for key in ("value", "n", "subject_count")) == values
    assert [*metrics][:5] == ["acer", "apcer", "apnrr", "bpcer", "bpnrr"]
    assert metrics["bpcer"]["n"] == 2
    assert {row["file"] for row in read_table("run/no_face.csv")} == {*undetected_files}


@pytest.mark.usefixtures("undetected_files")
def test_zero_shot_reports_non_response_rates(advbench):
    assert advbench("experiment=antispoof_zero_shot", *OVERRIDES, *SHORT_TRAINING_OVERRIDES)[0] == 0
    values = {name: metric["value"] for name, metric in read_json("run/metrics.json").items()}
    assert values["apnrr"] == pytest.approx((1 / 3 + 0) / 2)
    assert (values["bpnrr"], values["apnrr/print"], values["apnrr/mask"]) == (2 / 4, 1 / 3, 1)


def test_official_split_selects_its_undetected_files_and_rejects_folds():
    for subject, split in enumerate(("train", "dev", "test")):
        for category in (1, 2):
            save_portrait(f"oulu/{split}_files/1_1_{subject}_{category}.png")
        save_blank_image(f"oulu/{split}_files/1_1_{subject + 5}_1.png")
    dataset = FaceDataConfig(path=Path("oulu")).load(32)
    test_files = EvaluationProtocol().select_test_files(dataset)
    assert sorted(test_files.subject) == ["2", "2", "7"]
    with pytest.raises(ConfigError) as error:
        EvaluationProtocol(folds=5).split(dataset.faces, 0)
    assert error.value.key == "protocol.folds"
