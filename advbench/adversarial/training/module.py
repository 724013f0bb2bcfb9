"""Standard training, PGD adversarial training and TRADES, as one Lightning module."""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advbench.adversarial.attacks.losses import compute_kl_loss
from advbench.adversarial.models.victim import Victim
from advbench.adversarial.training.config import ClassifierTrainingConfig
from advbench.images.augmentation import sample_crop_indices
from advbench.runtime.devices import Precision
from advbench.training.schedules import compute_warmup_decay_factor

# The largest translation, as a fraction of the image's height and width.
MAX_SHIFT = 1 / 8


class ClassifierModule(lightning.LightningModule):
    """Trains `model` on batches of uint8 (N, H, W, C) images and their (N,) labels."""

    def __init__(
        self, model: nn.Module, recipe: ClassifierTrainingConfig, precision: Precision
    ) -> None:
        super().__init__()
        self.model = model
        self._recipe = recipe
        self._precision = precision

    def configure_optimizers(self) -> Any:
        recipe = self._recipe
        step_count = int(self.trainer.estimated_stepping_batches)
        optimizer = torch.optim.AdamW(
            self.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_warmup_decay_factor(step, step_count)
        )
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def training_step(self, batch: list[Tensor], _batch_index: int) -> Tensor:
        images_uint8, labels = batch
        recipe = self._recipe
        shift = MAX_SHIFT if recipe.shift else 0
        crop_indices = sample_crop_indices(images_uint8, shift=shift, mirror=recipe.mirror)
        images = images_uint8[crop_indices].permute(0, 3, 1, 2) / 255
        if recipe.method == "trades":
            # One batch, so that batch normalization treats clean and adversarial images alike.
            all_images = torch.cat([self._generate_adversarial(images, labels), images])
            logits, clean_logits = self._compute_logits(all_images).chunk(2)
            divergence = compute_kl_loss(logits, clean_logits).mean()
            beta = recipe.method_options["beta"]
            loss = F.cross_entropy(clean_logits, labels) + beta * divergence
        else:
            if recipe.method == "pgd":
                images = self._generate_adversarial(images, labels)
            logits = self._compute_logits(images)
            loss = F.cross_entropy(logits, labels)
        values = {"loss": loss, "training_accuracy": (logits.argmax(1) == labels).float().mean()}
        self.log_dict(values, on_step=False, on_epoch=True, batch_size=len(labels))
        return loss

    def _compute_logits(self, images: Tensor) -> Tensor:
        return self.model(images.contiguous(memory_format=torch.channels_last)).float()

    def _generate_adversarial(self, images: Tensor, labels: Tensor) -> Tensor:
        ramp_steps = self._recipe.method_options["ramp"] * self.trainer.estimated_stepping_batches
        eps_fraction = min(1, (self.global_step + 1) / max(ramp_steps, 1))
        seed = int(torch.randint(2**31, ()))
        attack = self._recipe.build_attack(eps_fraction=eps_fraction, seed=seed)
        victim = Victim(self.model, precision=self._precision)
        return attack.generate_unchecked(victim, images, labels)
