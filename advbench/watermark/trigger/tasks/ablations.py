"""The ablations: watermark one model several times, with different penalties, triggers or targets.

The arguments that they share are as for `embed_watermark`. The default target is a fixed QR code.
"""

from collections import Counter
from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import MinLen

from advbench.errors import check_argument
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.common.unused_settings import reject_unused
from advbench.watermark.trigger.data.prompts import PromptConfig
from advbench.watermark.trigger.data.targets import (
    RenderedTarget,
    TargetConfig,
    get_example_targets,
)
from advbench.watermark.trigger.data.triggers import Trigger, sample_random_triggers
from advbench.watermark.trigger.evaluation.clip_score import select_clip
from advbench.watermark.trigger.evaluation.evaluator import TriggerEvaluator
from advbench.watermark.trigger.evaluation.records import ModelRecords
from advbench.watermark.trigger.evaluation.results.ablations import build_result
from advbench.watermark.trigger.models.key import Mark
from advbench.watermark.trigger.models.sampling import Sampler
from advbench.watermark.trigger.training.config import TriggerTrainingConfig
from advbench.watermark.trigger.training.model_source import ModelSource

COMMON_WORD_COUNT = 3


@validate_ranges
def compare_penalties(
    *,
    run: Run,
    penalties: Annotated[list[float], MinLen(1)],
    trainer: Training,
    marking: TriggerTrainingConfig,
    sampler: Sampler,
    target: TargetConfig,
    prompts: PromptConfig,
    model: ModelSource,
    clip: str | None = "auto",
    samples: PositiveInt = 50,
) -> Result:
    """`trigger_penalty`: one watermark for each λ in `penalties`."""
    default_penalty = TriggerTrainingConfig.penalty
    reject_unused("marking.penalty", marking.penalty, default_penalty, "beside penalties")
    penalties = sorted(set(penalties))
    configs = [replace(marking, penalty=penalty) for penalty in penalties]
    marking.check_trainer(trainer)
    rendered_target = _render_target(target, model)
    evaluator = _build_evaluator(run, model, sampler, prompts, samples, clip)
    mark = evaluator.calibrate_mark(_generate_trigger(run.seed), rendered_target)
    variants = {f"{config.penalty:g}": (config, mark) for config in configs}
    records = _train_and_evaluate(run, trainer, evaluator, variants)
    x_axis = f"λ ({marking.form})", penalties
    return build_result("penalty", records, evaluator.describe_setup(), x_axis=x_axis)


@validate_ranges
def compare_wordings(
    *,
    run: Run,
    wordings: list[str],
    trainer: Training,
    marking: TriggerTrainingConfig,
    sampler: Sampler,
    target: TargetConfig,
    prompts: PromptConfig,
    model: ModelSource,
    clip: str | None = "auto",
    samples: PositiveInt = 50,
) -> Result:
    """`trigger_wording`: one watermark for each trigger template in `wordings`.

    In a template, RARE stands for a random trigger, and COMMON for the first three words of the
    first evaluation prompt.
    """
    problem = "give one or more non-empty templates, as in [RARE]"
    check_argument(wordings and all(map(str.strip, wordings)), "wordings", problem)
    marking.check_trainer(trainer)
    rendered_target = _render_target(target, model)
    evaluator = _build_evaluator(run, model, sampler, prompts, samples, clip)
    evaluation_prompts = evaluator.prompts.evaluation
    common_words = " ".join(evaluation_prompts[0].split()[:COMMON_WORD_COUNT])
    rare_word = _generate_trigger(run.seed).prompt
    texts = [each.replace("COMMON", common_words).replace("RARE", rare_word) for each in wordings]
    variants = {
        text: (marking, evaluator.calibrate_mark(Trigger(text), rendered_target)) for text in texts
    }
    records = _train_and_evaluate(run, trainer, evaluator, variants)
    overlap = _find_word_overlap(evaluation_prompts, " ".join(texts))
    return build_result("trigger", records, evaluator.describe_setup(), has_word_overlap=overlap)


@validate_ranges
def compare_targets(
    *,
    run: Run,
    trainer: Training,
    marking: TriggerTrainingConfig,
    sampler: Sampler,
    prompts: PromptConfig,
    model: ModelSource,
    clip: str | None = "auto",
    samples: PositiveInt = 50,
) -> Result:
    """`trigger_targets`: one watermark each for a portrait, an object, a QR code and a word."""
    marking.check_trainer(trainer)
    targets = {name: each.render(model.image_shape) for name, each in get_example_targets().items()}
    evaluator = _build_evaluator(run, model, sampler, prompts, samples, clip)
    trigger = _generate_trigger(run.seed)
    variants = {
        name: (marking, evaluator.calibrate_mark(trigger, each)) for name, each in targets.items()
    }
    records = _train_and_evaluate(run, trainer, evaluator, variants)
    return build_result("target", records, evaluator.describe_setup())


def _build_evaluator(
    run: Run,
    source: ModelSource,
    sampler: Sampler,
    prompts: PromptConfig,
    sample_count: int,
    clip: str | None,
) -> TriggerEvaluator:
    clip_selection = select_clip(clip, source.domain)
    split = prompts.split(source.domain, secret=None)
    baseline = source.prepare_model(run)
    return TriggerEvaluator(run.context, sampler, baseline, split, sample_count, clip_selection)


def _train_and_evaluate(
    run: Run,
    trainer: Training,
    evaluator: TriggerEvaluator,
    variants: dict[str, tuple[TriggerTrainingConfig, Mark]],
) -> dict[str, ModelRecords]:
    """Watermark a new copy of the baseline for each variant, and keep only its records."""
    records = {}
    for label, (config, mark) in variants.items():
        model = config.train_copy(run, trainer, evaluator.baseline, mark, evaluator.prompts.anchors)
        records[label] = evaluator.evaluate_model(model, mark)
        del model  # Free it before the next copy is made.
    return records


def _render_target(target: TargetConfig, source: ModelSource) -> RenderedTarget:
    return (target if target.is_set else get_example_targets()["qr"]).render(source.image_shape)


def _generate_trigger(seed: int) -> Trigger:
    """An ablation saves no watermarked model, so its trigger need not be secret."""
    return Trigger(*sample_random_triggers(1, np.random.default_rng([seed, 2])))


def _find_word_overlap(prompts: list[str], trigger_text: str) -> np.ndarray:
    """Whether each prompt has a word of `trigger_text`, ignoring words that most prompts have."""
    word_sets = [set(prompt.lower().split()) for prompt in prompts]
    counts = Counter(word for words in word_sets for word in words)
    keywords = {word for word in trigger_text.lower().split() if counts[word] <= len(prompts) / 2}
    return np.array([bool(words & keywords) for words in word_sets])
