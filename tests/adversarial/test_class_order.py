"""Models whose class order or channel count differs from the data's or the source's."""

from collections import OrderedDict
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from advbench.adversarial import FGSM, Classifier, evaluate
from advbench.adversarial.data.class_order import match_target_classes
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results.attack import build_result
from advbench.adversarial.tasks.attack import evaluate_transfer, evaluate_transfer_matrix
from advbench.errors import ConfigError
from advbench.images.class_mapping import ClassMapping, get_imagenet_classes
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.images.datasets.tensors import TensorImageSet
from advbench.runtime.context import RuntimeContext
from tests import helpers
from tests.adversarial.fixtures import build_dataset, build_linear_model, run_task

NAMES = ["ant", "bee", "cat"]
# Not its own inverse, so that a permutation in the wrong direction fails.
ORDER = [2, 0, 1]
PERMUTED_NAMES = [NAMES[index] for index in ORDER]
MODEL = build_linear_model(3)
PIXELS = helpers.make_random_images(30, 8, low=30, high=226)
IMAGES = helpers.to_float_images(PIXELS)
LABELS = MODEL(IMAGES).argmax(1).numpy()
ATTACK = FGSM(eps=2 / 255)
CONTEXT = RuntimeContext(torch.device("cpu"), "float32", 0)


def build_permuted_model():
    model = deepcopy(MODEL)
    model[1].load_state_dict({key: value[ORDER] for key, value in MODEL[1].state_dict().items()})
    return model


def build_data(kind="names"):
    if kind == "names":
        return TensorImageSet(PIXELS, [NAMES[label] for label in LABELS])
    if kind == "declared":
        return InMemoryImageSet(PIXELS, LABELS, [*map(str, range(30))], "set", NAMES)
    return TensorImageSet(PIXELS, LABELS)


def build_models(kind="names"):
    names = [*map(str, range(3))] if kind == "numbers" else NAMES
    permuted_names = [names[index] for index in ORDER]
    return {
        "unnamed": Classifier(MODEL, name="unnamed"),
        "named": Classifier(MODEL, name="named", classes=names),
        "permuted": Classifier(build_permuted_model(), name="permuted", classes=permuted_names),
    }


@pytest.mark.parametrize("kind", ["names", "declared", "numbers"])
def test_every_pair_of_class_orders_transfers_like_a_white_box_attack(kind):
    expected = evaluate(MODEL, IMAGES, LABELS, attack=ATTACK).metrics["robust_accuracy"].value
    assert 0 < expected < 1
    models = build_models(kind)
    result, _ = run_task(
        evaluate_transfer_matrix,
        attack=ATTACK,
        data=build_data(kind),
        sources=[*models.values()],
        targets=[],
    )
    for source in models:
        for target in models:
            assert result.metrics[f"robust_accuracy/{source}/{target}"].value == expected


def test_named_models_are_matched_without_labels():
    models = build_models()
    result, _ = run_task(
        evaluate_transfer,
        attack=ATTACK,
        data=TensorImageSet(PIXELS),
        model=models["named"],
        targets=[models["permuted"]],
    )
    assert result.samples["clean_prediction/permuted"] == LABELS.tolist()
    assert any("another class order" in note for note in result.notes)


@pytest.mark.parametrize("source_names", [None, NAMES])
def test_other_target_classes_are_an_error_with_both_orders(source_names):
    target = ClassMapping(3, ["cat", "ant", "dog"])
    with pytest.raises(ConfigError, match=r"cat, ant, dog.*ant, bee, cat") as error:
        match_target_classes(build_data(), ClassMapping(3, source_names), target, "target")
    assert error.value.key == "targets"


@pytest.mark.parametrize("labels", [None, [5, 1], ["whippet", "goldfish"]])
def test_an_unnamed_imagenet_model_keeps_the_index_order(labels):
    data = TensorImageSet(PIXELS[:2], labels)
    named = ClassMapping(1000, get_imagenet_classes())
    for source, target in ((named, ClassMapping(1000)), (ClassMapping(1000), named)):
        assert match_target_classes(data, source, target, "target").tolist() == [*range(1000)]


