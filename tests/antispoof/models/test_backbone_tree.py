"""The backbone against transformers, and the closed-form fit against its optimality conditions."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage import data

from advbench.antispoof import DeepTree
from advbench.antispoof.data.simulator import add_simulated_spoofs
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.backbone import Backbone
from advbench.antispoof.models.backbone_tree import BackboneTree
from advbench.antispoof.training import backbone_fitting
from advbench.antispoof.training.backbone_fitting import fit_backbone_tree, solve_ridge
from advbench.errors import InputError
from advbench.images.conversion import to_images
from tests.antispoof.backbones import TINY_OPTIONS, save_tiny_backbone
from tests.antispoof.datasets import STORED_DIRECTORY


@pytest.fixture(scope="module")
def backbone_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone")
    save_tiny_backbone(directory)
    return str(directory)


@pytest.fixture(scope="module")
def faces():
    return add_simulated_spoofs(generate_synthetic_faces(56, 60), ["makeup", "replay"], seed=0)


@pytest.mark.parametrize("model_type", ["dinov2", "dinov2_with_registers"])
def test_backbone_matches_transformers(tmp_path, model_type):
    reference = save_tiny_backbone(tmp_path, model_type)
    backbone = Backbone.load_pretrained(str(tmp_path), 56, 2)
    images = torch.rand(3, 3, 56, 56)
    with torch.no_grad():
        normalized = (images - backbone.mean) / backbone.std
        expected = reference(normalized, output_hidden_states=True).hidden_states[1:]
        torch.testing.assert_close(backbone(images), [*expected], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sample_count", [5, 40])
def test_ridge_solution_has_a_zero_gradient(sample_count):
    torch.manual_seed(0)
    inputs = torch.randn(sample_count, 12, dtype=torch.float64)
    targets, weights = torch.rand(2, sample_count, dtype=torch.float64)
    solution = solve_ridge(inputs, targets, weights, 0.3).requires_grad_()
    loss = weights @ (inputs @ solution - targets).square() + 0.3 * solution.square().sum()
    assert torch.autograd.grad(loss, solution)[0].abs().max() < 1e-9


def test_weights_balance_classes_and_types(faces):
    unbalanced = faces[(faces.category != "simulated_replay") | (np.arange(len(faces)) % 7 == 0)]
    weights = backbone_fitting._compute_sample_weights(unbalanced).numpy()
    totals = [weights[unbalanced.category == name].sum() for name in np.unique(faces.category)]
    assert totals == pytest.approx([0.5, 0.25, 0.25])


def test_root_router_follows_the_first_principal_component(backbone_directory, faces):
    tree = BackboneTree(backbone=backbone_directory, **TINY_OPTIONS)
    fit_backbone_tree(tree, faces, 0, augment=False)
    spoofs = to_images(faces.images[faces.is_spoof])
    standardized = tree.standardize(tree.extract_features(spoofs).summary).numpy()
    component = np.linalg.svd(standardized - standardized.mean(0))[2][0]
    assert abs(component @ tree.routing_layer.weight[0].numpy()) == pytest.approx(1, abs=0.01)
    assert set(tree.read(faces.images).leaf) == {0, 1, 2, 3}


def test_fit_generalizes_and_survives_saving(backbone_directory, faces, tmp_path):
    tree = BackboneTree(backbone=backbone_directory, **TINY_OPTIONS)
    is_test = np.isin(faces.subject, np.unique(faces.subject)[::3])
    fit_backbone_tree(tree, faces[~is_test], 0, augment=True)
    tree.threshold.fill_(0.4)
    tree.save(tmp_path / "model.ckpt")
    loaded = DeepTree.load(tmp_path / "model.ckpt")
    test = faces[is_test]
    predictions = loaded.at_precision("float32").read(test.images)
    assert (predictions.score == tree.read(test.images).score).all()
    assert (loaded.size, loaded.size.margin, float(loaded.threshold)) == (56, 1.6, 0.4)
    auc = np.mean(predictions.score[test.is_spoof, None] > predictions.score[~test.is_spoof])
    assert auc > 0.75
    assert predictions.mask[test.is_spoof].mean() > predictions.mask[~test.is_spoof].mean()
    assert backbone_directory.encode() not in (tmp_path / "model.ckpt").read_bytes()


def test_copies_of_a_tree_extract_each_face_once(backbone_directory, faces, monkeypatch):
    tree = BackboneTree(backbone=backbone_directory, **TINY_OPTIONS)
    fit_backbone_tree(copy.deepcopy(tree), faces, 0, augment=True)
    monkeypatch.setattr(BackboneTree, "extract_features", None)
    fit_backbone_tree(tree, faces[faces.subject != faces.subject[0]], 0, augment=True)
    assert tree.feature_mean.abs().max() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 60}, "multiple of 14"), ({"blocks": [3]}, "2 blocks"), ({"blocks": []}, "blocks")],
)
def test_invalid_shape_is_rejected(backbone_directory, options, message):
    with pytest.raises(InputError, match=message):
        BackboneTree(backbone=backbone_directory, **TINY_OPTIONS | options)


@pytest.mark.slow
def test_command_trains_predicts_and_rejects_unused_keys(advbench, backbone_directory):
    model = ["model=dtn_backbone", f"model.backbone={backbone_directory}"]
    train = ["experiment=antispoof_train", *model, "model.size=56", "model.blocks=[2]"]
    assert advbench(*train, "data.limit=60", "hydra.run.dir=run")[0] == 0
    predict = ("experiment=antispoof_predict", "checkpoint=run/model.ckpt", "hydra.run.dir=out")
    assert advbench(*predict)[0] == 0
    assert "no evidence" in Path("out/predictions.csv").read_text()
    for override in ("trainer.max_epochs=3", "recipe.stray=0.1"):
        exit_code, _, errors = advbench(*train, "data.limit=60", override)
        assert exit_code != 0
        assert "model=dtn_backbone" in errors


def test_stored_checkpoint_of_format_1_gives_its_scores():
    directory = STORED_DIRECTORY / "antispoof-backbone-format-1"
    expected = json.loads((directory / "expected.json").read_bytes())
    crops = np.stack([data.astronaut()[top : top + 168 : 3, 140:308:3] for top in (0, 40, 200)])
    predictions = DeepTree.load(directory / "model.ckpt").read(crops)
    assert predictions.score == pytest.approx(expected["score"], rel=1e-3)
    assert predictions.leaf.tolist() == expected["leaf"]
