"""The Lightning module that trains the activation classifier's CNN."""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.sidechannel.models.novelty import add_noise
from advbench.sidechannel.models.trace_cnn import TraceCnn


class ActivationModule(lightning.LightningModule):
    """Cross-entropy training with Adam and noise augmentation.

    Args:
        cnn: Trained in place.
        max_noise: Half of the traces get Gaussian noise, with a standard deviation that is uniform
            from 0 to this, in trace units.
        learning_rate: Adam's, or the peak of the schedule.
        anneal: Whether to use a one-cycle schedule.
    """

    def __init__(self, cnn: TraceCnn, max_noise: float, learning_rate: float, anneal: bool) -> None:
        super().__init__()
        self.cnn = cnn
        self.max_noise = max_noise
        self.learning_rate = learning_rate
        self.anneal = anneal

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)
        if not self.anneal:
            return optimizer
        step_count = max(int(self.trainer.estimated_stepping_batches), 10)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.learning_rate, step_count)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def training_step(self, batch: list[Tensor], _index: int) -> Tensor:
        traces, labels = batch
        fractions = torch.empty_like(traces[:, :1]).uniform_(-1, 1).clamp_min(0)
        return self._compute_loss(add_noise(traces, self.max_noise * fractions), labels, "training")

    def validation_step(self, batch: list[Tensor], _index: int) -> None:
        self._compute_loss(batch[0], batch[1], "validation")

    def _compute_loss(self, traces: Tensor, labels: Tensor, stage: str) -> Tensor:
        logits = self.cnn(traces)
        loss = F.cross_entropy(logits, labels)
        accuracy = (logits.argmax(1) == labels).float().mean()
        values = {f"{stage}_loss": loss, f"{stage}_accuracy": accuracy}
        self.log_dict(values, on_step=False, on_epoch=True, batch_size=len(labels))
        return loss
