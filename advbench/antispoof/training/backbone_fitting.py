"""Fitting a `BackboneTree` in closed form, on cached features of original and augmented faces."""

import math
from collections import defaultdict
from io import BytesIO
from itertools import batched, zip_longest
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from torch import Tensor

from advbench.antispoof.data.dataset import FaceDataset
from advbench.antispoof.models.backbone_tree import BackboneTree, FaceFeatures
from advbench.images.conversion import hash_pixels, to_images
from advbench.runs.console import track_progress
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.devices import use_exact_float32

# Further frames of one person and category add little, and each costs a pass of the backbone.
MAX_FACES_PER_GROUP = 12
MAX_FACES = 1500
BATCH_SIZE = 8
# The mask heads are fitted on patches that are pooled to this many per axis.
POOLED_GRID_SIZE = 4
MASK_RIDGE = 0.1
# Least squares fits the targets ±1, which this factor turns into log-odds.
LOG_ODDS_SCALE = 4.0


def fit_backbone_tree(tree: BackboneTree, faces: FaceDataset, seed: int, *, augment: bool) -> None:
    """Set all weights of `tree` but the backbone's, on the device that it is on."""
    faces = faces[_select_faces(faces)]
    views = [faces.images]
    if augment:
        views.append(np.stack([_augment_face(image, seed) for image in faces.images]))
    summary, patches = _extract_cached(tree, np.concatenate(views))
    weights = _compute_sample_weights(faces).repeat(len(views)) / len(views)
    is_spoof = torch.from_numpy(faces.is_spoof).repeat(len(views))
    masks = F.adaptive_avg_pool2d(torch.from_numpy(faces.masks) / 255, POOLED_GRID_SIZE)

    device = tree.device
    tree.cpu()
    mean = weights.float() @ summary
    std = (weights.float() @ (summary - mean).square()).sqrt()
    tree.feature_mean.copy_(mean)
    tree.feature_scale.copy_(1 / (std + 1e-3) / math.sqrt(len(mean)))
    standardized = tree.standardize(summary)
    _fit_routers(tree, standardized[is_spoof], weights[is_spoof].float())
    leaves = tree.find_leaves(standardized)

    ridges = (tree.settings["ridge"], tree.settings["leaf_ridge"])
    classifiers = _fit_leaves(tree, standardized, is_spoof, weights, leaves, ridges)
    for head, solution in zip(tree.heads, classifiers, strict=True):
        head.load_state_dict({"weight": solution[None, :-1], "bias": solution[-1:]})
    cell_count = POOLED_GRID_SIZE**2
    mask_heads = _fit_leaves(
        *(tree, patches.flatten(0, 2), masks.flatten().repeat(len(views))),
        weights.repeat_interleave(cell_count) / cell_count,
        leaves.repeat_interleave(cell_count),
        (MASK_RIDGE, MASK_RIDGE * ridges[1] / ridges[0]),
    )
    tree.mask_layer.load_state_dict({"weight": mask_heads[:, :-1], "bias": mask_heads[:, -1]})
    tree.to(device)


def _select_faces(faces: FaceDataset) -> np.ndarray:
    """Indices, round-robin over subjects and categories, in the order of the crops' hashes.

    That order does not depend on the other subjects, so that folds share their cached features.
    """
    groups = defaultdict(list)
    for index in sorted(range(len(faces)), key=lambda index: hash_pixels(faces.images[index])):
        groups[faces.category[index], faces.subject[index]].append(index)
    rounds = zip_longest(*(indices[:MAX_FACES_PER_GROUP] for indices in groups.values()))
    return np.array([index for row in rounds for index in row if index is not None][:MAX_FACES])


def _compute_sample_weights(faces: FaceDataset) -> Tensor:
    """(N,), with a sum of 1 that is split equally by class, dataset, type and then subject."""
    weights = np.ones(len(faces))
    parents = np.zeros(len(faces), int)
    for column in (faces.is_spoof, faces.dataset, faces.category, faces.subject, range(len(faces))):
        values = np.unique(column, return_inverse=True)[1]
        pairs, children = np.unique([parents, values], axis=1, return_inverse=True)
        weights /= np.bincount(pairs[0])[parents]
        parents = children.ravel()
    return torch.from_numpy(weights)


