"""The object through which a task reaches its settings, directory, resume state and tracker."""

import hashlib
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from advbench.errors import InputError, format_error
from advbench.io.atomic import write_json
from advbench.io.fingerprint import Fingerprint
from advbench.io.secrecy import Redactor, redact_personal_values
from advbench.report.run_report import write_report
from advbench.results import Result, writer
from advbench.results.disclosure import redact_result, select_public
from advbench.results.run_format import CONFIG_FILE, CURVES_FILE, PROVENANCE_FILE
from advbench.runs.provenance import describe_run
from advbench.runs.run_directory import RunDirectory
from advbench.runs.trackers import Tracker
from advbench.runtime import ranks
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import (
    Precision,
    select_device,
    select_precision,
    use_deterministic_cudnn,
)
from advbench.runtime.seeding import Seed
from advbench.validation import PositiveInt, validate_ranges


@validate_ranges
class Run:
    """One run of a task. Use it as a context manager, and call `finish` inside.

    Args:
        output_directory: The run directory. An interrupted run in it is resumed.
        seed: From 0 to 2³² − 1.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        precision: For gradients, training and sampling. Predictions are always float32.
        devices: The number of ranks to start on this machine.
        config: Stored as `config.yaml`. Work from another config is not resumed.
        fingerprint: The inputs that are known in advance. The run adds the files that it reads.
        previous_directories: The superseded runs of the same sweep job, newest first.
        tracker: None records to the run directory only.

    Attributes:
        context: The resolved `device`, `precision` and `seed`, for code that needs nothing else.
        progress: The `ResumeState`.
        is_resumed: Whether the directory held work to continue.
    """

    def __init__(
        self,
        output_directory: Path | str,
        *,
        seed: Seed = 0,
        device: str = "auto",
        precision: Precision = "auto",
        devices: PositiveInt = 1,
        config: Mapping[str, Any] | None = None,
        fingerprint: Fingerprint | None = None,
        previous_directories: Sequence[Path] = (),
        tracker: Tracker | None = None,
    ) -> None:
        self.output_directory = Path(output_directory).expanduser().absolute()
        self.seed = seed
        self.device = select_device(device)
        self.precision = select_precision(precision, self.device)
        self.context = RuntimeContext(self.device, self.precision, seed, precision == "auto")
        ranks.check_device_count(devices, self.device)
        self._device_count = devices

        self._unredacted_config = json.loads(json.dumps(dict(config or {}), default=str))
        self._redactor = Redactor(self._unredacted_config)
        self._config = self._redactor.redact_config(self._unredacted_config)
        self._fingerprint = fingerprint or Fingerprint([self.output_directory])
        self._input_hash = _hash_json(self._fingerprint.state_dict())
        self._directory = RunDirectory(self.output_directory, self._config, self._fingerprint)
        self._previous_directories = previous_directories
        self._tracker = tracker or Tracker()
        self._last_steps: dict[str, int] = {}
        self._is_finished = False
        self.progress = self._directory.resume_state
        self.is_resumed = False

    def check_directory_available(self) -> None:
        """Raise the `InputError` that entering would, before any model is loaded."""
        self._directory.check_available()

    def artefact(self, name: str) -> Path:
        """The staging path for the output `name`, which `finish` moves into the run directory."""
        self._directory.check_absent(name)
        return self._directory.staging_directory / name

    def commit_artifacts(self, *names: str) -> None:
        """Move complete artifacts into the run directory now, so that they survive a failure."""
        for name in names:
            self._directory.commit_path(self.artefact(name))

    def find_previous_artifact(self, name: str) -> Path | None:
        """The file `name` that this sweep job committed before its inputs changed."""
        return next(iter(self.list_previous_artifacts(name)), None)

    def list_previous_artifacts(self, name: str) -> list[Path]:
        """The file `name` of each superseded run of this sweep job that has one, newest first."""
        paths = (directory / name for directory in self._previous_directories)
        return [path for path in paths if path.exists()]

    @property
    def state(self) -> Path:
        """A directory for the task's own resume state. `finish` deletes it."""
        return self.progress.create_task_state_directory()

    def get_cache_key(self, *, without: str) -> str:
        """A key that is equal for jobs whose inputs and config differ only in the key `without`."""
        config = self._unredacted_config | {without: None, "logger": None}
        return _hash_json([self._input_hash, config])

    def log(self, values: Mapping[str, float], **axis: int) -> None:
        """Add a point to curves. The one keyword names the x-axis: `log({"loss": x}, step=3)`."""
        ((name, step),) = axis.items()
        point = {"axis": name, "x": step, "values": dict(values)}
        with (self._directory.staging_directory / CURVES_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(point) + "\n")
        self._tracker.log(values, name, step)
        self._last_steps[name] = step

    def get_last_step(self, axis: str) -> int:
        """The latest x value that was logged along `axis`, or 0."""
        return self._last_steps.get(axis, 0)

    def finish(self, result: Result) -> Result:
        """Write `result` and its report, and return it as written: without secret config values."""
        result = redact_result(result, self._redactor)
        staging_directory = self._directory.staging_directory
        duration = {"seconds": round(time.monotonic() - self._start_time, 2)}
        provenance = {**self._provenance, **result.provenance, **duration}
        write_json(staging_directory / PROVENANCE_FILE, provenance)
        shutil.copy(self.output_directory / CONFIG_FILE, staging_directory)
        writer.write_details(staging_directory, result)
        metrics_path = staging_directory / "metrics.pending"
        writer.write_metrics(metrics_path, result.metrics)
        write_report(staging_directory, metrics_path=metrics_path)
        self._directory.commit_all(metrics_path)
        self._is_finished = True
        shutil.rmtree(staging_directory)
        self._tracker.record(select_public(result))
        return result

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._directory.lock())
            self._directory.initialize(self._previous_directories)
            self.is_resumed = self.progress.has_work()
            self._start_time = time.monotonic()
            self._provenance = describe_run(self.context)
            write_json(self.output_directory / PROVENANCE_FILE, self._provenance)
            stack.enter_context(self._fingerprint.record())
            stack.enter_context(ranks.spawn_workers(self._device_count))
            stack.enter_context(use_deterministic_cudnn(self.device))
            self._provenance["devices"] = ranks.get_world_size()
            self._tracker.start(self.output_directory, redact_personal_values(self._config))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._exit_stack:
            if error is not None and not self._is_finished:
                is_interrupt = isinstance(error, KeyboardInterrupt)
                message = "interrupted" if is_interrupt else format_error(error)
                with suppress(OSError):  # The cause may be a full disk.
                    self._directory.record_failure(
                        self._redactor.redact(message), is_input_error=isinstance(error, InputError)
                    )
            self._tracker.close(failed=not self._is_finished)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another rank receives only the context, so that it cannot write to the run."""
        return RuntimeContext, (), vars(self.context)


def _hash_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
