"""A contact sheet of samples that only the model owner can read.

One sample of a watermarked generator is enough to forge its watermark with a high-pass filter, so
such samples go into a private file, and never into a `Result`.
"""

import numpy as np
from PIL import Image, ImageDraw

from advbench.io.secrecy import write_secret_file
from advbench.runs import Run
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler

FILE_NAME = "private_samples.png"
PREVIEW_NOTE = (
    f"Samples are in {FILE_NAME}, which only you can read. No report shows them, because a "
    "watermark can be copied from a single sample."
)
MAX_SAMPLE_COUNT = 8
MAX_ROW_WIDTH = 1024
LABEL_HEIGHT = 14
MIN_SHEET_WIDTH = 160


class PrivatePreview:
    """A labeled row of at most `sample_count` samples for each generator.

    Create it before any long computation: it raises if the run directory already has the file.
    """

    def __init__(self, run: Run, sample_count: int) -> None:
        self._run = run
        self._path = run.artefact(FILE_NAME)
        self._sample_count = min(sample_count, MAX_SAMPLE_COUNT)
        self._rows: list[tuple[str, np.ndarray]] = []

    def add_row(self, label: str, generator: DiffusionModel, sampler: Sampler) -> None:
        """The noise is secret and new for each row, so no sample can be paired with another."""
        count = min(self._sample_count, max(1, MAX_ROW_WIDTH // generator.shape[1]))
        seed = self._run.progress.secret_source().getrandbits(128)
        samples = sampler.generate_samples(
            self._run.context, generator, count, purpose="preview", seed=seed, balance_classes=True
        )
        self._rows.append((label, np.concatenate(samples.images_uint8, axis=1)))

    def save(self) -> None:
        width = max(MIN_SHEET_WIDTH, *(row.shape[1] for _, row in self._rows))
        height = sum(LABEL_HEIGHT + len(row) for _, row in self._rows)
        sheet = Image.new("RGB", (width, height), "white")
        top = 0
        for label, row in self._rows:
            ImageDraw.Draw(sheet).text((1, top + 1), label, "black")
            sheet.paste(Image.fromarray(row), (0, top + LABEL_HEIGHT))
            top += LABEL_HEIGHT + len(row)
        with write_secret_file(self._path) as temporary_path:
            sheet.save(temporary_path)
