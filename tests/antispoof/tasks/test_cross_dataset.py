import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from advbench.antispoof.tasks import cross_dataset
from tests.antispoof.datasets import SHORT_TRAINING_OVERRIDES, SUBJECTS, write_dataset
from tests.helpers import read_metrics, read_table

OVERRIDES = ("experiment=antispoof_cross_dataset", "logger=none", "data.cache_dir=null")


@pytest.mark.slow
def test_held_out_dataset_is_unseen_and_its_rates_match_the_predictions(advbench, monkeypatch):
    write_dataset("lab/{category}/{subject}/1.png")
    write_dataset("my phone/{category}/{subject}/1.png")
    training_subjects = []
    fit_deep_tree = cross_dataset.fit_deep_tree

    def record_subjects_and_fit(*arguments):
        training_subjects.append(set(arguments[-1].subject))
        fit_deep_tree(*arguments)

    monkeypatch.setattr(cross_dataset, "fit_deep_tree", record_subjects_and_fit)
    overrides = ("data.path=[lab,my phone]", "held_out=lab", "hydra.run.dir=run")
    assert advbench(*OVERRIDES, *SHORT_TRAINING_OVERRIDES, *overrides)[0] == 0
    expected_subjects = {f"my phone/{subject}" for subject in SUBJECTS}
    assert training_subjects[-1] == set.union(*training_subjects) == expected_subjects

    rows = read_table("run/predictions.csv")
    assert [row["file"].partition("/")[0] for row in rows] == ["lab"] * 18
    is_spoof = np.array([row["kind"] != "live" for row in rows])
    is_error = np.array([row["prediction"] == "spoof" for row in rows]) != is_spoof
    metrics = read_metrics("run")
    expected_hter = (is_error[is_spoof].mean() + is_error[~is_spoof].mean()) / 2
    assert metrics["hter/lab"] == pytest.approx(expected_hter)
    expected_auc = roc_auc_score(is_spoof, [float(row["score"]) for row in rows])
    assert metrics["auc/lab"] == pytest.approx(expected_auc)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("data.path=lab", "two or more"),
        ("data.path=[lab,lab]", "twice"),
        ("data.path=[lab,phone] held_out=phon", "phone?"),
        ("protocol.fold=1", "no effect"),
    ],
)
def test_invalid_config_is_rejected(advbench, overrides, expected):
    code, _, errors = advbench(*OVERRIDES, *overrides.split())
    assert code == 1
    assert expected in errors
