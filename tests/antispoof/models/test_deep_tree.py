import numpy as np
import pytest
import torch

from advbench.antispoof import DeepTree
from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.images.conversion import to_images
from scripts.dense_tree import forward_dense

IMAGES_UINT8 = generate_synthetic_faces(32, 40).images
IMAGES = to_images(IMAGES_UINT8)


def build_centered_tree(**options):
    """A random tree whose routers are centered on `IMAGES`, so that they reach several leaves."""
    torch.manual_seed(0)
    tree = DeepTree(size=32, width=8, **options).eval()
    for head in tree.heads:
        torch.nn.init.normal_(head.mask.weight)
    tree.compute_routing_losses(IMAGES, torch.ones(40, dtype=torch.bool))
    tree.fit_novelty_detectors(IMAGES_UINT8, np.arange(40))
    return tree


@pytest.mark.parametrize(("depth", "variant"), [(2, "texture"), (3, "texture"), (4, "article")])
def test_outputs_and_gradients_match_the_dense_reference(depth, variant):
    tree = build_centered_tree(depth=depth, variant=variant)
    results = []
    for forward in (tree, lambda images: forward_dense(tree, images)):
        tree.zero_grad()
        output = forward(IMAGES)
        (output.logits.square().mean() + output.mask.square().mean()).backward()
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in tree.parameters()]
        results.append([*output, *gradients])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    assert len(output.leaf.unique()) >= depth


def test_each_sample_computes_one_node_per_level():
    tree = build_centered_tree()
    batch_sizes = []
    for unit in tree.units:
        unit.register_forward_hook(lambda _unit, _inputs, output: batch_sizes.append(len(output)))
    tree(IMAGES)
    assert sum(batch_sizes) == 3 * len(IMAGES)


def test_scores_are_invariant_to_fusion_and_batching_and_close_in_bfloat16():
    tree = build_centered_tree()
    expected = tree.read(IMAGES_UINT8).score
    fused_scores = tree.at_precision("float32").read(IMAGES_UINT8).score
    assert fused_scores == pytest.approx(expected, abs=1e-4)
    unbatched_scores = [tree.read(face[None]).score[0] for face in IMAGES_UINT8]
    assert expected == pytest.approx(unbatched_scores, abs=1e-5)
    bfloat16_scores = tree.at_precision("bfloat16").read(IMAGES_UINT8).score
    assert np.mean(np.abs(bfloat16_scores - expected) < 0.02) > 0.85


def test_shapes_match_the_paper():
    tree = DeepTree(size=256, width=40, depth=4, variant="article")
    assert (len(tree.units), len(tree.routers), len(tree.heads)) == (15, 7, 8)
    assert [len(router.v) for router in tree.routers] == [32 * 32 * 10] + [16 * 16 * 20] * 6
    assert tree(torch.rand(1, 3, 256, 256)).mask.shape == (1, 32, 32)


@pytest.mark.parametrize("spoof_count", [0, 1, 40])
def test_routing_losses_are_finite_for_empty_nodes_and_single_class_batches(spoof_count):
    tree = DeepTree(size=32, width=8)
    loss = tree.compute_routing_losses(IMAGES, torch.arange(40) < spoof_count).sum()
    assert loss.requires_grad == bool(spoof_count)
    if spoof_count:
        loss.backward()
    gradients = [p.grad for p in tree.parameters() if p.grad is not None]
    assert all(value.isfinite().all() for value in (loss, *tree.buffers(), *gradients))
    assert all(p.grad is None for p in tree.units.parameters())
