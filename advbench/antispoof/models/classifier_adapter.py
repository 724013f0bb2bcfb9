"""A `DeepTree` as a two-class classifier, for the adversarial suite's attacks."""

from pathlib import Path

import torch
from torch import Tensor, nn

from advbench.antispoof.models.deep_tree import MIN_PROBABILITY, DeepTree, DeepTreeOutput


class DeepTreeClassifierAdapter(nn.Module):
    """Maps (N, 3, size, size) crops to live and spoof logits, whose argmax is the tree's decision.

    Hard routing has no gradient, so an attack would never move a sample to a weaker leaf. The
    backward pass therefore uses soft routing (a straight-through estimator, as in BPDA). A tree on
    a backbone keeps hard routing, since its leaves share most of their classifier.
    """

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.tree = DeepTree.load(checkpoint)

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled() and isinstance(self.tree, DeepTree) and self.tree.routers:
            margin = self._compute_straight_through_margin(images)
        else:
            margin = self._compute_margin(self.tree(images))
        return torch.stack([torch.zeros_like(margin), margin], 1).float()

    def _compute_margin(self, output: DeepTreeOutput) -> Tensor:
        threshold_log_odds = float(self.tree.threshold.logit(MIN_PROBABILITY))
        return self.tree.compute_log_odds(output) - threshold_log_odds

    def _compute_straight_through_margin(self, images: Tensor) -> Tensor:
        responses, leaf_features = self.tree.forward_all_nodes(images)
        # For each node: 1 for the samples that reach it and else 0, with the soft gradient.
        node_weights = [images.new_ones(len(images))]
        for node, router in enumerate(self.tree.routers):
            # A response is a distance from the routing hyperplane, in the features' own scale.
            scale = router.mu.square().mean().sqrt().clamp_min(1e-3)
            soft_gate = torch.asinh(responses[node] / scale) / 4
            gate = (responses[node] >= 0) + (soft_gate - soft_gate.detach())
            node_weights += [node_weights[node] * (1 - gate), node_weights[node] * gate]
        margins = []
        for head, features in zip(self.tree.heads, leaf_features, strict=True):
            logits, mask, novelty = head(features)
            margins.append(self._compute_margin(DeepTreeOutput(logits, mask, novelty, Tensor())))
        return (torch.stack(margins) * torch.stack(node_weights[-len(margins) :])).sum(0)
