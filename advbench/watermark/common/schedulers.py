"""Build diffusers sampling schedulers over the noise schedule that a model was trained with."""

from typing import Any

from advbench.errors import check_argument

MIN_TIMESTEP_COVERAGE = 0.9


def convert_scheduler(scheduler_class: Any, source_scheduler: Any, **options: Any) -> Any:
    """A `scheduler_class` with the config of `source_scheduler`, overridden by `options`.

    The betas are passed as values, because `scheduler_class` may not implement their formula.
    """
    betas = source_scheduler.betas.tolist()
    return scheduler_class.from_config(source_scheduler.config, trained_betas=betas, **options)


def build_strided_scheduler(
    scheduler_class: Any, source_scheduler: Any, steps: int, **options: Any
) -> Any:
    """A DDIM or DDPM scheduler with `steps` evenly spaced timesteps of `source_scheduler`."""
    timestep_count = len(source_scheduler.betas)
    steps = min(steps, timestep_count)
    stride = timestep_count // steps
    # diffusers rounds the stride down, so 600 steps would treat pure noise as timestep 599.
    check_argument(
        steps * stride >= MIN_TIMESTEP_COVERAGE * timestep_count,
        "sampler.steps",
        f"{steps} equal strides skip the last {timestep_count - steps * stride} of the model's "
        f"{timestep_count} timesteps; use {timestep_count // (stride + 1)} or "
        f"{timestep_count // stride}",
    )
    # The gaps of "linspace" differ from the constant stride that DDIM's step assumes.
    if source_scheduler.config.get("timestep_spacing") == "linspace":
        options["timestep_spacing"] = "trailing"
    scheduler = convert_scheduler(scheduler_class, source_scheduler, **options)
    scheduler.set_timesteps(steps)
    scheduler.timesteps = scheduler.timesteps[:steps].clamp_max(timestep_count - 1)
    return scheduler
