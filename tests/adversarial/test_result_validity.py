"""What a result claims where labels, gradients or independent samples are missing."""

import json
import stat

import numpy as np
import pytest
import torch
from scipy.special import ndtr
from torch import nn

from advbench.adversarial import FGSM, PGD, Classifier, WorstCase, load_classifier
from advbench.adversarial.evaluation.estimates import (
    estimate_clustered_mean,
    estimate_subject_median,
)
from advbench.adversarial.evaluation.metrics import compute_rates
from advbench.adversarial.evaluation.records import AttackRecords, Predictions
from advbench.adversarial.tasks.attack import evaluate_transfer, evaluate_transfer_matrix, white_box
from advbench.adversarial.tasks.robustness import evaluate_robustness
from advbench.errors import InputError
from advbench.results.clustered_statistics import estimate_clustered_proportion
from tests import helpers
from tests.adversarial.fixtures import (
    build_constant_model,
    build_dataset,
    build_linear_model,
    compute_boundary_distances,
    run_task,
)

MODEL = build_linear_model()
OTHER_MODEL = build_linear_model(seed=1)
TASK_NAMES = ["attack", "transfer", "transfer_matrix", "robustness"]
LABEL_FREE_METRICS = {"effective_eps", "linf", "l2", "l2_max"}


def build_worst_case(**options):
    return WorstCase(
        **{"eps": 4 / 255, "steps": 5, "queries": 20, "points": 4, "rivals": 2} | options
    )


def run_named_task(name, data, model=MODEL, target=OTHER_MODEL):
    attack = FGSM(eps=4 / 255)
    task, arguments = {
        "attack": (white_box, {"attack": attack, "model": model}),
        "transfer": (evaluate_transfer, {"attack": attack, "model": model, "targets": [target]}),
        "transfer_matrix": (
            evaluate_transfer_matrix,
            {"attack": attack, "sources": [model], "targets": [target]},
        ),
        "robustness": (evaluate_robustness, {"attack": build_worst_case(), "model": model}),
    }[name]
    return run_task(task, data=data, **arguments)


class PartlyConstantModel(nn.Module):
    """Its output does not depend on an image whose first value is dark."""

    def forward(self, images):
        return MODEL(torch.where(images[:, :1, :1, :1] < 0.1, 0.7, images))


def build_partly_constant_dataset(untested_count, image_count):
    pixels = helpers.make_random_images(image_count, 8, low=100, high=156)
    pixels[:untested_count, 0, 0, 0] = 0
    return build_dataset(PartlyConstantModel(), image_count, pixels=pixels)


def test_mostly_untested_images_are_an_error():
    with pytest.raises(InputError, match="12 of 16 "):
        run_named_task("robustness", build_partly_constant_dataset(12, 16), PartlyConstantModel())


@pytest.mark.parametrize(("untested_count", "image_count"), [(6, 16), (1, 100)])
def test_partly_untested_metrics_have_a_caveat_and_a_wider_interval(untested_count, image_count):
    data = build_partly_constant_dataset(untested_count, image_count)
    attack = build_worst_case(eps=12 / 255)
    result, _ = run_task(evaluate_robustness, attack=attack, data=data, model=PartlyConstantModel())
    metric = result.metrics["robust_accuracy"]
    assert metric.value == 0
    assert metric.ci95[1] > untested_count / image_count + 0.04
    assert metric.caveats == result.metrics["success_rate"].caveats == ("untested_samples",)
    assert result.metrics["clean_accuracy"].caveats == ()
    if untested_count == 1:
        assert result.tables["curve"]["caveats"] == ["", *["untested_samples"] * 4]
    else:
        assert "curve" not in result.tables


def test_label_only_model_that_fails_under_noise_gets_no_curve():
    model = helpers.ModelWrapper(MODEL, after=lambda z: 5.0 * (z == z.amax(1, keepdim=True)))
    attack = build_worst_case(eps=0.9, points=16, queries=100)
    result, _ = run_task(
        evaluate_robustness, attack=attack, data=build_dataset(model, 8), model=model
    )
    assert result.metrics["robust_accuracy"].value == 0
    assert "curve" not in result.tables
    assert "median_smallest_eps" not in result.metrics


@pytest.mark.parametrize("name", TASK_NAMES)
def test_constant_model_on_unlabeled_images_is_an_error(name):
    model = build_constant_model()
    data = build_dataset(model, 8, has_labels=False)
    with pytest.raises(InputError, match=r"^Sequential .* class 2 "):
        run_named_task(name, data, model, build_linear_model(4))


def test_constant_target_on_unlabeled_images_is_an_error():
    source = build_linear_model(4)
    target = Classifier(build_constant_model(), name="target")
    with pytest.raises(InputError, match=r"^target .* class 2 "):
        run_named_task("transfer", build_dataset(source, 8, has_labels=False), source, target)


@pytest.mark.parametrize("image_count", [1, 8])
def test_robust_model_on_unlabeled_images_of_one_class_is_accepted(image_count):
    pixels = helpers.make_random_images(200, 8, low=30, high=226)
    images = helpers.to_float_images(pixels)
    model = build_linear_model(2)
    is_selected = (model(images).argmax(1) == 0).numpy()
    is_selected &= compute_boundary_distances(model, images) > 5 / 255
    pixels = pixels[is_selected][:image_count]
    data = build_dataset(model, image_count, has_labels=False, pixels=pixels)
    assert run_named_task("attack", data, model)[0].metrics["robust_accuracy"].value == 1


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("name", TASK_NAMES)
def test_metrics_on_unlabeled_data_have_the_model_labels_caveat(name, has_labels):
    _, directory = run_named_task(name, build_dataset(MODEL, 8, has_labels=has_labels))
    for key, metric in json.loads((directory / "metrics.json").read_text()).items():
        has_caveat = "model_labels" in metric.get("caveats", ())
        assert has_caveat == (not has_labels and key not in LABEL_FREE_METRICS), key


