"""A run directory's life cycle: locked, filled below `unfinished/`, then committed."""

import glob
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from advbench.errors import InputError
from advbench.io.atomic import TEMPORARY_PREFIX, write_text
from advbench.io.fingerprint import Fingerprint
from advbench.results import run_format
from advbench.results.run_format import CONFIG_FILE, CURVES_FILE, ERROR_FILE, METRICS_FILE
from advbench.runs.resume_state import (
    COMMITTED_FLAG,
    REJECTED_FLAG,
    RESUME_DIRECTORY,
    TASK_STATE_DIRECTORY,
    ResumeState,
    remove_path,
)

# An unfinished run has these, and overwrites them when it resumes.
METADATA_FILES = (CONFIG_FILE, run_format.PROVENANCE_FILE, ERROR_FILE)
RESULT_FILES = (
    METRICS_FILE,
    run_format.INDEX_FILE,
    run_format.GATE_FILE,
    run_format.REPORT_FILE,
    "samples.csv",
    CURVES_FILE,
    run_format.PLOTS_FILE,
    run_format.FIGURES_DIRECTORY,
)
CONFLICT_HINT = "choose another directory (hydra.run.dir, or hydra.sweep.dir for a sweep)"


class RunDirectory:
    """Decides whether a directory can be used or resumed, and moves finished files into it.

    It never overwrites a file that another run or the user put there.

    Args:
        path: The absolute path of the run directory.
        config: The redacted config, as plain JSON values.
        fingerprint: The run's inputs.
    """

    def __init__(self, path: Path, config: dict[str, Any], fingerprint: Fingerprint) -> None:
        self.path = path
        self.staging_directory = path / run_format.STAGING_DIRECTORY
        self.resume_state = ResumeState(self.staging_directory, fingerprint)
        self._config = config

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory, and exclude other processes from it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"another run is writing to {self.path}; {CONFLICT_HINT}") from None
        with lock:
            yield

    def check_available(self) -> None:
        """Raise `InputError` if running here would destroy results or resumable work."""
        self.check_absent(*RESULT_FILES)
        has_config = (self.path / CONFIG_FILE).exists()
        if not (self.resume_state.exists() or (has_config and self.staging_directory.is_dir())):
            self.check_absent(*METADATA_FILES)
            if any(self.staging_directory.glob("*")):
                self.check_absent(self.staging_directory.name)
        elif (conflict := self._find_conflict()) and not self.resume_state.is_replaceable():
            raise InputError(
                f"{self.path} holds an interrupted run with {conflict}; {CONFLICT_HINT}"
            )

    def check_absent(self, *names: str) -> None:
        """Raise `InputError` if one of `names` exists, unless this same run committed it."""
        for name in names:
            is_committed = self.resume_state.has_flag(COMMITTED_FLAG + glob.escape(name))
            if (self.path / name).exists() and not is_committed:
                raise InputError(f"{self.path} already holds {name}; {CONFLICT_HINT}")

    def initialize(self, previous_directories: Sequence[Path]) -> None:
        """Keep the stored work that is still valid, and write `config.yaml`."""
        self.check_available()
        self.staging_directory.mkdir(exist_ok=True)
        state = self.resume_state
        if self._find_conflict():
            state.discard(keep_steps=self._has_valid_steps())
        elif state.has_work():
            state.load_fingerprint()
        self._clear_staging_directory()
        for directory in previous_directories:
            state.inherit_secrets(directory / self.staging_directory.name)
        state.save_fingerprint()
        state.clear_flag(REJECTED_FLAG)
        (self.path / ERROR_FILE).unlink(missing_ok=True)
        config = yaml.safe_dump(self._config, sort_keys=False, allow_unicode=True)
        write_text(self.path / CONFIG_FILE, config)

    def commit_path(self, path: Path) -> None:
        """Move a staged file or directory in, over what this run committed before a resume."""
        self.resume_state.save_fingerprint()
        self._move_path(path)

    def commit_all(self, metrics_path: Path) -> None:
        """Move all staged files in. `metrics_path` comes last, and marks the run as finished."""
        excluded_names = (metrics_path.name, RESUME_DIRECTORY, TASK_STATE_DIRECTORY)
        paths = [
            path
            for path in self.staging_directory.iterdir()
            if path.name not in excluded_names and not path.name.startswith(TEMPORARY_PREFIX)
        ]
        self.check_absent(*(path.name for path in paths if path.name not in METADATA_FILES))
        self.resume_state.save_fingerprint()
        for path in paths:
            self._move_path(path)
        metrics_path.replace(self.path / METRICS_FILE)

    def record_failure(self, message: str, *, is_input_error: bool) -> None:
        """Write `error.txt`, and leave only what a resume needs."""
        self._clear_staging_directory()
        self.resume_state.save_fingerprint()
        if is_input_error:
            self.resume_state.set_flag(REJECTED_FLAG)
        write_text(self.path / ERROR_FILE, message + "\n")

    def _move_path(self, path: Path) -> None:
        self.resume_state.set_flag(COMMITTED_FLAG + path.name)
        if (destination := self.path / path.name).is_dir():
            destination.replace(self.resume_state.get_next_path(f".replaced-{time.time_ns()}"))
        path.replace(destination)

    def _find_conflict(self) -> str | None:
        """Why the stored work belongs to another run; None if it does not, or there is none."""
        if not self.resume_state.has_work():
            return None
        if keys := self._find_changed_keys():
            return f"other settings ({', '.join(keys)})"
        if changes := self.resume_state.find_input_changes():
            name, change = next(iter(changes.items()))
            others = f", and {len(changes) - 1:,} more" if len(changes) > 1 else ""
            return f"other input files ({name} was {change}{others})"
        return None

    def _has_valid_steps(self) -> bool:
        data = self._config.get("data")
        data_path = data.get("path") if isinstance(data, dict) else None
        if not isinstance(data_path, str) or self._find_changed_keys():
            return False
        return self.resume_state.has_valid_steps(Path(data_path).absolute())

    def _find_changed_keys(self) -> list[str]:
        path = self.path / CONFIG_FILE
        stored = (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {}
        keys = [key for key in stored | self._config if key != "logger"]
        return [key for key in keys if stored.get(key) != self._config.get(key)]

    def _clear_staging_directory(self) -> None:
        """A task with its own state continues its staged files. Others write them again."""
        if not self.resume_state.has_task_state():
            for path in self.staging_directory.iterdir():
                if path.name != RESUME_DIRECTORY:
                    remove_path(path)
        elif (curves_path := self.staging_directory / CURVES_FILE).exists():
            # A kill or a full disk may have truncated the last line.
            text = curves_path.read_text(encoding="utf-8")
            write_text(curves_path, text[: text.rfind("\n") + 1])
