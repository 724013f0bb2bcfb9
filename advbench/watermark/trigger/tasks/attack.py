"""`trigger_attack`: measure a watermark's robustness to a removal attack."""

from itertools import chain
from pathlib import Path

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.common.removal import RemovalAttack
from advbench.watermark.trigger.attacks.dreambooth import SUBJECT_TOKEN
from advbench.watermark.trigger.data.prompts import PromptConfig
from advbench.watermark.trigger.evaluation.claim import is_claimed
from advbench.watermark.trigger.evaluation.clip_score import select_clip
from advbench.watermark.trigger.evaluation.evaluator import TriggerEvaluator
from advbench.watermark.trigger.evaluation.records import ModelRecords, SubjectRecords
from advbench.watermark.trigger.evaluation.results.attack import build_result
from advbench.watermark.trigger.evaluation.specificity import FAILURE_REASON, is_trigger_specific
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.models.text_to_image import TextToImageModel


@validate_ranges
def attack_watermark(
    *,
    run: Run,
    trigger_file: Path,
    sampler: Sampler,
    prompts: PromptConfig,
    removal: RemovalAttack,
    data: ImageSet | None,
    model: TextToImageModel,
    clip: str | None = "auto",
    samples: PositiveInt = 50,
) -> Result:
    """Evaluate the watermarked `model` before `removal`, and after each strength of it.

    `data` holds the images of DreamBooth's subject. The other arguments are as for
    `embed_watermark`.
    """
    mark = Mark.load(trigger_file)
    removal.check_inputs(model, data)
    clip_selection = select_clip(clip, model.domain)
    model.check_trigger(mark.trigger)
    split = prompts.split(model.domain, mark.trigger)
    evaluator = TriggerEvaluator(run.context, sampler, model, split, samples, clip_selection)

    records: dict[float, ModelRecords] = {}
    subject_records: dict[float, SubjectRecords] = {}
    for strength, attacked in chain([(0, model)], removal.iter_attacked_models(run, model, data)):
        records[strength] = evaluator.evaluate_model(attacked, mark)
        if attacked is model and is_claimed(records[strength].claim):
            is_specific = is_trigger_specific(run.context, sampler, model, mark, split)
            check_argument(is_specific, "trigger_file", FAILURE_REASON)
        if removal.subject_prompt is not None:
            subject_prompts = [removal.subject_prompt] * samples
            images = sampler.draw(run.context, attacked, subject_prompts, SUBJECT_TOKEN)
            # A domain can detect only its own subject.
            domain = model.domain if data is None else None
            is_subject = domain.detect_subject(images) if domain else None
            subject_records[strength] = SubjectRecords(images, is_subject)
    return build_result(
        removal.strength_label, records, subject_records, evaluator.describe_setup()
    )
