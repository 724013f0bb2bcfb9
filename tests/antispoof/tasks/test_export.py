import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from advbench.antispoof import DeepTree
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.evaluation.onnx_verification import verify_export
from advbench.antispoof.models.backbone import BackboneShape
from advbench.antispoof.models.backbone_tree import BackboneTree
from advbench.antispoof.models.onnx_export import export_to_onnx
from advbench.errors import InputError
from advbench.images.conversion import to_images
from advbench.models.onnx_networks import create_session
from tests.antispoof.datasets import STORED_DIRECTORY, read_json

OVERRIDES = ("experiment=antispoof_export", "logger=none", "hydra.run.dir=run")
FIXTURES = sorted(path.name for path in STORED_DIRECTORY.glob("antispoof-format-*"))


def build_centered_tree(**settings):
    """A tree whose routers split the returned faces between the leaves."""
    torch.manual_seed(0)
    tree = DeepTree(size=32, width=4, **settings).eval()
    faces = generate_synthetic_faces(32, 24).images
    for head in tree.heads:
        torch.nn.init.normal_(head.mask.weight)
    if tree.routers:
        tree.compute_routing_losses(to_images(faces), torch.ones(24, dtype=torch.bool))
    tree.fit_novelty_detectors(faces, np.arange(24))
    return tree, faces


@pytest.mark.parametrize("settings", [{}, {"variant": "article", "depth": 4}, {"routing": "none"}])
def test_dense_outputs_match_the_routed_outputs(settings):
    tree, faces = build_centered_tree(**settings)
    expected = tree(to_images(faces))
    assert len(expected.leaf.unique()) >= min(3, len(tree.heads))
    output = tree.compute_dense_outputs(to_images(faces))
    torch.testing.assert_close(output, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIXTURES)
def test_exported_checkpoint_reproduces_its_stored_scores(advbench, pytestconfig, name):
    directory = STORED_DIRECTORY / name
    assert advbench(*OVERRIDES, f"checkpoint={directory}/model.ckpt")[0] == 0
    assert [path.name for path in Path("run").glob("model.onnx*")] == ["model.onnx"]
    content = Path("run/model.onnx").read_bytes()
    onnx.checker.check_model(content, full_check=True)
    for text in (pytestconfig.rootpath, sys.prefix, '.py"', "advbench"):
        assert str(text).encode() not in content

    session = create_session(content, 1)
    metadata = session.get_modelmeta().custom_metadata_map
    tree = DeepTree.load(directory / "model.ckpt")
    faces = np.load(directory / "faces.npy")
    assert (int(metadata["size"]), float(metadata["margin"])) == (faces.shape[1], 1)
    assert float(metadata["threshold"]) == float(tree.threshold)
    score, is_spoof, mask = session.run(["score", "is_spoof", "mask"], {"faces": faces})
    expected_scores = np.array(read_json(directory / "scores.json"))
    assert score == pytest.approx(expected_scores, abs=1e-3)
    assert np.array_equal(is_spoof, expected_scores > float(tree.threshold))
    assert mask == pytest.approx(tree.read(faces).mask, abs=1e-3)
    assert read_json("run/metrics.json")["milliseconds_per_face"]["value"] > 0


@pytest.mark.slow
def test_verification_rejects_another_threshold_and_other_weights():
    tree, faces = build_centered_tree(depth=2)
    tree.threshold.fill_(np.median(tree.read(faces).score))
    content = export_to_onnx(tree, {})
    assert verify_export(content, tree).has_same_decision.all()
    tree.threshold.fill_(1)
    with pytest.raises(InputError, match="12 of 24 decisions differ"):
        verify_export(content, tree)
    tree.threshold.fill_(np.median(tree.read(faces).score))
    tree.heads[1].mask.bias.data += 1
    with pytest.raises(InputError, match="does not reproduce"):
        verify_export(content, tree)


@pytest.mark.slow
def test_backbone_tree_is_exported_with_its_margin():
    shape = BackboneShape(
        width=8,
        mlp_width=16,
        head_count=2,
        block_count=2,
        patch_size=14,
        prefix_count=2,
        grid_size=2,
        eps=1e-6,
    )
    tree = BackboneTree(size=28, margin=1.5, blocks=[1, 2], backbone_shape=shape)
    session = create_session(export_to_onnx(tree, {}), 1)
    assert session.get_modelmeta().custom_metadata_map["margin"] == "1.5"
    for batch_size in (1, 5):
        faces = np.random.default_rng(0).integers(0, 256, (batch_size, 28, 28, 3), np.uint8)
        (score,) = session.run(["score"], {"faces": faces})
        assert score == pytest.approx(tree.read(faces).score, abs=1e-5)
