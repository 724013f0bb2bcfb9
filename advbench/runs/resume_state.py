"""The state from which an interrupted run resumes, and the test of whether it is still valid.

A resumed task runs again from its start, and finds the results of its costly steps stored. It
reaches them in the same order, so their files are numbered. Attack batches, training checkpoints,
secret seeds and a task's own `Run.state` are all stored here.
"""

import hashlib
import json
import random
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from advbench.io.atomic import write_atomically, write_text
from advbench.io.fingerprint import Fingerprint, FingerprintState
from advbench.io.secrecy import SECRET_DIRECTORY_MODE, write_secret_file

# Quicker work is done again, not stored.
MIN_CACHED_SECONDS = 0.5
RESUME_DIRECTORY = "progress"
TASK_STATE_DIRECTORY = "state"
FINGERPRINT_FILE = ".fingerprint.json"
SECRET_PREFIX = ".secret"
STEP_PREFIX = "step"
# Flags are empty files: the run committed an artifact, stopped on bad input, or trained a model.
COMMITTED_FLAG = "published-"
REJECTED_FLAG = ".refused"
TRAINED_FLAG = ".trained"


class ResumeState:
    """The directory `progress` below `staging_directory`. Its hidden files do not count as work."""

    def __init__(self, staging_directory: Path, fingerprint: Fingerprint) -> None:
        self._staging_directory = staging_directory
        self._directory = staging_directory / RESUME_DIRECTORY
        self._fingerprint = fingerprint
        self._saved_state: FingerprintState | None = None
        self._counts = Counter[str]()

    @property
    def directory(self) -> Path:
        self._directory.mkdir(SECRET_DIRECTORY_MODE, exist_ok=True)
        return self._directory

    def exists(self) -> bool:
        return self._directory.is_dir()

    def create_task_state_directory(self) -> Path:
        """The directory behind `Run.state`, whose content the task manages."""
        self.save_fingerprint()
        directory = self._staging_directory / TASK_STATE_DIRECTORY
        directory.mkdir(exist_ok=True)
        return directory

    def has_task_state(self) -> bool:
        return any(self._staging_directory.glob(f"{TASK_STATE_DIRECTORY}/*"))

    def has_work(self) -> bool:
        return self.has_task_state() or self.has_flag("[!.]*")

    def is_replaceable(self) -> bool:
        """Whether the run stopped on bad input and committed nothing, so another may replace it."""
        has_output = self.has_task_state() or self.has_flag(f"{COMMITTED_FLAG}*")
        return self.has_flag(REJECTED_FLAG) and not has_output

    def find_input_changes(self) -> dict[str, str]:
        """The inputs of the stored work that have changed, as `Fingerprint.find_changes`."""
        if not self.has_work():
            return {}
        stored = self._read_fingerprint()
        return self._fingerprint.find_changes(stored) if stored else {"advbench": "changed"}

    def has_valid_steps(self, data_directory: Path) -> bool:
        """Whether `load_or_compute`'s results outlive the input changes.

        They are keyed by their samples, so they do if only samples in `data_directory` changed
        and no model was trained on those.
        """
        stored = self._read_fingerprint()
        if not stored or self.has_flag(TRAINED_FLAG):
            return False
        listing = stored["listings"].get(str(data_directory))
        suffixes = (listing and listing["suffixes"]) or ()
        return all(
            path.is_relative_to(data_directory)
            and path.suffix.lower() in suffixes
            and str(path) not in stored["files"]
            for path in map(Path, self.find_input_changes())
        )

    def load_fingerprint(self) -> None:
        """Adopt the inputs of the stored work, as the steps that read them are now skipped."""
        if stored := self._read_fingerprint():
            self._fingerprint.load_state_dict(stored)

    def discard(self, *, keep_steps: bool) -> None:
        """Delete the stored work. Secrets stay, as the user may already have used them."""
        prefixes = (SECRET_PREFIX, STEP_PREFIX) if keep_steps else (SECRET_PREFIX,)
        for path in self.directory.iterdir():
            if not path.name.startswith(prefixes):
                remove_path(path)

    def inherit_secrets(self, staging_directory: Path) -> None:
        """Copy the secret seeds of another unfinished run of the same job."""
        for source in staging_directory.glob(f"{RESUME_DIRECTORY}/{SECRET_PREFIX}-*"):
            if not (destination := self.directory / source.name).exists():
                with write_secret_file(destination) as temporary_path:
                    shutil.copyfile(source, temporary_path)

    def save_fingerprint(self) -> None:
        """Record the inputs that were read so far. This precedes each write of work."""
        self._fingerprint.add_user_modules()
        if (state := self._fingerprint.state_dict()) != self._saved_state:
            write_text(self.directory / FINGERPRINT_FILE, json.dumps(state))
            self._saved_state = state

    @contextmanager
    def write(self, path: Path) -> Iterator[Path]:
        """`write_atomically`, for a path from `get_next_path`."""
        self.save_fingerprint()
        with write_atomically(path) as temporary_path:
            yield temporary_path

    def get_next_path(self, prefix: str) -> Path:
        """The path of the next file with `prefix`, which is the same in a resumed run."""
        self._counts[prefix] += 1
        return self.directory / f"{prefix}-{self._counts[prefix]}.pt"

    def load_or_compute(self, compute: Callable[[], Any], *inputs: torch.Tensor) -> Any:
        """The stored result for `inputs`, or that of `compute`: tensors and plain values only."""
        digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in inputs))
        if (path := self.get_next_path(f"{STEP_PREFIX}-{digest.hexdigest()[:16]}")).exists():
            return torch.load(path, map_location="cpu", weights_only=True)
        start = time.monotonic()
        value = compute()
        if time.monotonic() - start > MIN_CACHED_SECONDS:
            with self.write(path) as temporary_path, temporary_path.open("wb") as file:
                torch.save(value, file)
        return value

    def secret_source(self) -> random.Random:
        """A generator that the operating system seeds, not `seed`, and that repeats on resuming."""
        if not (path := self.get_next_path(SECRET_PREFIX)).exists():
            with write_secret_file(path) as temporary_path:
                temporary_path.write_bytes(secrets.token_bytes(32))
        return random.Random(path.read_bytes())

    def set_flag(self, name: str) -> None:
        (self.directory / name).touch()

    def clear_flag(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)

    def has_flag(self, pattern: str) -> bool:
        return any(self._directory.glob(pattern))

    def _read_fingerprint(self) -> FingerprintState | None:
        path = self._directory / FINGERPRINT_FILE
        return json.loads(path.read_bytes()) if path.exists() else None


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
