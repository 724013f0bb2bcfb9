"""A sweep's directory: which job has which run directory, and the summary at the end.

Jobs may run in other processes or on other machines, so all that they share is in files.
"""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from advbench.io.atomic import write_text
from advbench.io.fingerprint import SWEEP_MARKER, Fingerprint
from advbench.io.secrecy import Redactor
from advbench.launch.callback import LAUNCH_ID_FILE, OFFER_PREFIX, SWEEP_CONFIG_FILE, Launch
from advbench.launch.gate_config import GATE_EXIT_CODE
from advbench.launch.input_fingerprint import build_fingerprint
from advbench.results.run_format import ERROR_FILE

FORMAT_VERSION = 2
# They change no result.
LABEL_KEYS = ("logger",)


@dataclass(frozen=True)
class SweepJob:
    """A job's run directory, and those of its superseded runs, newest first."""

    directory: Path
    previous_directories: list[Path]
    fingerprint: Fingerprint


def read_launch_id(root: Path) -> str:
    """The identifier of the latest command that swept into `root`."""
    return (root / LAUNCH_ID_FILE).read_text()


@contextmanager
def reserve_job(root: Path, offered_directory: Path, config: dict[str, Any]) -> Iterator[SweepJob]:
    """Lock the directory that `config` had before, or a free one: `offered_directory` if it is.

    A result from inputs that have changed since stays where it is, and the job runs again.
    """
    essential = {key: value for key, value in config.items() if key not in LABEL_KEYS}
    digest = hashlib.sha256(json.dumps(essential, sort_keys=True, default=str).encode())
    index_path = root / SWEEP_MARKER / digest.hexdigest()[:32]
    launch_id = read_launch_id(root)
    offer_path = root / f"{OFFER_PREFIX}{launch_id}-{uuid.uuid4().hex}"
    write_text(offer_path, str(offered_directory.relative_to(root)))
    # Two jobs with the same config take turns, and the second finds the work done.
    with FileLock(index_path.with_suffix(".lock")):
        index = json.loads(index_path.read_bytes()) if index_path.exists() else {}
        names = [index["folder"], *index.get("previous_directories", [])] if index else []
        directories = [root / name for name in names if _belongs_to(root / name, index_path)]
        fingerprint = build_fingerprint(config, [root / SWEEP_MARKER, *directories])
        is_current = bool(directories) and directories[0] == root / names[0]
        if is_current and _is_stale(directories[0], index, fingerprint):
            record = json.loads((directories[0] / "job.json").read_bytes())
            _write_record(directories[0] / "job.json", record | {"superseded": True})
            is_current = False
        with FileLock(root / SWEEP_MARKER / "folders.lock"):
            if not is_current:
                directories.insert(0, _find_free_directory(offered_directory))
                index = {}
            directory, *previous_directories = directories
            directory.mkdir(parents=True, exist_ok=True)
            record = {"settings": Redactor(config).redact_config(config), "launch": launch_id}
            _write_record(directory / "job.json", record | {"entry": index_path.name})
            index |= {
                "format_version": FORMAT_VERSION,
                "folder": str(directory.relative_to(root)),
                "previous_directories": [str(d.relative_to(root)) for d in previous_directories],
            }
            _write_record(index_path, index)
        fingerprint.ignore_directory(directory)
        try:
            yield SweepJob(directory, previous_directories, fingerprint)
        finally:
            if "fingerprint" not in index and (directory / "metrics.json").exists():
                _write_record(index_path, index | {"fingerprint": fingerprint.state_dict()})


def _belongs_to(directory: Path, index_path: Path) -> bool:
    """The user may have deleted a job's directory, and another job taken its number."""
    path = directory / "job.json"
    return path.exists() and json.loads(path.read_bytes())["entry"] == index_path.name


def _is_stale(directory: Path, index: dict[str, Any], fingerprint: Fingerprint) -> bool:
    """Whether `directory` holds work from other inputs, or from inputs that it did not record."""
    if (directory / "metrics.json").exists():
        return "fingerprint" not in index or bool(fingerprint.find_changes(index["fingerprint"]))
    index.pop("fingerprint", None)
    from advbench.runs.resume_state import ResumeState

    progress = ResumeState(directory / "unfinished", fingerprint)
    return bool(progress.find_input_changes()) and not progress.is_replaceable()


def _find_free_directory(offered_directory: Path) -> Path:
    if not any(offered_directory.glob("*")):
        return offered_directory
    is_numbered = offered_directory.name.isdecimal()
    stem = "" if is_numbered else f"{offered_directory.name}-"
    numbers = count(0 if is_numbered else 1)
    candidates = (offered_directory.with_name(f"{stem}{number}") for number in numbers)
    return next(directory for directory in candidates if not any(directory.glob("*")))


def _write_record(path: Path, content: dict[str, Any]) -> None:
    """Unlike `write_json`, this keeps a rejected config's NaN and undecodable file names."""
    write_text(path, json.dumps(content, indent=2, default=str))


def finish_sweep(launch: Launch) -> int:
    """Write the dashboard, and print this launch's jobs. Returns the command's exit code."""
    from advbench.report.dashboard import write_dashboard
    from advbench.report.run_summary import find_runs
    from advbench.report.sweep_table import print_jobs

    root = launch.sweep_directory
    assert root is not None
    runs = find_runs(root)
    jobs = [run for run in runs if run.launch_id == launch.id]
    if not jobs:
        return 0
    is_accepted = any((job.directory / "config.yaml").exists() for job in jobs)
    if is_accepted or not (root / SWEEP_CONFIG_FILE).exists():
        write_text(root / SWEEP_CONFIG_FILE, launch.sweep_config)
    print_jobs(jobs)
    print(f"Dashboard: {write_dashboard(root, runs, root)}")
    if any(job.status != "finished" for job in jobs):
        print(f"To do only what is missing, give the same command hydra.sweep.dir={root}")
        return 1
    # A finished job has an error if its gate could not be applied.
    if any((job.directory / ERROR_FILE).exists() for job in jobs):
        return 1
    return GATE_EXIT_CODE if any(job.gate == "failed" for job in jobs) else 0
