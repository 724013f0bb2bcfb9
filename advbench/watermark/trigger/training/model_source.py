"""Where the model that is to be watermarked comes from: `model.name`, or pretraining."""

from typing import Protocol

from advbench.runs import Run
from advbench.watermark.common.unused_settings import reject_unused
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.models.loading import load_optional_pipeline
from advbench.watermark.trigger.models.text_to_image import TextToImageModel

# The defaults in configs/experiment/_trigger.yaml.
DEFAULT_VAE_STEPS = 2500
DEFAULT_UNET_STEPS = 3000


class ModelSource(Protocol):
    """Lets a task validate its inputs before `prepare_model`, which can take minutes."""

    image_shape: tuple[int, int]
    domain: Domain | None

    def check_trigger(self, trigger: Trigger) -> None:
        """Raise `ConfigError` if the model cannot encode `trigger`."""

    def prepare_model(self, run: Run) -> TextToImageModel:
        """The trained model, without a watermark."""


class PretrainedSource:
    """The source of a model that is already trained."""

    def __init__(self, model: TextToImageModel) -> None:
        self.image_shape = model.image_shape
        self.domain = model.domain
        self._model = model

    def check_trigger(self, trigger: Trigger) -> None:
        self._model.check_trigger(trigger)

    def prepare_model(self, run: Run) -> TextToImageModel:
        return self._model


def select_model_source(
    *, name: str | None = None, variant: str | None = None, vae_steps: int, unet_steps: int
) -> ModelSource:
    """The pipeline `name`, or without one the tiny pipeline, to be pretrained for these steps."""
    if name is not None:
        reject_unused("vae_steps", vae_steps, DEFAULT_VAE_STEPS, "with model.name")
        reject_unused("unet_steps", unet_steps, DEFAULT_UNET_STEPS, "with model.name")
    if model := load_optional_pipeline(name=name, variant=variant):
        return PretrainedSource(model)
    from advbench.watermark.trigger.training.pretraining import TinyPipelineSource

    return TinyPipelineSource(vae_steps=vae_steps, unet_steps=unet_steps)
