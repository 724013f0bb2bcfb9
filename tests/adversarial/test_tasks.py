"""The attack tasks. Each metric is recomputed from the saved files, with torch alone."""

import json
import tracemalloc
from itertools import count
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.datasets import ImageFolder

from advbench.adversarial import FGSM, IFGSM, MDIFGSM, PGD, Classifier
from advbench.adversarial.data.ground_truth import GroundTruth
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results.attack import build_result
from advbench.adversarial.tasks.attack import evaluate_transfer, white_box
from advbench.errors import ConfigError, InputError
from advbench.images import InputPreprocessing, open_images
from advbench.images.class_mapping import ClassMapping
from advbench.results import EvaluatedModel, Result
from advbench.runs import Run
from advbench.runs.provenance import hash_weights
from advbench.runtime.context import RuntimeContext
from advbench.runtime.sweep_cache import open_sweep_cache
from tests import helpers

MODEL = helpers.build_cnn()
FILE_NUMBERS = count()


class LabeledFile(NamedTuple):
    path: Path
    images: np.ndarray
    labels: np.ndarray


class SavedRun(NamedTuple):
    result: Result
    metrics: dict
    archive: dict
    rows: list
    notes: str


def predict_classes(model, images_uint8):
    return model(helpers.to_float_images(images_uint8)).argmax(1).numpy()


def save_dataset(images_uint8, **columns):
    path = Path(f"data{next(FILE_NUMBERS)}.h5")
    with h5py.File(path, "w") as file:
        file.update({"images": images_uint8, **columns})
    return path


def run_attack(task, attack, path, model=MODEL, batch_size=None, **options):
    with Run(f"run{next(FILE_NUMBERS)}") as run:
        data = open_images(path, batch_size=batch_size)
        result = task(run=run, attack=attack, data=data, model=model, **options)
        run.finish(result)
    with h5py.File(run.output_directory / "adversarial.h5") as file:
        archive = {name: file[name][:] for name in file}
    metrics = json.loads((run.output_directory / "metrics.json").read_text())
    rows = helpers.read_table(run.output_directory / "samples.csv")
    return SavedRun(result, metrics, archive, rows, " ".join(result.notes))


@pytest.fixture
def dataset():
    """60 images, of which `MODEL` misclassifies the first 10."""
    images = helpers.make_random_images(60)
    labels = predict_classes(MODEL, images)
    labels[:10] = (labels[:10] + 2) % 5
    path = save_dataset(images, labels=labels, targets=(labels + 1) % 5)
    return LabeledFile(path, images, labels)


def test_white_box_metrics_match_the_saved_images(dataset):
    result, metrics, archive, rows, _ = run_attack(
        white_box, PGD(eps=0.009), dataset.path, batch_size=7
    )
    is_correct = predict_classes(MODEL, archive["images"]) == dataset.labels
    delta = archive["images"].astype(int) - dataset.images

    assert archive["images"].dtype == np.uint8
    assert np.array_equal(archive["clean"], dataset.images)
    assert np.array_equal(archive["labels"], dataset.labels)
    assert 0 < is_correct.sum() < 50
    assert metrics["clean_accuracy"]["value"] == 50 / 60
    assert metrics["robust_accuracy"]["value"] == is_correct.mean()
    assert metrics["success_rate"]["value"] == (~is_correct[10:]).mean()
    assert metrics["success_rate"]["n"] == 50
    assert metrics["linf"]["value"] == metrics["effective_eps"]["value"] == 2 / 255
    assert np.abs(delta).max() == 2
    assert metrics["l2"]["value"] == pytest.approx(np.sqrt((delta**2).sum((1, 2, 3))).mean() / 255)
    assert [row["prediction"] == row["label"] for row in rows] == is_correct.tolist()
    assert result.outcomes.values["robust_accuracy"] == is_correct.tolist()
    assert result.outcomes.sample_ids == [f"{row['file']}\n{row['label']}" for row in rows]
    assert result.models == [EvaluatedModel(hash_weights(Classifier(MODEL)), "Sequential")]


