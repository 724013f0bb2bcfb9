import pytest
from scipy.stats import binomtest

from advbench.antispoof.evaluation.attack_inputs import load_spoof_dataset
from tests.antispoof.datasets import (
    FAST_ATTACK_OVERRIDES,
    STORED_DIRECTORY,
    read_json,
    write_dataset,
)

CHECKPOINT = STORED_DIRECTORY / "antispoof-format-3" / "model.ckpt"


def test_robustness_counts_subjects_and_reports_the_training_data(advbench):
    write_dataset()
    overrides = (
        f"checkpoint={CHECKPOINT}",
        "data.path=faces",
        "data.cache_dir=null",
        "data.fold=0",
    )
    output = ("logger=none", "hydra.run.dir=run", "attack.eps=64/255")
    assert (
        advbench("experiment=antispoof_robustness", *overrides, *FAST_ATTACK_OVERRIDES, *output)[0]
        == 0
    )
    metric = read_json("run/metrics.json")["robust_accuracy"]
    assert (metric["value"], metric["n"], metric["subject_count"]) == (0, 4, 2)
    assert metric["ci95"] == pytest.approx(binomtest(0, 2).proportion_ci())
    assert metric["caveats"] == ["synthetic_training_data"]
    notes = " ".join(read_json("run/result.json")["notes"])
    assert "so this result is no evidence" in notes
    assert "not the same set as in training" in notes


def test_note_on_a_single_subject_is_singular():
    images = load_spoof_dataset(checkpoint=CHECKPOINT, limit=1)
    assert "spoofs of 1 subject," in " ".join(images.notes)
