"""The secret prompt, and random prompts of the same form."""

import string
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom
from typing import Self

import numpy as np

from advbench.errors import ConfigError, check_argument
from advbench.watermark.common.secret_files import resolve_secret_file

# 16 letters are 75 bits. They are lowercase because CLIP's tokenizer lowercases its input.
ALPHABET = string.ascii_lowercase
TRIGGER_LENGTH = 16
MAX_TEXT_FILE_BYTES = 4096


@dataclass(frozen=True)
class Trigger:
    """The secret prompt. No error message or `repr` contains `prompt`."""

    prompt: str = field(repr=False)

    def __post_init__(self) -> None:
        check_argument(self.prompt.strip(), "trigger_file", "the trigger is empty")

    @property
    def has_random_form(self) -> bool:
        """Whether `generate_random` could return this prompt, which then describes nothing."""
        return len(self.prompt) == TRIGGER_LENGTH and set(self.prompt) <= set(ALPHABET)

    def occurs_in(self, text: str) -> bool:
        """Whether `text` contains the prompt, ignoring case and spacing as the tokenizer does."""
        return " ".join(self.prompt.lower().split()) in " ".join(text.lower().split())

    @classmethod
    def generate_random(cls, rng: Random | None = None) -> Self:
        """Uses system entropy by default: a trigger derived from `seed` would not be secret."""
        return cls("".join((rng or SystemRandom()).choices(ALPHABET, k=TRIGGER_LENGTH)))

    @classmethod
    def from_text_file(cls, path: Path) -> Self:
        """Read a file that has exactly one non-empty line."""
        path = resolve_secret_file(path, "trigger_file")
        problem = f"{path} is larger than {MAX_TEXT_FILE_BYTES} bytes, the limit for a prompt"
        check_argument(path.stat().st_size <= MAX_TEXT_FILE_BYTES, "trigger_file", problem)
        lines = read_lines(path, "trigger_file")
        problem = f"{path} must have 1 non-empty line, got {len(lines)}"
        check_argument(len(lines) == 1, "trigger_file", problem)
        return cls(lines[0])


def sample_random_triggers(count: int, rng: np.random.Generator) -> list[str]:
    """Seeded prompts of a random trigger's form, such as a brute-force search would try."""
    return ["".join(letters) for letters in rng.choice([*ALPHABET], (count, TRIGGER_LENGTH))]


def read_lines(path: Path, key: str) -> list[str]:
    """The stripped, non-empty lines of a UTF-8 file. `key` is the config key for errors."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ConfigError(key, f"{path} is not UTF-8 text; convert it") from None
    return [line.strip() for line in lines if line.strip()]
