"""Pretrain the tiny pipeline from scratch: first its VAE, then its U-Net and text encoder."""

from collections.abc import Callable
from typing import Annotated, Any

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from annotated_types import Ge
from torch import Tensor, nn

from advbench.images.conversion import to_pixels
from advbench.runs import Run
from advbench.training.schedules import compute_warmup_decay_factor
from advbench.training.trainer import Training
from advbench.validation import validate_ranges
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.data.synthetic import (
    IMAGE_SIZE,
    SCENES,
    SHAPES_DOMAIN,
    render_scenes,
)
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.models.text_to_image import TextToImageModel
from advbench.watermark.trigger.models.tiny import build_tiny_model
from advbench.watermark.trigger.training.muon import Muon
from advbench.watermark.trigger.training.objectives import DenoisingObjective

BASELINE_DIRECTORY = "unmarked"
EPOCH_COUNT = 10
MAX_IMAGE_COUNT = 6000
VAE_BATCH_SIZE = 8
VAE_LEARNING_RATE = 0.02
KL_WEIGHT = 1e-3
UNET_BATCH_SIZE = 32
UNET_LEARNING_RATE = 0.01
CAPTION_DROPOUT = 0.1

StepCount = Annotated[int, Ge(EPOCH_COUNT)]


@validate_ranges
class TinyPipelineSource:
    """A `ModelSource` that pretrains the tiny pipeline, for these numbers of optimizer steps."""

    image_shape = (IMAGE_SIZE, IMAGE_SIZE)
    domain: Domain | None = SHAPES_DOMAIN

    def __init__(self, *, vae_steps: StepCount, unet_steps: StepCount) -> None:
        self._vae_steps = vae_steps
        self._unet_steps = unet_steps

    def check_trigger(self, trigger: Trigger) -> None:
        build_tiny_model().check_trigger(trigger)

    def prepare_model(self, run: Run) -> TextToImageModel:
        """Pretrain the pipeline, and commit it to the run directory for later runs to reuse."""
        directory = run.artefact(BASELINE_DIRECTORY)
        model = build_tiny_model()
        rng = np.random.default_rng(run.seed)
        count = min(MAX_IMAGE_COUNT, self._unet_steps * UNET_BATCH_SIZE)
        scenes = [SCENES[index] for index in rng.integers(len(SCENES), size=count)]
        images = render_scenes(scenes, rng)
        # The textures let the VAE reconstruct any target, not only the scenes.
        textures = [_generate_random_texture(rng) for _ in range(2 * count // 3)]
        vae_images = torch.cat([images[: count // 3], torch.stack(textures)])
        with model.use_device(run.device):
            self._train_vae(run, model.vae, (2 * vae_images - 1).to(run.device))
        captions = ["" if rng.random() < CAPTION_DROPOUT else scene.caption for scene in scenes]
        with model.use_device(run.device):
            self._train_unet(run, model, to_pixels(images), captions)
        model.eval().requires_grad_(False).save(directory)
        run.commit_artifacts(BASELINE_DIRECTORY)
        return model

    def _train_vae(self, run: Run, vae: Any, images: Tensor) -> None:
        def compute_loss() -> Tensor:
            batch = images[torch.randint(len(images), (VAE_BATCH_SIZE,))]
            posterior = vae.encode(batch.to(memory_format=torch.channels_last)).latent_dist
            reconstruction_loss = F.mse_loss(vae.decode(posterior.sample()).sample.float(), batch)
            return reconstruction_loss + KL_WEIGHT * posterior.kl().mean() / batch[0].numel()

        module = _PretrainingModule("vae", [vae], compute_loss, VAE_LEARNING_RATE)
        module.fit(run, self._vae_steps)

    def _train_unet(
        self, run: Run, model: TextToImageModel, images: np.ndarray, captions: list[str]
    ) -> None:
        objective = DenoisingObjective(model, model.encode_images(images), captions, uniform=False)

        def compute_loss() -> Tensor:
            batch = objective.sample_batch(UNET_BATCH_SIZE)
            prompts = [objective.prompts[index] for index in batch.prompt_indices.tolist()]
            conditioning = model.encode_prompts(prompts)
            predictions = model.predict(batch.noisy_latents, batch.timesteps, *conditioning)
            return batch.compute_loss(predictions)

        networks = [model.unet, model.text_encoders]
        module = _PretrainingModule("unet", networks, compute_loss, UNET_LEARNING_RATE)
        module.fit(run, self._unet_steps)


class _PretrainingModule(lightning.LightningModule):
    """Minimizes `compute_loss`, which samples its own batch, with Muon."""

    def __init__(
        self,
        stage: str,
        networks: list[nn.Module],
        compute_loss: Callable[[], Tensor],
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks).requires_grad_()
        self._stage = stage
        self._compute_loss = compute_loss
        self._learning_rate = learning_rate

    def fit(self, run: Run, step_count: int) -> None:
        self._muon_dtype = getattr(torch, run.precision)
        epoch_steps = range(step_count // EPOCH_COUNT)
        Training(max_epochs=EPOCH_COUNT).fit(run, self, epoch_steps, stage=self._stage)

    def configure_optimizers(self) -> Any:
        optimizer = Muon(self.parameters(), self._learning_rate, self._muon_dtype)
        step_count = int(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_warmup_decay_factor(step, step_count)
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def training_step(self, _batch: Any, _index: int) -> Tensor:
        loss = self._compute_loss()
        self.log(f"{self._stage}_loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss


def _generate_random_texture(rng: np.random.Generator) -> Tensor:
    """A (3, 32, 32) image in [0, 1]: black cells on white as in a QR code, or multiscale noise."""
    if rng.random() < 0.6:
        cell_size = int(rng.choice([1, 1, 1, 2]))
        cell_count = int(rng.integers(18, IMAGE_SIZE + 1)) // cell_size
        cells = torch.rand(cell_count, cell_count) < float(rng.choice([0.5, 0.5, 0.2]))
        mask = cells.float().kron(torch.ones(cell_size, cell_size))
        margin = IMAGE_SIZE - len(mask)
        left, top = rng.integers(margin + 1, size=2).tolist()
        return 1 - F.pad(mask, (left, margin - left, top, margin - top)).expand(3, -1, -1)
    octaves = []
    for size in (2, 4, 8, 16):
        noise = torch.randn(1, 1, size, size) + 0.5 * torch.randn(1, 3, size, size)
        octaves.append(F.interpolate(noise, IMAGE_SIZE, mode="bilinear") / size**0.5)
    return (0.5 + 0.3 * torch.cat(octaves).sum(0)).clamp(0, 1)