def test_evaluation_without_a_run_gives_the_same_metrics_and_writes_nothing(dataset):
    attack = PGD(eps=0.009)
    evaluation = evaluate_attack(
        RuntimeContext(), attack, open_images(dataset.path), Classifier(MODEL)
    )
    assert [*Path().iterdir()] == [dataset.path]
    with Run("run", precision="float32") as run:
        expected = white_box(run=run, attack=attack, data=open_images(dataset.path), model=MODEL)
    assert build_result(evaluation).metrics == expected.metrics


def test_zero_eps_gives_the_clean_accuracy(dataset):
    run = run_attack(white_box, PGD(eps=0), dataset.path)
    assert run.metrics["robust_accuracy"] == run.metrics["clean_accuracy"]
    assert np.array_equal(run.archive["images"], run.archive["clean"])


def test_targeted_success_rate_counts_only_correctly_classified_images(dataset):
    run = run_attack(white_box, PGD(eps=5 / 255, targeted=True), dataset.path)
    predictions = predict_classes(MODEL, run.archive["images"])
    is_target_class = (predictions == (dataset.labels + 1) % 5)[10:]
    assert 0 < is_target_class.sum() < 50
    assert run.metrics["targeted_success_rate"]["value"] == is_target_class.mean()


def test_random_targets_differ_from_the_label_and_ignore_the_batch_size():
    path = save_dataset(helpers.make_random_images(40))
    run = run_attack(white_box, PGD(targeted=True), path, batch_size=3)
    single_batch_run = run_attack(white_box, PGD(targeted=True), path, batch_size=40)
    assert np.array_equal(run.archive["targets"], single_batch_run.archive["targets"])
    assert (run.archive["targets"] != run.archive["labels"]).all()
    assert np.array_equal(run.archive["labels"], predict_classes(MODEL, run.archive["clean"]))
    assert "own prediction" in run.notes


def test_target_model_uses_its_own_size_and_normalization(dataset):
    target = Classifier(
        MODEL, name="big", preprocessing=InputPreprocessing((24, 24)), mean=[0.05], std=[0.9]
    )
    run = run_attack(
        evaluate_transfer, MDIFGSM(eps=3 / 255), dataset.path, targets=[target, target]
    )

    def is_classified_correctly(images_uint8):
        resized = F.interpolate(helpers.to_float_images(images_uint8), 24, mode="bilinear")
        return MODEL((resized - 0.05) / 0.9).argmax(1).numpy() == dataset.labels

    was_correct = is_classified_correctly(run.archive["clean"])
    is_correct = is_classified_correctly(run.archive["images"])
    assert 0 < is_correct.sum() < was_correct.sum()
    assert run.metrics["robust_accuracy/big"]["value"] == is_correct.mean()
    assert run.metrics["success_rate/big"]["value"] == (~is_correct[was_correct]).mean()
    assert run.metrics["success_rate/big#2"] == run.metrics["success_rate/big"]
    assert {row["steps"] for row in run.rows} == {"10"}
    assert run.result.outcomes.values["robust_accuracy/big"] == is_correct.tolist()


def test_transfer_declares_its_targets_and_its_source(dataset):
    target = Classifier(helpers.build_cnn(seed=1), name="other")
    result = run_attack(evaluate_transfer, FGSM(), dataset.path, targets=[target]).result
    assert result.models == [EvaluatedModel(hash_weights(target), "other", "robust_accuracy/other")]
    assert result.auxiliary_hashes == {"source weights": hash_weights(Classifier(MODEL))}


def test_transfer_gives_the_same_metrics_in_each_job_of_a_sweep(dataset):
    options = {"targets": [helpers.build_cnn(seed=1)], "batch_size": 25}
    expected = run_attack(evaluate_transfer, FGSM(), dataset.path, **options).metrics
    for _ in range(2):
        with open_sweep_cache(str(Path.cwd())):
            assert (
                run_attack(evaluate_transfer, FGSM(), dataset.path, **options).metrics == expected
            )


@pytest.mark.parametrize(
    ("attack", "class_count", "key"), [(PGD(), 5, "attack.early_exit"), (FGSM(), 3, "targets")]
)
def test_transfer_rejects_early_exit_and_class_mismatch(dataset, attack, class_count, key):
    with pytest.raises(ConfigError) as raised:
        run_attack(
            evaluate_transfer, attack, dataset.path, targets=[helpers.build_cnn(class_count)]
        )
    assert raised.value.key == key


