"""Time `DeepTree` against its dense float32 reference, on random weights and synthetic faces."""

import copy
import timeit
from collections.abc import Callable

import numpy as np
import torch
from dense_tree import forward_dense

from advbench.antispoof.data.synthetic import generate_synthetic_faces
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.antispoof.training.config import DeepTreeTrainingConfig
from advbench.antispoof.training.module import DeepTreeModule
from advbench.images.conversion import to_images
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.devices import select_device, select_precision

DEVICE = select_device()
HAS_BFLOAT16 = select_precision("auto", DEVICE) == "bfloat16"


def measure_milliseconds(function: Callable[[], object], repeat_count: int) -> float:
    """The minimum over `repeat_count` calls and one warm-up call."""
    return 1000 * min(timeit.repeat(function, repeat=repeat_count + 1, number=1))


def compare_with_dense(tree: DeepTree, batch_size: int, repeat_count: int) -> None:
    """Print one table row per workload."""
    faces = generate_synthetic_faces(tree.size, batch_size).images
    images = to_images(faces).to(DEVICE)
    is_spoof = torch.arange(batch_size, device=DEVICE) % 2 == 0
    masks = is_spoof.view(-1, 1, 1).float()
    tree.to(DEVICE).eval()
    # This centers the routers, so that the faces reach different leaves.
    tree.compute_routing_losses(images, is_spoof)
    inference_tree = tree.at_precision()

    @torch.inference_mode()
    def predict_dense(faces: np.ndarray) -> None:
        tree.compute_log_odds(forward_dense(tree, to_images(faces).to(DEVICE))).sigmoid().cpu()

    def build_training_step(*, is_sparse: bool) -> Callable[[], None]:
        """One step of the routers and of the features."""
        model = copy.deepcopy(tree).train()
        model.units.eval()
        module = DeepTreeModule(model, DeepTreeTrainingConfig())
        optimizer = torch.optim.Adam(model.parameters(), 1e-6, fused=True)

        def run_step() -> None:
            with torch.autocast(DEVICE.type, torch.bfloat16, is_sparse and HAS_BFLOAT16):
                routing_loss = model.compute_routing_losses(images, is_spoof).sum()
                output = model(images) if is_sparse else forward_dense(model, images)
                feature_losses = module.compute_feature_losses(output, masks, is_spoof)
                loss = sum(feature_losses.values(), routing_loss)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

        return run_step

    workloads = {
        "inference, 1": (lambda: predict_dense(faces[:1]), lambda: inference_tree.read(faces[:1])),
        f"inference, {batch_size}": (
            lambda: predict_dense(faces),
            lambda: inference_tree.read(faces),
        ),
        f"training, {batch_size}": (
            build_training_step(is_sparse=False),
            build_training_step(is_sparse=True),
        ),
    }
    model_name = f"size {tree.size}, width {tree.settings['width']}"
    for name, functions in workloads.items():
        dense, sparse = (measure_milliseconds(function, repeat_count) for function in functions)
        print(f"| {model_name} | {name} | {dense:.1f} | {sparse:.1f} | {dense / sparse:.1f}× |")


if __name__ == "__main__":
    print("| model | workload, batch size | dense, ms | advbench, ms | speedup |")
    with retain_freed_memory():
        compare_with_dense(DeepTree(), 32, 9)
        compare_with_dense(DeepTree(size=256, width=40, depth=4, variant="article"), 8, 2)