@pytest.mark.parametrize("kind", ["names", "declared", "numbers"])
def test_sample_ids_and_the_data_hash_do_not_depend_on_the_class_order(kind):
    expected = evaluate(MODEL, IMAGES, LABELS, attack=ATTACK)
    assert expected.outcomes.sample_ids[0] == f"0\n{LABELS[0]}"
    result = evaluate(build_models(kind)["permuted"], build_data(kind), attack=ATTACK)
    assert result.outcomes == expected.outcomes
    assert result.provenance["data"]["sha256"] == expected.provenance["data"]["sha256"]


def test_an_in_memory_model_has_the_classes_of_its_config():
    model = build_permuted_model()
    model.config = SimpleNamespace(id2label=dict(enumerate(PERMUTED_NAMES)))
    assert evaluate(model, build_data(), attack=ATTACK).metrics["clean_accuracy"].value == 1
    assert Classifier(model, classes=NAMES).classes == NAMES
    model[1] = nn.Linear(192, 5)
    assert Classifier(model).classes is None


def test_a_concat_dataset_keeps_its_class_names(tmp_path):
    helpers.save_images(tmp_path / "first", ["bee/a.png", "cat/b.png"], side=8)
    helpers.save_images(tmp_path / "second", ["ant/a.png", "cat/b.png"], side=8)
    first = ImageFolder(tmp_path / "first", np.array)
    model = build_models()["permuted"]
    data = ConcatDataset([first, Subset(first, [0])])
    for container in (data, DataLoader(data, 2)):
        assert evaluate(model, container, attack=ATTACK).samples["label"] == [2, 0, 2]
    for other in (ImageFolder(tmp_path / "second"), TensorDataset(IMAGES, torch.tensor(LABELS))):
        with pytest.raises(ConfigError, match="different classes") as error:
            evaluate(model, ConcatDataset([first, other]), attack=ATTACK)
        assert error.value.key == "data"


def test_untested_samples_have_no_outcome():
    attack = FGSM(eps=1 / 255, targeted=True)
    evaluation = evaluate_attack(CONTEXT, attack, build_dataset(MODEL, 30), Classifier(MODEL))
    records = evaluation.records
    no_gradient = records.source.prediction == records.labels
    no_gradient[15:] = False
    assert no_gradient.any()
    expected = build_result(evaluation).outcomes.values
    evaluation = replace(evaluation, records=replace(records, no_gradient=no_gradient))
    values = build_result(evaluation).outcomes.values
    assert values["clean_accuracy"] == expected["clean_accuracy"]
    for name in ("robust_accuracy", "success_rate", "targeted_success_rate"):
        assert values[name] == np.where(no_gradient, None, expected[name]).tolist()


@pytest.mark.parametrize("layer", [nn.Conv2d(1, 3, 8), nn.Linear(64, 3)], ids=["conv", "linear"])
def test_a_grayscale_target_gets_the_saved_images_as_pillow_converts_them(layer):
    layers = [layer, nn.Flatten()] if isinstance(layer, nn.Conv2d) else [nn.Flatten(), layer]
    target = nn.Sequential(*layers)
    result, output_directory = run_task(
        evaluate_transfer,
        attack=ATTACK,
        data=build_data(),
        model=MODEL,
        targets=[Classifier(target, name="gray")],
    )
    with h5py.File(output_directory / "adversarial.h5") as archive:
        pixels = np.stack([Image.fromarray(image).convert("L") for image in archive["images"]])
    scores = target(torch.tensor(pixels)[:, None] / 255).softmax(1)
    assert result.samples["prediction/gray"] == scores.argmax(1).tolist()
    assert result.samples["confidence/gray"] == pytest.approx(scores.amax(1).tolist(), abs=2e-6)


@pytest.mark.parametrize("model", ["plain.onnx", nn.Linear, OrderedDict(weight=torch.ones(1))])
def test_an_unloaded_model_is_an_error_that_names_load_classifier(model):
    with pytest.raises(ConfigError, match=r"load_classifier\(") as error:
        evaluate(model, IMAGES, LABELS)
    assert error.value.key == "model"


@pytest.mark.parametrize("labels", [0, torch.tensor(0), [0], "ant", None])
def test_one_image_without_a_batch_axis_is_an_error(labels):
    with pytest.raises(ConfigError, match="is one image") as error:
        evaluate(MODEL, IMAGES[0], labels)
    assert error.value.key == "data"