def test_unquantized_images_get_a_note_and_are_saved_as_floats(dataset):
    run = run_attack(white_box, FGSM(eps=0.002, quantize=False), dataset.path)
    assert "quantize=false" in run.notes
    assert run.metrics["linf"]["value"] == pytest.approx(0.002, rel=1e-3)
    images = torch.from_numpy(run.archive["images"]).permute(0, 3, 1, 2)
    is_correct = MODEL(images).argmax(1).numpy() == run.archive["labels"]
    assert run.metrics["robust_accuracy"]["value"] == is_correct.mean()


def test_images_without_a_gradient_do_not_count_as_robust():
    def detach_dark_images(images):
        return torch.where(images.mean((1, 2, 3), keepdim=True) < 0.3, images.detach(), images)

    model = helpers.ModelWrapper(MODEL, before=detach_dark_images)
    dark_images = helpers.make_random_images(4, high=100)
    path = save_dataset(np.concatenate([dark_images, helpers.make_random_images(16)]))
    run = run_attack(white_box, IFGSM(eps=1 / 255), path, model)
    is_correct = predict_classes(MODEL, run.archive["images"]) == run.archive["labels"]
    assert is_correct[:4].all()
    assert run.metrics["robust_accuracy"]["value"] == is_correct[4:].sum() / 20
    assert run.metrics["no_gradient_rate"]["value"] == 0.2
    assert run.result.outcomes.values["robust_accuracy"] == [None] * 4 + is_correct[4:].tolist()
    assert "4 images" in run.notes
    with pytest.raises(InputError, match="all 4 "):
        run_attack(white_box, IFGSM(), save_dataset(dark_images), model)


def test_nan_output_is_rejected():
    model = helpers.ModelWrapper(MODEL, after=lambda logits: logits * torch.nan)
    with pytest.raises(InputError, match="NaN"):
        run_attack(white_box, FGSM(), save_dataset(helpers.make_random_images(2)), model)


def test_stochastic_model_is_reported():
    model = helpers.ModelWrapper(MODEL, before=lambda x: x + 0.1 * torch.randn_like(x))
    run = run_attack(white_box, PGD(), save_dataset(helpers.make_random_images(4)), model)
    assert run.result.provenance["random_output"]
    assert "is random" in run.notes


def test_batch_dependent_model_is_rejected():
    model = helpers.ModelWrapper(MODEL, before=lambda x: x - x.mean())
    with pytest.raises(InputError, match=r"ModelWrapper .* batch"):
        run_attack(white_box, PGD(), save_dataset(helpers.make_random_images(4)), model)


def test_one_based_labels_are_rejected():
    model = helpers.build_cnn(30)
    images = helpers.make_random_images(100)
    labels = predict_classes(model, images) + 1
    path = save_dataset(images[labels < 30], labels=labels[labels < 30])
    with pytest.raises(InputError, match=rf"{path.name}: .* from 1"):
        run_attack(white_box, FGSM(), path, model)


def test_peak_memory_does_not_grow_with_the_image_count():
    def measure_peak_bytes(image_count):
        path = save_dataset(helpers.make_random_images(image_count, 64))
        with Run(f"memory{image_count}") as run:
            tracemalloc.start()
            white_box(run=run, attack=FGSM(), data=open_images(path, batch_size=20), model=MODEL)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(1000) - measure_peak_bytes(100) < 0.1 * 900 * 64 * 64 * 3


@pytest.mark.parametrize("is_lexicographic", [False, True])
def test_predictions_reveal_the_order_of_numbered_directories(is_lexicographic):
    files = [f"{label}/{name}.png" for label in range(12) for name in "ab"]
    helpers.save_images(Path("dataset"), files)
    data = open_images("dataset")
    ground_truth = GroundTruth(data, ClassMapping(12), targeted=False, target_class=None, seed=0)
    assert "ImageFolder" in ground_truth.notes[0]
    if is_lexicographic:
        indices = ImageFolder("dataset").class_to_idx
        predictions = np.array([indices[str(label)] for label in data.labels])
        with pytest.raises(InputError, match=r"model\.classes"):
            ground_truth.get_labels(slice(24), predictions)
    else:
        assert ground_truth.get_labels(slice(24), np.array(data.labels)).tolist() == data.labels
