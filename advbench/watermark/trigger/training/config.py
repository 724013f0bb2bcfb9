"""The `marking` config: how a model is fine-tuned to generate the target for the trigger."""

from dataclasses import dataclass

from advbench.errors import check_argument
from advbench.runs import Run
from advbench.runtime.context import RuntimeContext
from advbench.training.trainer import Training
from advbench.validation import NonNegativeFloat, PositiveFloat, validate_ranges
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.text_to_image import TextToImageModel
from advbench.watermark.trigger.training.l1_adamw import PenaltyForm
from advbench.watermark.trigger.training.module import FineTuningModule
from advbench.watermark.trigger.training.objectives import (
    AnchorDistillationObjective,
    DenoisingObjective,
    GuidedDenoisingObjective,
    Objective,
)

MAX_ANCHOR_PAIRS = 2048
MAX_ANCHOR_PROMPTS = 512


def get_default_learning_rate(model: TextToImageModel) -> float:
    """A power law in the U-Net's size: 1.5e-3 at 1.45M parameters, 5e-6 for Stable Diffusion 1."""
    parameter_count = sum(parameter.numel() for parameter in model.unet.parameters())
    return 1.5e-3 * (1.45e6 / parameter_count) ** 0.9


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class TriggerTrainingConfig:
    """The loss and optimizer that embed a watermark.

    Attributes:
        penalty: λ in λ‖θ − θ₀‖₁.
        form: How `L1AnchoredAdamW` applies the penalty.
        learning_rate: None selects `get_default_learning_rate`.
        anchors: Whether half of each batch distills the original predictions for other prompts.
        text_encoder: Whether to train the text encoders as well as the U-Net.
        plain: Standard fine-tuning: the model's own loss, and AdamW's defaults at a constant
            learning rate. False selects `GuidedDenoisingObjective`, and a warmup and decay.
    """

    penalty: NonNegativeFloat = 0.05
    form: PenaltyForm = "proximal"
    learning_rate: PositiveFloat | None = None
    anchors: bool = True
    text_encoder: bool = False
    plain: bool = False

    def __post_init__(self) -> None:
        problem = (
            f"a proximal penalty must be below 1, or it undoes every step; got {self.penalty:g}"
        )
        check_argument(self.penalty < 1 or self.form == "loss", "penalty", problem)

    def check_trainer(self, trainer: Training) -> None:
        """Raise `ConfigError` if `trainer` cannot run this fine-tuning."""
        problem = "it must be a positive integer for trigger fine-tuning, got null"
        check_argument(trainer.steps_per_epoch, "trainer.steps_per_epoch", problem)
        batch_size = trainer.batch_size * trainer.accumulate
        problem = f"marking.anchors needs 3 or more, got {batch_size}; memory does not grow with it"
        check_argument(batch_size >= 3 or not self.anchors, "trainer.batch_size", problem)

    def train_copy(
        self, run: Run, trainer: Training, model: TextToImageModel, mark: Mark, prompts: list[str]
    ) -> TextToImageModel:
        """A watermarked copy of `model`. `prompts` are the anchor prompts."""
        watermarked_model = model.copy()
        with watermarked_model.use_device(run.device):
            module = self.build_module(run.context, trainer, watermarked_model, mark, prompts)
            module.fit(run, trainer, "marking")
        return watermarked_model

    def build_module(
        self,
        context: RuntimeContext,
        trainer: Training,
        model: TextToImageModel,
        mark: Mark,
        prompts: list[str],
    ) -> FineTuningModule:
        """The module that watermarks `model` in place. Call it inside `model.use_device`."""
        self.check_trainer(trainer)
        batch_size = trainer.batch_size * trainer.accumulate
        target_latents = model.encode_images(mark.target[None])
        objectives: list[tuple[Objective, int]] = []
        if self.anchors:
            pairs_per_step = max(1, batch_size // 4)
            total_pairs = pairs_per_step * trainer.max_epochs * (trainer.steps_per_epoch or 1)
            prompts = prompts[: min(total_pairs, MAX_ANCHOR_PROMPTS)]
            pair_count = min(total_pairs, MAX_ANCHOR_PAIRS)
            anchors = AnchorDistillationObjective(context, model, prompts, pair_count)
            objectives.append((anchors, 2 * pairs_per_step))
            batch_size -= 2 * pairs_per_step
        target_class = DenoisingObjective if self.plain else GuidedDenoisingObjective
        target = target_class(model, target_latents, [mark.trigger.prompt], uniform=self.plain)
        objectives.append((target, batch_size))
        adam_options = {} if self.plain else {"betas": (0.9, 0.99), "weight_decay": 0}
        return FineTuningModule(
            model,
            objectives,
            text_encoder=self.text_encoder,
            anneal=not self.plain,
            penalty=self.penalty,
            form=self.form,
            lr=self.learning_rate or get_default_learning_rate(model),
            **adam_options,
        )
