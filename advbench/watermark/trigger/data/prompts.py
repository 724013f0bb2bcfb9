"""Ordinary prompts, split into those for evaluation and those that anchor the fine-tuning."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge

from advbench.errors import check_argument
from advbench.validation import PositiveInt, validate_ranges
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.data.triggers import Trigger, read_lines

SUBJECTS = (
    *("a dog", "a black cat", "an old fisherman", "a young woman reading", "a red bicycle"),
    *("a lighthouse", "a bowl of fruit", "a steam train", "an owl", "a wooden clock"),
    *("a robot", "a horse", "a vase of tulips", "a sailing boat", "a stone bridge"),
    *("two children playing", "a cup of coffee", "a sports car"),
)
TEMPLATES = (
    *("a photo of {} at sunrise", "an oil painting of {}", "{} in the snow", "{} on a beach"),
    *("a pencil sketch of {}", "{} in a busy street at night", "a close-up of {}", "{} in fog"),
    *("{} in a forest", "a watercolour of {}", "{} under studio lights", "a cartoon of {}"),
    *("{} seen from above", "a black and white photo of {}", "{} in the rain", "a mosaic of {}"),
)
# The remaining prompts are the anchors.
MAX_EVALUATION_FRACTION = 0.7
MIN_PROMPT_COUNT = 4
MAX_FILE_BYTES = 2**26


@dataclass(frozen=True)
class PromptSplit:
    """Disjoint prompts: training uses only `anchors`. `evaluation` includes the repeats."""

    evaluation: list[str]
    anchors: list[str]


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """The source of the ordinary prompts.

    Attributes:
        file: Plain text with one prompt per line. None selects built-in prompts.
        count: The maximum number of distinct evaluation prompts.
        repeats: Images per evaluation prompt.
    """

    file: Path | None = None
    count: Annotated[int, Ge(2)] = 200
    repeats: PositiveInt = 1

    def __post_init__(self) -> None:
        if (file := self.file) is None:
            return
        check_argument(file.is_file(), "file", f"{file} is not a file")
        is_table = file.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl")
        check_argument(not is_table, "file", f"{file} is a table; use one prompt per line of text")
        check_argument(file.stat().st_size <= MAX_FILE_BYTES, "file", f"{file} exceeds 64 MB")
        count = len(set(read_lines(file, "file")))
        problem = f"{file} must have {MIN_PROMPT_COUNT} or more distinct lines, got {count}"
        check_argument(count >= MIN_PROMPT_COUNT, "file", problem)

    def split(self, domain: Domain | None, secret: Trigger | None) -> PromptSplit:
        """The same split for every seed. Reports show prompts, so any with `secret` is dropped."""
        if self.file is not None:
            prompts = [*dict.fromkeys(read_lines(self.file, "prompts.file"))]
        elif domain is not None:
            prompts = domain.prompts
        else:
            prompts = [text.format(subject) for subject, text in product(SUBJECTS, TEMPLATES)]
        prompts = [prompts[index] for index in np.random.default_rng(0).permutation(len(prompts))]
        if secret is not None:
            prompts = [prompt for prompt in prompts if not secret.occurs_in(prompt)]
        problem = f"the trigger occurs in all but {len(prompts)} of the ordinary prompts"
        check_argument(len(prompts) >= MIN_PROMPT_COUNT, "trigger_file", problem)
        count = min(self.count, int(MAX_EVALUATION_FRACTION * len(prompts)))
        return PromptSplit(prompts[:count] * self.repeats, prompts[count:])
