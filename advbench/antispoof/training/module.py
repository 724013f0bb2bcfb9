"""The training loop: a patch phase, then alternating router and feature steps on whole faces."""

from typing import Any

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.antispoof.data.dataset import FaceDataset
from advbench.antispoof.models.backbone_tree import BackboneTree
from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.models.deep_tree import DeepTree, DeepTreeOutput
from advbench.antispoof.training.augmentation import crop_batch
from advbench.antispoof.training.backbone_fitting import fit_backbone_tree
from advbench.antispoof.training.config import DeepTreeTrainingConfig, reject_changed_fields
from advbench.antispoof.training.sampler import BalancedBatchLoader
from advbench.errors import check_argument
from advbench.runs import Run
from advbench.runtime import ranks
from advbench.training.schedules import compute_warmup_decay_factor
from advbench.training.trainer import Training

# The patch size, as a fraction of the face's.
PATCH_FRACTION = 1 / 3
# For the pretrained weights after the patch phase; at the full rate, whole faces overwrite them.
FINE_TUNING_LR_FACTOR = 0.02
# The maximum number of live faces on which the novelty detectors are fitted.
MAX_NOVELTY_SAMPLES = 1000


def fit_deep_tree(
    run: Run, trainer: Training, recipe: DeepTreeTrainingConfig, tree: SpoofTree, faces: FaceDataset
) -> None:
    """Train `tree` in place on `faces`, and leave it in evaluation mode on the run's device."""
    if isinstance(tree, BackboneTree):
        reject_changed_fields(trainer, "trainer")
        fit_backbone_tree(tree.to(run.device), faces, run.seed, augment=recipe.augment)
        return
    assert isinstance(tree, DeepTree)
    problem = "must be 1 for this model; increase trainer.batch_size instead"
    check_argument(trainer.accumulate == 1, "trainer.accumulate", problem)
    module = DeepTreeModule(tree, recipe)
    trainer.fit(run, module, BalancedBatchLoader(faces, trainer))
    if module.is_patch_phase:  # `max_minutes` stopped the training early.
        tree.copy_path_to_all_nodes()
    live_indices = np.random.default_rng(run.seed).permutation(np.flatnonzero(~faces.is_spoof))
    live = faces[live_indices[:MAX_NOVELTY_SAMPLES]]
    tree.eval().to(run.device).fit_novelty_detectors(live.images, live.subject)


