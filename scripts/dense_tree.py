"""A reference forward pass as in the code of Liu et al. (2019): every node for every sample."""

import torch
from torch import Tensor

from advbench.antispoof.models.deep_tree import DeepTree, DeepTreeOutput


def forward_dense(tree: DeepTree, images: Tensor) -> DeepTreeOutput:
    """Compute all leaves for all `images`, and select each sample's own."""
    responses, leaf_features = tree.forward_all_nodes(images)
    goes_right = torch.stack(responses) >= 0
    indices = torch.arange(len(images), device=images.device)
    nodes = torch.zeros_like(indices)
    while nodes[0] < len(tree.routers):
        nodes = 2 * nodes + 1 + goes_right[nodes, indices]
    leaves = nodes - len(tree.routers)
    outputs = [head(features) for head, features in zip(tree.heads, leaf_features, strict=True)]
    logits, mask, novelty = map(torch.stack, zip(*outputs, strict=True))
    selection = (leaves, indices)
    return DeepTreeOutput(logits[selection], mask[selection], novelty[selection], leaves)
