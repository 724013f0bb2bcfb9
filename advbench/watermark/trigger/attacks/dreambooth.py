"""DreamBooth (Ruiz et al., 2022), as an attacker would run it on a watermarked model."""

from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, MinLen

from advbench.errors import check_argument
from advbench.images import ImageSet, InputPreprocessing
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import PositiveFloat, PositiveInt, validate_ranges
from advbench.watermark.common.removal import AttackedModels, RemovalAttack
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel
from advbench.watermark.trigger.training.config import get_default_learning_rate
from advbench.watermark.trigger.training.module import FineTuningModule
from advbench.watermark.trigger.training.objectives import DenoisingObjective

SUBJECT_TOKEN = "sks"
PRIOR_IMAGE_COUNT = 32
# The default learning rate is this fraction of the watermark's, and at least the value that is
# common for DreamBooth on Stable Diffusion.
LEARNING_RATE_RATIO = 0.1
MIN_LEARNING_RATE = 2e-6


@validate_ranges
class DreamBoothAttack(RemovalAttack):
    """Fine-tune the whole U-Net on the subject in `data`, or else on that of the model's domain.

    Args:
        steps: Each step count is a separate fine-tuning of the watermarked model.
        prompt: Describes the subject with the word "sks". None selects the domain's.
        learning_rate: None selects one by the U-Net's size.
        batch_size: Half of each batch is prior preservation: the model's own images for the
            prompt without "sks".
    """

    strength_label = "steps of DreamBooth"
    model_types = (TextToImageModel,)
    uses_data = True

    def __init__(
        self,
        *,
        steps: Annotated[list[PositiveInt], MinLen(1)],
        prompt: str | None = None,
        learning_rate: PositiveFloat | None = None,
        batch_size: Annotated[int, Ge(2)] = 4,
    ) -> None:
        is_valid = prompt is None or SUBJECT_TOKEN in prompt.split()
        check_argument(is_valid, "prompt", f"it must contain the word {SUBJECT_TOKEN}")
        self.subject_prompt = prompt
        self._step_counts = steps
        self._learning_rate = learning_rate
        self._batch_size = batch_size

    def check_inputs(self, model: Any, data: ImageSet | None) -> None:
        """Without `data`, this also defaults `subject_prompt` to that of the model's domain."""
        super().check_inputs(model, data)
        if data is None:
            check_argument(model.domain, "data.path", "DreamBooth needs images of its subject")
            self.subject_prompt = self.subject_prompt or model.domain.subject_prompt
        problem = f"describe the subject in data.path, as in 'a photo of {SUBJECT_TOKEN} dog'"
        check_argument(self.subject_prompt, "removal.prompt", problem)

    def iter_attacked_models(self, run: Run, model: Any, data: ImageSet | None) -> AttackedModels:
        self.check_inputs(model, data)
        if data is None:
            images = model.domain.render_subject(run.seed)
        else:
            preprocessing = InputPreprocessing(model.image_shape, interpolation="bicubic")
            images = np.concatenate([batch for _, batch in data.iter_batches(preprocessing)])
        prompt = str(self.subject_prompt)
        prompts = [prompt] * len(images)
        class_prompt = " ".join(word for word in prompt.split() if word != SUBJECT_TOKEN)
        prior_prompts = [class_prompt] * PRIOR_IMAGE_COUNT
        with model.use_device(run.device):
            latents = model.encode_images(images)
            prior_latents = Sampler().generate_latents(
                run.context, model, prior_prompts, "prior preservation"
            )
        default_rate = LEARNING_RATE_RATIO * get_default_learning_rate(model)
        learning_rate = self._learning_rate or max(default_rate, MIN_LEARNING_RATE)
        subject_size = self._batch_size // 2

        for step_count in self._step_counts:
            attacked = model.copy()
            with attacked.use_device(run.device):
                subject = DenoisingObjective(attacked, latents, prompts, uniform=True)
                prior = DenoisingObjective(attacked, prior_latents, prior_prompts, uniform=True)
                objectives = [(subject, subject_size), (prior, self._batch_size - subject_size)]
                module = FineTuningModule(
                    attacked, objectives, penalty=0, form="loss", lr=learning_rate
                )
                module.fit(run, Training(max_epochs=1, steps_per_epoch=step_count), "dreambooth")
            yield step_count, attacked
