"""The watermark key, `Mark`, and its file, trigger.json."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from advbench.watermark.common.secret_files import (
    check_field,
    read_secret,
    resolve_secret_file,
    write_secret,
)
from advbench.watermark.trigger.data.similarity import compute_similarity
from advbench.watermark.trigger.data.targets import decode_qr
from advbench.watermark.trigger.data.triggers import Trigger
from advbench.watermark.trigger.models.validation import validate_mark

FORMAT_HEADER = {"kind": "trigger", "format_version": 1}
MAX_FILE_BYTES = 2**25


class Verification(NamedTuple):
    """The decision on one image. `qr` is the text that was decoded from it, if any."""

    similarity: float
    qr: str | None
    verified: bool


@dataclass(frozen=True, eq=False)
class Mark:
    """Everything that is needed to verify a watermark.

    Attributes:
        trigger: The secret prompt.
        target: The uint8 (H, W, 3) image that the watermarked model generates for it.
        qr: The text of the QR code in `target`, if it has one.
        threshold: The similarity to `target` that an image must exceed.
    """

    trigger: Trigger
    target: np.ndarray = field(repr=False)
    qr: str | None
    threshold: float

    def __post_init__(self) -> None:
        validate_mark(self.target, self.qr, self.threshold)

    def judge(self, images: np.ndarray) -> list[Verification]:
        """Verify uint8 (N, H, W, C) `images` of any size. A decoded QR text overrides the score."""
        similarities = compute_similarity(images, self.target).tolist()
        verifications = []
        for image, similarity in zip(images, similarities, strict=True):
            text = decode_qr(image) if self.qr else None
            is_verified = similarity > self.threshold if text is None else text == self.qr
            verifications.append(Verification(similarity, text, is_verified))
        return verifications

    def save(self, path: Path | str) -> None:
        """Write a new trigger.json with mode 0600."""
        png = io.BytesIO()
        Image.fromarray(self.target).save(png, "PNG")
        content = {"trigger": self.trigger.prompt, "qr": self.qr, "threshold": self.threshold}
        content["png"] = base64.b64encode(png.getvalue()).decode()
        write_secret(path, FORMAT_HEADER, content)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a trigger.json. No error quotes its content."""
        fields = read_secret(
            path, [FORMAT_HEADER], _parse_fields, kind="trigger", max_bytes=MAX_FILE_BYTES
        )
        # Constructed outside `read_secret`, which would replace the cause of a failed validation.
        return cls(*fields)


def is_mark_file(path: Path) -> bool:
    """Whether `path` is a trigger.json under any name, which must not be read as a prompt."""
    with resolve_secret_file(path, "trigger_file").open("rb") as file:
        return path.suffix.lower() == ".json" or b'"advbench"' in file.read(4096)


def _parse_fields(content: dict[str, Any]) -> tuple[Trigger, np.ndarray, str | None, float]:
    trigger = content["trigger"]
    threshold = content["threshold"]
    check_field(isinstance(trigger, str) and trigger.strip(), "trigger")
    check_field(isinstance(content["qr"], str | None), "qr")
    check_field(isinstance(threshold, float) and 0 < threshold < 1, "threshold")
    try:
        with Image.open(io.BytesIO(base64.b64decode(content["png"])), formats=["PNG"]) as png:
            target = np.asarray(png.convert("RGB"))
    except OSError, SyntaxError, Image.DecompressionBombError:
        check_field(False, "png")
    return Trigger(trigger), target, content["qr"], threshold