def _augment_face(image: np.ndarray, seed: int) -> np.ndarray:
    """Rescale, sharpen and compress, as cameras do to live faces and spoofs alike."""
    rng = Random(hash_pixels(image) + seed.to_bytes(4))
    size = round(len(image) * rng.uniform(0.4, 1.3))
    face = Image.fromarray(image).resize((size, size))
    if rng.random() < 0.4:
        face = face.filter(ImageFilter.UnsharpMask(rng.uniform(1, 2.5), rng.randint(50, 200), 0))
    file = BytesIO()
    face.save(file, "JPEG", quality=rng.randint(35, 95))
    return np.asarray(Image.open(file).resize((len(image), len(image))))


@torch.no_grad()
def _extract_cached(tree: BackboneTree, images: np.ndarray) -> FaceFeatures:
    """The features of uint8 `images` on the CPU, with patches pooled to POOLED_GRID_SIZE."""
    cache = tree.feature_cache
    hashes = [hash_pixels(image) for image in images]
    missing_indices = [index for index, digest in enumerate(hashes) if digest not in cache]
    with (
        track_progress("extracting features", len(missing_indices)) as advance,
        retain_freed_memory(),
        use_exact_float32(tree.device),
    ):
        for indices in batched(missing_indices, BATCH_SIZE, strict=False):
            summary, patches = tree.extract_features(to_images(images[[*indices]]).to(tree.device))
            pooled = F.adaptive_avg_pool2d(patches.cpu().permute(0, 3, 1, 2), POOLED_GRID_SIZE)
            rows = zip(indices, summary.cpu(), pooled.permute(0, 2, 3, 1), strict=True)
            cache |= {hashes[index]: FaceFeatures(*row) for index, *row in rows}
            advance(len(indices))
    return FaceFeatures(*map(torch.stack, zip(*(cache[digest] for digest in hashes), strict=True)))


def _fit_routers(tree: BackboneTree, spoofs: Tensor, weights: Tensor) -> None:
    """Split each node's spoofs along their first principal component: the route loss's optimum."""
    layer = tree.routing_layer
    layer.weight.zero_()
    layer.bias.zero_()
    members = [torch.ones(len(spoofs), dtype=torch.bool)]
    for node in range(len(tree.heads) - 1):
        is_member = members[node]
        if is_member.sum() > 1:
            node_weights = weights[is_member] / weights[is_member].sum()
            mean = node_weights @ spoofs[is_member]
            centered = node_weights.sqrt()[:, None] * (spoofs[is_member] - mean)
            direction = torch.linalg.eigh(centered @ centered.T).eigenvectors[:, -1] @ centered
            # An eigenvector's sign is arbitrary, and would otherwise permute the leaves.
            direction = F.normalize(direction * direction[direction.abs().argmax()].sign(), dim=0)
            layer.weight[node] = direction
            layer.bias[node] = -direction @ mean
        goes_right = layer(spoofs)[:, node] >= 0
        members += [is_member & ~goes_right, is_member & goes_right]


def _fit_leaves(
    tree: BackboneTree,
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    leaves: Tensor,
    ridges: tuple[float, float],
) -> Tensor:
    """Fit one linear model to all `targets` in [0, 1], and each leaf to what that leaves over.

    Returns:
        Each leaf's weights and then its bias, as float32 (leaves, D + 1).
    """
    inputs = F.pad(inputs.double(), [0, 1], value=1)
    signed_targets = 2 * targets.double() - 1
    shared = solve_ridge(inputs, signed_targets, weights, ridges[0])
    solutions = shared.repeat(len(tree.heads), 1)
    errors = signed_targets - inputs @ shared
    if len(tree.heads) > 1:
        for leaf in leaves.unique():
            mask = leaves == leaf
            solutions[leaf] += solve_ridge(inputs[mask], errors[mask], weights[mask], ridges[1])
    return LOG_ODDS_SCALE * solutions.float()


def solve_ridge(inputs: Tensor, targets: Tensor, weights: Tensor, ridge: float) -> Tensor:
    """The w (D,) that minimizes Σ weights × (inputs @ w − targets)² + ridge × ‖w‖²."""
    scaled = weights.sqrt()[:, None] * inputs
    scaled_targets = weights.sqrt() * targets
    is_dual = len(inputs) < inputs.shape[1]
    gram = scaled @ scaled.T if is_dual else scaled.T @ scaled
    gram.diagonal().add_(ridge)
    if is_dual:
        return torch.linalg.solve(gram, scaled_targets) @ scaled
    return torch.linalg.solve(gram, scaled_targets @ scaled)
