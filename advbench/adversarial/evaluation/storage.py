"""Where an evaluation keeps its images, curves and reusable work."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from advbench.images import ImageSet
from advbench.io.secrecy import write_secret_file
from advbench.runs import Run
from advbench.runs.resume_state import ResumeState

# Writes one batch: its slice of the dataset, and its arrays by HDF5 dataset name.
BatchWriter = Callable[[slice, dict[str, np.ndarray]], None]


@dataclass(frozen=True, kw_only=True)
class EvaluationStorage:
    """The default stores nothing, for an evaluation outside a run.

    Attributes:
        archive_path: The HDF5 file for the clean and adversarial images.
        log_curves: Receives the points of live curves, like `Run.log`.
        resume_state: Keeps the attacked batches across an interruption.
        cache_key: Equal for the jobs of a sweep that can share their clean logits.
    """

    archive_path: Path | None = None
    log_curves: Callable[..., None] = lambda _values, **_axis: None
    resume_state: ResumeState | None = None
    cache_key: Hashable = field(default_factory=object)

    @classmethod
    def from_run(cls, run: Run, archive_name: str = "adversarial.h5") -> Self:
        """Each evaluation of `run` needs its own `archive_name`."""
        return cls(
            archive_path=run.artefact(archive_name),
            log_curves=run.log,
            resume_state=run.progress,
            cache_key=(run.get_cache_key(without="attack"), archive_name),
        )

    @contextmanager
    def open_archive(self, data: ImageSet) -> Iterator[BatchWriter]:
        """Create the archive, with one row per image of `data`."""
        if self.archive_path is None:
            yield lambda _batch_slice, _arrays: None
            return

        def write_batch(batch_slice: slice, arrays: dict[str, np.ndarray]) -> None:
            for name, values in arrays.items():
                if name not in file:
                    file.create_dataset(name, (len(data), *values.shape[1:]), values.dtype)
                file[name][batch_slice] = values

        is_secret = data.sensitivity == "secret"
        path = self.archive_path
        with (
            write_secret_file(path) if is_secret else nullcontext(path) as destination,
            h5py.File(destination, "w") as file,
        ):
            yield write_batch
