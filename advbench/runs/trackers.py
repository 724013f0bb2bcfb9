"""Experiment trackers. A run directory is complete without them."""

import filecmp
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from advbench.errors import InputError, get_first_line
from advbench.report.plotly_figures import build_plotly_figure
from advbench.report.wandb_process import connect_client
from advbench.results.run_format import FIGURES_DIRECTORY, get_image_path
from advbench.results.types import Result
from advbench.results.writer import serialize_plot

# W&B types every cell of a table in Python. The run directory has the complete tables.
MAX_TABLE_ROWS = 10_000


class Tracker:
    """The interface of all trackers. This base class records nothing."""

    def start(self, output_directory: Path, config: dict[str, Any]) -> None: ...

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None: ...

    def record(self, result: Result) -> None: ...

    def close(self, *, failed: bool) -> None: ...


def flatten_metrics(result: Result) -> dict[str, float]:
    """Each value, count, interval limit and caveat as a scalar of its own."""
    flat: dict[str, float] = {}
    for name, metric in result.metrics.items():
        if metric.value is not None:
            flat |= {name: metric.value, f"{name}_n": metric.n}
        if metric.ci95 is not None:
            flat[f"{name}_ci95_low"], flat[f"{name}_ci95_high"] = metric.ci95
        if metric.subject_count is not None:
            flat[f"{name}_subject_count"] = metric.subject_count
        flat |= {f"{name}_caveat_{caveat}": 1 for caveat in metric.caveats}
    return flat


class WandbTracker(Tracker):
    """Weights & Biases through its own client: Lightning's wrapper costs seconds of imports."""

    def __init__(
        self,
        *,
        mode: Literal["offline", "online"] = "offline",
        project: str = "advbench",
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: list[str] | None = None,
        dir: Path | None = None,
    ) -> None:
        self._dir = dir
        self._options: dict[str, Any] = {
            "mode": mode,
            "project": project,
            "entity": entity,
            "name": name,
            "group": group,
            "tags": tags,
        }

    def start(self, output_directory: Path, config: dict[str, Any]) -> None:
        self._call_client = connect_client(is_offline=self._options["mode"] == "offline")
        self._output_directory = output_directory.absolute()
        self._run_key = str(self._output_directory)
        directory = (self._dir or output_directory).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        error = self._call_client("start_run", self._run_key, str(directory), config, self._options)
        if error:
            raise InputError(f"logger: W&B did not start: {error.splitlines()[0]}")
        self._defined_curves: set[str] = set()

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        for name in values.keys() - self._defined_curves:
            self._call_client("define_curve", self._run_key, name, axis)
            self._defined_curves.add(name)
        self._call_client("log_values", self._run_key, {**values, axis: step})

    def record(self, result: Result) -> None:
        tables = {}
        for name, table in result.tables.items():
            rows = islice(zip(*table.values(), strict=True), MAX_TABLE_ROWS)
            tables[name] = {"columns": [*table], "rows": [list(row) for row in rows]}
        images = {
            name: [
                (
                    str(self._output_directory / get_image_path(name, row, column)),
                    f"{title}, {image.title}: {image.caption}",
                )
                for row, (title, row_images) in enumerate(gallery.items())
                for column, image in enumerate(row_images)
            ]
            for name, gallery in result.figures.items()
        }
        plots = {
            name: build_plotly_figure(serialize_plot(plot)) for name, plot in result.plots.items()
        }
        content = {
            "metrics": flatten_metrics(result),
            "tables": tables,
            "images": images,
            "plots": plots,
            "notes": [*result.notes],
        }
        self._call_client("log_result", self._run_key, content)

    def close(self, *, failed: bool) -> None:
        files_directory = self._call_client("finish_run", self._run_key, int(failed))
        media_directory = Path(files_directory, "media", "images")
        # Without hard links, as across file systems, W&B keeps its copies.
        with suppress(OSError):
            _link_duplicates(media_directory, self._output_directory / FIGURES_DIRECTORY)


def _link_duplicates(copies_directory: Path, originals_directory: Path) -> None:
    """Replace each file of `copies_directory` with a hard link to its identical original."""
    originals = list(originals_directory.iterdir())
    for copy in list(copies_directory.iterdir()):
        original = next(
            (path for path in originals if filecmp.cmp(path, copy, shallow=False)), None
        )
        if original is not None:
            link = copy.with_suffix(".link")
            link.hardlink_to(original)
            link.replace(copy)


class LightningTracker(Tracker):
    """Any Lightning logger, given as a callable that takes the run directory as `save_dir`."""

    def __init__(self, *, logger: Callable[..., Any]) -> None:
        self._create_logger = logger

    def start(self, output_directory: Path, config: dict[str, Any]) -> None:
        try:
            self._logger = self._create_logger(save_dir=str(output_directory))
        except ModuleNotFoundError as error:
            raise InputError(
                f"logger: {get_first_line(error)} For TensorBoard, install the extra `tensorboard`."
            ) from error
        self._logger.log_hyperparams(config)

    def log(self, values: Mapping[str, float], axis: str, step: int) -> None:
        self._logger.log_metrics(dict(values), step=step)

    def record(self, result: Result) -> None:
        self._logger.log_metrics(flatten_metrics(result), step=0)

    def close(self, *, failed: bool) -> None:
        self._logger.finalize("failed" if failed else "success")
