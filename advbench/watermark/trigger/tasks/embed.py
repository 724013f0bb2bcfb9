"""`trigger_watermark`: embed a trigger watermark in a text-to-image model."""

from pathlib import Path

from advbench.errors import check_argument
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.trigger.data.prompts import PromptConfig
from advbench.watermark.trigger.data.targets import RenderedTarget, TargetConfig
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.evaluation.clip_score import select_clip
from advbench.watermark.trigger.evaluation.evaluator import TriggerEvaluator
from advbench.watermark.trigger.evaluation.results.embed import build_result
from advbench.watermark.trigger.models.key import Mark, is_mark_file
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.training.config import TriggerTrainingConfig
from advbench.watermark.trigger.training.model_source import ModelSource

KEY_FILE = "trigger.json"
PIPELINE_DIRECTORY = "pipeline"


@validate_ranges
def embed_watermark(
    *,
    run: Run,
    trainer: Training,
    marking: TriggerTrainingConfig,
    sampler: Sampler,
    target: TargetConfig,
    prompts: PromptConfig,
    model: ModelSource,
    trigger_file: Path | None = None,
    public_trigger: str | None = None,
    clip: str | None = "auto",
    samples: PositiveInt = 100,
) -> Result:
    """Calibrate a threshold, fine-tune a copy of the model, verify it, and measure its fidelity.

    Args:
        run: Receives trigger.json and the watermarked pipeline.
        trainer: The number of steps and the batch size.
        marking: The loss and the optimizer.
        sampler: Generates the images for calibration and evaluation.
        target: If unset, that of an earlier trigger.json, or else a random QR code.
        prompts: The ordinary prompts, for anchoring and for evaluation.
        model: The model to watermark.
        trigger_file: A trigger.json, or a text file of one line. None generates a random trigger.
        public_trigger: A trigger that is no secret, to reproduce the paper.
        clip: A CLIP model's name or directory, "auto" or None.
        samples: The number of images for the trigger, and of decoys.
    """
    marking.check_trainer(trainer)
    trigger, rendered_target = _select_trigger_and_target(
        run, trigger_file, public_trigger, target, model.image_shape
    )
    key_path = run.artefact(KEY_FILE)
    pipeline_path = run.artefact(PIPELINE_DIRECTORY)
    clip_selection = select_clip(clip, model.domain)
    model.check_trigger(trigger)
    split = prompts.split(model.domain, trigger)

    baseline = model.prepare_model(run)
    evaluator = TriggerEvaluator(run.context, sampler, baseline, split, samples, clip_selection)
    mark = evaluator.calibrate_mark(trigger, rendered_target)
    watermarked_model = marking.train_copy(run, trainer, baseline, mark, split.anchors)
    watermarked_model.save(pipeline_path)
    mark.save(key_path)
    # The key is committed first: a pipeline without it cannot be verified.
    run.commit_artifacts(KEY_FILE, PIPELINE_DIRECTORY)

    return build_result(
        evaluator.evaluate_model(watermarked_model, mark),
        evaluator.evaluate_baseline(mark),
        evaluator.describe_setup(),
        watermarked_model.describe(),
        run.output_directory / PIPELINE_DIRECTORY,
    )


def _select_trigger_and_target(
    run: Run,
    trigger_file: Path | None,
    public_trigger: str | None,
    target: TargetConfig,
    image_shape: tuple[int, int],
) -> tuple[Trigger, RenderedTarget]:
    """An earlier trigger.json gives both, except for what the config sets explicitly."""
    # Secret, but the same after a resume.
    secret_rng = run.progress.secret_source()
    problem = "it has no effect with trigger_file; set public_trigger=null"
    check_argument(trigger_file is None or public_trigger is None, "public_trigger", problem)
    key_path = run.find_previous_artifact(KEY_FILE)
    text_path = None
    if trigger_file is not None and is_mark_file(trigger_file):
        key_path = trigger_file
    else:
        text_path = trigger_file
    earlier_mark = Mark.load(key_path) if key_path else None

    if text_path is not None:
        trigger = Trigger.from_text_file(text_path)
    elif earlier_mark is not None:
        trigger = earlier_mark.trigger
    elif public_trigger is not None:
        check_argument(public_trigger.strip(), "public_trigger", "it is empty")
        trigger = Trigger(public_trigger)
    else:
        trigger = Trigger.generate_random(secret_rng)

    if target.is_set:
        rendered = target.render(image_shape)
        is_revealed = trigger.occurs_in(target.word or rendered.qr or "")
        problem = "its text contains the trigger, and reports show the target; choose another"
        check_argument(public_trigger is not None or not is_revealed, "target", problem)
    elif earlier_mark is not None:
        rendered = RenderedTarget.from_image(
            earlier_mark.target, image_shape, earlier_mark.threshold
        )
    else:
        rendered = TargetConfig.generate_random(secret_rng).render(image_shape)
    return trigger, rendered
