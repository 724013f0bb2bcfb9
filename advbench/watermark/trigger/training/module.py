"""The Lightning module that fine-tunes a text-to-image model, with an L1 penalty on its drift."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lightning
import torch
from torch import Tensor

from advbench.runs import Run
from advbench.runtime import ranks
from advbench.training.schedules import compute_warmup_decay_factor
from advbench.training.trainer import Training
from advbench.watermark.trigger.models.text_to_image import Conditioning, TextToImageModel
from advbench.watermark.trigger.training.l1_adamw import L1AnchoredAdamW
from advbench.watermark.trigger.training.objectives import DenoisingBatch, Objective


class FineTuningModule(lightning.LightningModule):
    """Minimizes a sum of objectives, in micro-batches, so that memory is independent of batch size.

    Args:
        model: Trained in place. Build and fit the module inside `model.use_device`.
        objectives: Each objective, with its number of samples per step.
        text_encoder: Whether to train the text encoders as well as the U-Net.
        anneal: Whether the learning rate has a warmup and a decay.
        optimizer_options: For `L1AnchoredAdamW`, including `lr`.
    """

    def __init__(
        self,
        model: TextToImageModel,
        objectives: Sequence[tuple[Objective, int]],
        *,
        text_encoder: bool = False,
        anneal: bool = False,
        **optimizer_options: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        networks = [model.unet, *model.text_encoders] if text_encoder else [model.unet]
        self.networks = torch.nn.ModuleList(networks).requires_grad_()
        # Not registered as a submodule, which Lightning would save and move: the VAE is unused,
        # and the objectives need the noise schedule on its current device.
        self.model: TextToImageModel
        object.__setattr__(self, "model", model)
        self._objectives = objectives
        self._anneal = anneal
        self._optimizer_options = optimizer_options
        self._prompts = [prompt for objective, _ in objectives for prompt in objective.prompts]
        self._conditioning = None if text_encoder else model.precompute_conditioning(self._prompts)

    def fit(self, run: Run, trainer: Training, stage: str) -> None:
        """Train for the epochs and steps of `trainer`, and freeze the model again."""
        self._use_bfloat16 = run.precision == "bfloat16"
        epoch_steps = range(trainer.steps_per_epoch or 1)
        # The objectives' sample counts already include `trainer.accumulate`.
        replace(trainer, accumulate=1).fit(run, self, epoch_steps, stage=stage)
        self.eval()
        self._optimizer.release_parameters()

    def configure_optimizers(self) -> L1AnchoredAdamW:
        self._optimizer = L1AnchoredAdamW([*self.parameters()], **self._optimizer_options)
        return self._optimizer

    def zero_grad(self, set_to_none: bool = True) -> None:
        """A no-op: Lightning's initial call would detach the gradients from the flat buffer."""

    def on_train_start(self) -> None:
        self.eval()  # The anchors' targets were computed without dropout.
        self._step_count = int(self.trainer.estimated_stepping_batches)

    def training_step(self, _batch: Any, _index: int) -> Tensor:
        if self._anneal:
            factor = compute_warmup_decay_factor(self.global_step, self._step_count)
            self._optimizer.param_groups[0]["lr"] = factor * self._optimizer_options["lr"]
        # An even size keeps each conditional sample with its unconditional one.
        size = max(2, self.model.get_micro_batch_size(2) // 2 * 2)
        with torch.autocast(self.device.type, enabled=False):
            micro_batches = zip(
                *(column.split(size) for column in self._sample_batch()), strict=True
            )
            losses = [self._backpropagate(DenoisingBatch(*columns)) for columns in micro_batches]
            loss = torch.stack(losses).sum()
            ranks.average([self._optimizer.gradients])
            self.optimizers().step()  # type: ignore[union-attr]
        self.log("fine_tuning_loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def _sample_batch(self) -> DenoisingBatch:
        """The objectives' batches, concatenated, with indices into `self._prompts`."""
        batches = []
        offset = 0
        for objective, size in self._objectives:
            batch = objective.sample_batch(size)
            batches.append(batch._replace(prompt_indices=batch.prompt_indices + offset))
            offset += len(objective.prompts)
        return DenoisingBatch(*map(torch.cat, zip(*batches, strict=True)))

    def _backpropagate(self, batch: DenoisingBatch) -> Tensor:
        # Cached bfloat16 copies of the weights would be stale after the optimizer step.
        with torch.autocast(
            self.device.type, torch.bfloat16, self._use_bfloat16, cache_enabled=False
        ):
            conditioning = self._get_conditioning(batch.prompt_indices)
            predictions = self.model.predict(batch.noisy_latents, batch.timesteps, *conditioning)
        loss = batch.compute_loss(predictions)
        loss.backward()
        return loss.detach()

    def _get_conditioning(self, indices: Tensor) -> Conditioning:
        conditioning = self._conditioning
        if conditioning is None:  # The text encoder is being trained.
            unique_indices, indices = indices.unique(return_inverse=True)
            prompts = [self._prompts[index] for index in unique_indices.tolist()]
            conditioning = self.model.encode_prompts(prompts)
        return tuple(tensor[indices] for tensor in conditioning)
