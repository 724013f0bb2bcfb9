"""The per-class table against SciPy, and the outcomes behind rates."""

import numpy as np
import pytest
from scipy.stats import binomtest

from advbench.adversarial import FGSM, Classifier, evaluate
from advbench.adversarial.evaluation.results.classes import build_class_table
from advbench.adversarial.tasks.attack import evaluate_transfer, evaluate_transfer_matrix
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.runs import Run
from tests import helpers

MODELS = [Classifier(helpers.build_linear_model(3, seed), name=f"m{seed}") for seed in range(2)]


@pytest.fixture
def data():
    pixels = helpers.make_random_images(40, side=8)
    labels = MODELS[0](helpers.to_float_images(pixels)).argmax(1).numpy()
    labels[:6] = np.arange(6) % 3
    return InMemoryImageSet(pixels, labels, [*map(str, range(40))], "set", ["a", "b", "c"])


def test_rows_match_the_samples_and_ascend_by_the_headline(data):
    with Run("run") as run:
        result = evaluate_transfer(
            run=run, attack=FGSM(eps=4 / 255), data=data, model=MODELS[0], targets=MODELS[1:]
        )
        run.finish(result)
    assert [*result.tables] == ["classes", "samples"]
    table = result.tables["classes"]
    assert table["robust_accuracy/m1"] == sorted(table["robust_accuracy/m1"])
    assert table["name"] == ["abc"[index] for index in table["class"]]
    columns = {"clean_accuracy": "clean_prediction", "robust_accuracy/m1": "prediction/m1"}
    for row, class_index in enumerate(table["class"]):
        for name, column in columns.items():
            predictions = np.array(result.samples[column])[data.indices == class_index]
            test = binomtest(int((predictions == class_index).sum()), len(predictions))
            assert table["count"][row] == test.n
            assert table[name][row] == test.statistic
            interval = table[f"{name}_ci95_low"][row], table[f"{name}_ci95_high"][row]
            assert interval == pytest.approx(tuple(test.proportion_ci()))


def test_untested_samples_affect_only_their_class():
    table = build_class_table(
        np.array([0, 0, 2, 2]),
        None,
        {"rate": np.array([True, False, False, False])},
        sort_metric="rate",
        is_untested={"rate": np.array([False, True, False, False])},
    )
    assert table["class"] == [2, 0]
    assert table["rate"] == [0, 0.5]
    assert table["rate_ci95_high"] == pytest.approx([1 - 0.025**0.5, 1])
    assert table["caveats"] == ["", "untested_samples"]


def test_table_follows_subjects_caveats_and_sensitivity(data):
    data.subjects = ["one"] * 40
    data.sensitivity = "personal"
    data.caveats = ["synthetic_training_data"]
    result = evaluate(MODELS[0], data, attack=FGSM())
    table = result.tables["classes"]
    assert result.sensitivity["classes"] == "personal"
    assert table["subject_count"] == [1, 1, 1]
    assert max(table["clean_accuracy_ci95_low"]) < 0.1
    assert set(table["caveats"]) == {"synthetic_training_data"}


@pytest.mark.parametrize("targeted", [False, True])
def test_transfer_matrix_outcomes_reproduce_its_rates(data, targeted):
    attack = FGSM(eps=16 / 255, targeted=targeted)
    with Run("run") as run:
        result = evaluate_transfer_matrix(
            run=run, attack=attack, data=data, sources=MODELS, targets=[]
        )
        run.finish(result)
    assert result.outcomes.values.keys() == result.metrics.keys() - {result.headline}
    for name, values in result.outcomes.values.items():
        included = [value for value in values if value is not None]
        assert (np.mean(included), len(included)) == (
            result.metrics[name].value,
            result.metrics[name].n,
        )