@pytest.mark.parametrize("quantize", [True, False])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 7 / 255), ("l2", 0.3)])
def test_stored_distances_agree_with_the_curve_and_the_budget(norm, eps, quantize):
    attack = build_worst_case(norm=norm, eps=eps, quantize=quantize, points=7)
    _, directory = run_task(
        evaluate_robustness, attack=attack, data=build_dataset(MODEL, 16), model=MODEL
    )
    rows = helpers.read_table(directory / "samples.csv")
    min_eps = np.array([float(row["smallest_eps"] or "inf") for row in rows])
    curve = helpers.read_table(directory / "curve.csv")
    assert len({point["robust_accuracy"] for point in curve}) > 3
    for point in curve:
        assert np.mean(min_eps > float(point["eps"])) == float(point["robust_accuracy"])
    assert max(float(row[norm]) for row in rows) <= eps
    if norm == "linf":
        assert [float(point["eps"]) for point in curve] == [index / 255 for index in range(8)]


@pytest.mark.parametrize("name", TASK_NAMES)
def test_secret_images_reach_no_figure_and_only_private_files(name):
    data = build_dataset(MODEL, 4)
    data.sensitivity = "secret"
    result, directory = run_named_task(name, data)
    assert not result.figures
    assert result.outcomes is None
    assert not [*directory.rglob("*.png")]
    (archive,) = directory.glob("*.h5")
    (table,) = directory.glob("samples*.csv")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (archive, table)} == {0o600}


@pytest.mark.parametrize("name", TASK_NAMES)
def test_galleries_and_sample_tables_inherit_personal_sensitivity(name):
    data = build_dataset(MODEL, 4)
    data.sensitivity = "personal"
    result, _ = run_named_task(name, data)
    names = {*result.figures, *result.tables} - {"curve"}
    assert len(names) == (2 if "matrix" in name else 3)
    assert result.sensitivity == dict.fromkeys(names, "personal")
    assert "person0" not in json.dumps([result.notes, result.provenance])


def test_subjects_determine_every_interval():
    data = build_dataset(MODEL, 24)
    data.subjects = [f"subject{index % 3}" for index in range(24)]
    result, directory = run_named_task("robustness", data)
    rows = helpers.read_table(directory / "samples.csv")
    assert [row["subject"] for row in rows] == data.subjects
    expected = estimate_clustered_proportion(
        [row["prediction"] == row["label"] for row in rows], data.subjects
    )
    curve = result.tables["curve"]
    assert result.outcomes.subjects == data.subjects
    assert result.metrics["robust_accuracy"].ci95 == expected.ci95
    assert (curve["ci95_low"][-1], curve["ci95_high"][-1]) == expected.ci95
    assert {metric.subject_count for metric in result.metrics.values() if metric.ci95} == {3}


@pytest.mark.parametrize(("subject_count", "files_per_subject"), [(5, 40), (10, 20), (40, 5)])
def test_interval_coverage_with_half_of_the_variance_between_subjects(
    subject_count, files_per_subject
):
    rng = np.random.default_rng(0)
    subjects = np.arange(subject_count).repeat(files_per_subject)
    labels = np.ones_like(subjects)
    zeros = np.zeros_like(subjects)
    is_covered = []
    for _ in range(300):
        scores = rng.normal(size=subject_count)[subjects] + rng.normal(size=len(subjects))
        uniform = ndtr(scores / np.sqrt(2))
        predictions = Predictions(labels, zeros, (uniform < 0.2).astype(int), zeros)
        records = AttackRecords(
            labels=labels,
            target_labels=None,
            subjects=subjects,
            source=predictions,
            targets={},
            linf=zeros,
            l2=zeros,
            steps=zeros,
            no_gradient=zeros.astype(bool),
            diagnostics={},
        )
        metrics_and_true_values = [
            (compute_rates(records, predictions)["robust_accuracy"], 0.2),
            (estimate_clustered_mean(3 * uniform**2, subjects, 3), 1),
            (estimate_subject_median(uniform, subjects), 0.5),
        ]
        intervals = [
            (metric.ci95 or (0, 1), true_value) for metric, true_value in metrics_and_true_values
        ]
        is_covered.append([low <= true_value <= high for (low, high), true_value in intervals])
    assert np.mean(is_covered, 0).min() >= 0.93
    if subject_count == 40:
        assert np.diff(estimate_subject_median(uniform, subjects).ci95) < 0.5


def test_missing_normalization_gets_a_note():
    network = helpers.build_linear_model(10)
    trained = Classifier(network, mean=[0.5], std=[0.5])
    data = build_dataset(trained, 64)
    torch.save(network.state_dict(), "weights.pt")

    def get_notes(**options):
        model = load_classifier(
            module=helpers.build_linear_model(10), checkpoint="weights.pt", **options
        )
        return " ".join(run_task(white_box, attack=PGD(), data=data, model=model)[0].notes)

    notes = get_notes()
    assert "in [0, 1] with no normalization" in notes
    assert "normalization is likely wrong" in notes
    assert "to 100.0% with model.mean=[0.5] model.std=[0.5]" in notes
    assert "likely" not in get_notes(mean=[0.5], std=[0.5]).lower()


@pytest.mark.parametrize("load", [lambda module: module, lambda m: load_classifier(module=m)])
def test_untrained_module_gets_a_note(load):
    result, _ = run_named_task("attack", build_dataset(MODEL, 64), load(OTHER_MODEL))
    assert "its weights are untrained; set model.checkpoint" in " ".join(result.notes)
