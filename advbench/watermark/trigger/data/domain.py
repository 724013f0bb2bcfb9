"""Optional knowledge of a model's training distribution. Real pipelines have none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Domain:
    """Replaces the natural-image defaults for a model that was trained on a closed set of prompts.

    Attributes:
        prompts: The default for `prompts.file`.
        guidance: The default for `sampler.guidance`.
        score_prompt_following: Given uint8 (N, H, W, 3) images and their prompts, returns 1 for
            each image that matches and 0 otherwise, or None if it cannot score every prompt.
        subject_prompt: The default for DreamBooth's `removal.prompt`.
        render_subject: Given a seed, returns the images of DreamBooth's default subject.
        detect_subject: Returns whether each image shows that subject.
        note: Explains `prompt_following` in the report.
    """

    prompts: list[str]
    guidance: float
    score_prompt_following: Callable[[np.ndarray, list[str]], np.ndarray | None]
    subject_prompt: str
    render_subject: Callable[[int], np.ndarray]
    detect_subject: Callable[[np.ndarray], np.ndarray]
    note: str