class DeepTreeModule(lightning.LightningModule):
    """Trains `tree` on a `BalancedBatchLoader`, with feature and router optimizers."""

    remembered = ("_step", "is_patch_phase")

    def __init__(self, tree: DeepTree, recipe: DeepTreeTrainingConfig) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.tree = tree
        self.is_patch_phase = recipe.patch_share > 0
        self._recipe = recipe
        self._step = 0

    def configure_optimizers(self) -> Any:
        tree = self.tree
        learning_rate = self._recipe.learning_rate
        mask_parameters = [p for head in tree.heads for p in head.mask.parameters()]
        class_parameters = [p for head in tree.heads for p in head.classes.parameters()]
        # The patch phase trains the first group only.
        groups = [
            {"params": [*tree.units.parameters(), *mask_parameters]},
            {"params": class_parameters},
        ]
        self._feature_optimizer = torch.optim.Adam(groups, learning_rate, fused=True)
        self._router_optimizer = None
        if not tree.routers or tree.routing == "random":
            return self._feature_optimizer
        names = ("v", "compress") if self._recipe.learn_compression else ("v",)
        router_parameters = [getattr(router, name) for router in tree.routers for name in names]
        self._router_optimizer = torch.optim.Adam(router_parameters, learning_rate, fused=True)
        return [self._feature_optimizer, self._router_optimizer]

    def training_step(self, batch: list[Tensor], _batch_index: int) -> Tensor:
        images_uint8, masks, is_spoof = batch
        recipe = self._recipe
        tree = self.tree
        step_count = int(self.trainer.estimated_stepping_batches)
        patch_step_count = int(recipe.patch_share * step_count)
        if self.is_patch_phase and self._step == patch_step_count:
            self.is_patch_phase = False
            tree.copy_path_to_all_nodes()
            self._feature_optimizer.state.clear()

        if self.is_patch_phase:
            self._set_learning_rates(self._step, patch_step_count)
            # A patch covers an integer number of mask cells.
            cell_count = max(1, round(PATCH_FRACTION * tree.mask_size))
            patch_size = cell_count * tree.size // tree.mask_size
            images, masks = crop_batch(images_uint8, masks, patch_size, recipe.augment)
            losses = {"patch_loss": self._compute_mask_loss(tree.predict_patch_mask(images), masks)}
        else:
            self._set_learning_rates(self._step - patch_step_count, step_count - patch_step_count)
            if patch_step_count:
                self._feature_optimizer.param_groups[0]["lr"] *= FINE_TUNING_LR_FACTOR
            # Freeze pretrained batch norm statistics: a node gets too few and too similar faces.
            tree.units.train(not patch_step_count)
            images, masks = crop_batch(images_uint8, masks, None, recipe.augment)
            if tree.routers and self._step % recipe.route_every == 0:
                self._train_routers(images, is_spoof)
            output = tree(images, random_route_probability=recipe.stray)
            losses = self.compute_feature_losses(output, masks, is_spoof)

        loss = torch.stack([*losses.values()]).sum()
        self._update_weights(self._feature_optimizer, loss)
        self._log_losses(**losses)
        self._step += 1
        return loss.detach()

    def compute_feature_losses(
        self, output: DeepTreeOutput, masks: Tensor, is_spoof: Tensor
    ) -> dict[str, Tensor]:
        """The weighted losses by curve name, for (N, H, W) target `masks` in [0, 1]."""
        class_loss = self._recipe.class_weight * F.cross_entropy(output.logits, is_spoof.long())
        return {"class_loss": class_loss, "mask_loss": self._compute_mask_loss(output.mask, masks)}

    def _compute_mask_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        target = F.interpolate(target[:, None], prediction.shape[1:], mode="area")[:, 0]
        is_l1 = self.tree.variant == "article"
        loss_function = F.l1_loss if is_l1 else F.binary_cross_entropy_with_logits
        return self._recipe.mask_weight * loss_function(prediction, target)

    def _set_learning_rates(self, phase_step: int, phase_step_count: int) -> None:
        learning_rate = self._recipe.learning_rate
        if self._recipe.anneal:
            learning_rate *= compute_warmup_decay_factor(phase_step, phase_step_count)
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate

    def _train_routers(self, images: Tensor, is_spoof: Tensor) -> None:
        route_loss, unique_loss = self.tree.compute_routing_losses(images, is_spoof)
        # Without normalization, these losses would dominate the plot's y-axis.
        feature_count = sum(len(router.v) for router in self.tree.routers)
        self._log_losses(
            route_loss_per_feature=route_loss / feature_count,
            unique_loss_per_feature=unique_loss / feature_count,
        )
        if self._router_optimizer:
            loss = self._recipe.route_weight * route_loss + self._recipe.unique_weight * unique_loss
            self._update_weights(self._router_optimizer, loss)

    def _log_losses(self, **losses: Tensor) -> None:
        self.log_dict(losses, on_step=False, on_epoch=True, batch_size=1)

    def _update_weights(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        if loss.requires_grad:  # A batch may have no sample of the routing class.
            with torch.autocast(self.device.type, enabled=False):
                loss.backward()
        if ranks.get_world_size() > 1:  # Each rank's samples visit different nodes.
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            for parameter in parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            ranks.average(parameter.grad for parameter in parameters)
        optimizer.step()
        self.tree.zero_grad()
        # Autocast caches low-precision copies of the weights, which the step has invalidated.
        torch.clear_autocast_cache()
