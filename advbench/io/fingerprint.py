"""The fingerprint of a run's inputs, which tells whether stored work is still valid.

It covers the paths in the config, each file that the run opens, and the user's Python modules.
A file is identified by its size and modification time, so no content is read.
"""

import hashlib
import os
import re
import site
import stat
import sys
import sysconfig
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

# File managers, archivers and Python create these beside the user's files.
METADATA_NAMES = frozenset(
    ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")
)
# A run directory has one of these files, and a sweep directory has the subdirectory.
RUN_MARKERS = frozenset(("provenance.json", "metrics.json", "result.json", "job.json"))
SWEEP_MARKER = ".jobs"
# A watermark key's registry, and its journal. Other runs extend it, which invalidates no result.
REGISTRY_SUFFIX = ".registry"
REGISTRY_NAME = re.compile(rf"watermark-[0-9a-f]{{16}}\{REGISTRY_SUFFIX}(-journal)?$")
SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")

# [size in bytes, modification time in nanoseconds], or None for a path without a file.
type FileState = list[int] | None


class Listing(TypedDict):
    """The files of a directory tree that have one of the lowercase `suffixes` (None: any)."""

    suffixes: list[str] | None
    files: dict[str, FileState]


class FingerprintState(TypedDict):
    """The stored form. `digests` covers inputs whose paths are secret, and advbench's version."""

    files: dict[str, FileState]
    listings: dict[str, Listing]
    digests: dict[str, str]


_recording: list[Fingerprint] = []
# A module that is edited after its import runs the old code, until a reload replaces its spec.
_module_states: dict[str, tuple[object, FileState]] = {}


class Fingerprint:
    """The state of each input at the time when it was first used.

    Args:
        ignored_directories: Files that are opened below these, such as outputs, are no inputs.
        user_packages: Packages that hold the user's code, also if they are installed.
    """

    def __init__(
        self, ignored_directories: Iterable[Path | str] = (), user_packages: Collection[str] = ()
    ) -> None:
        self._files: dict[str, FileState] = {}
        self._listings: dict[str, Listing] = {}
        self._digests = {"advbench": version("advbench")}
        self._user_packages = user_packages
        self._ignored_prefixes = tuple(map(_to_prefix, ignored_directories))
        self._secret_prefixes: tuple[str, ...] = ()
        self._declared_paths: set[str] = set()
        self._written_files: set[str] = set()
        self._start_time = time.time_ns()

    def ignore_directory(self, directory: Path) -> None:
        self._ignored_prefixes += (_to_prefix(directory),)

    def declare_path(self, path: Path | str) -> None:
        """`add_path`, for a path that is known before the run and that stored work must share."""
        if not _is_registry(str(path)):
            self._declared_paths.add(_make_absolute(path))
        self.add_path(path)

    def add_path(self, path: Path | str) -> None:
        """Add a file, a path where none may appear, or a directory with all of its files."""
        name = _make_absolute(path)
        if Path(name).is_dir():
            self.add_directory(name, None)
        elif not (self._is_secret(name) or _is_registry(name)):
            self._files.setdefault(name, _get_state(name))

    def add_directory(self, path: Path | str, suffixes: Collection[str] | None) -> None:
        """Add a directory tree. A reader's `suffixes` replace the default of all files."""
        root = _make_absolute(path)
        listing = self._listings.get(root)
        if self._is_secret(root) or (listing and suffixes is None):
            return
        previous_suffixes = (listing and listing["suffixes"]) or []
        selected = None
        if suffixes:
            selected = sorted({*previous_suffixes, *map(str.lower, suffixes)})
        if selected and listing and listing["suffixes"] is None:
            files = listing["files"].items()
            matching = {name: state for name, state in files if _has_suffix(name, selected)}
            self._listings[root] = {"suffixes": selected, "files": matching}
        elif selected != previous_suffixes:
            self._listings[root] = _list_directory(root, selected)

    def add_secret_path(self, label: str, path: Path | str) -> None:
        """Add a file or directory without storing any name. Changes are reported as `label`."""
        name = _make_absolute(path)
        self._secret_prefixes += (_to_prefix(name),)
        states = [name, _get_state(name), _list_directory(name, None)]
        self._digests[label] = hashlib.sha256(ascii(states).encode()).hexdigest()

    def add_user_modules(self) -> None:
        """Add the source files of the user's modules that are imported now."""
        self._files |= self._get_module_states()

    def add_opened_file(self, name: str, *, is_written: bool) -> None:
        """Add a file by absolute path, unless this run wrote it, as a log or a temporary file."""
        if is_written:
            self._written_files.add(name)
            if name not in self._declared_paths:
                self._files.pop(name, None)
            return
        is_listed = any(
            listing["suffixes"] and name in listing["files"] for listing in self._listings.values()
        )
        is_known = is_listed or name in self._files or name in self._written_files
        is_ignored = name.startswith(self._ignored_prefixes) or name.endswith(".pyc")
        is_ignored |= _is_registry(name)
        if is_known or is_ignored or self._is_secret(name) or not (state := _get_state(name)):
            return
        is_new = state[1] >= self._start_time
        if not (is_new and name.startswith(_to_prefix(tempfile.gettempdir()))):
            self._files[name] = state

    def state_dict(self) -> FingerprintState:
        return {
            "files": {**self._files},
            "listings": {**self._listings},
            "digests": {**self._digests},
        }

    def load_state_dict(self, state: FingerprintState) -> None:
        """Add the inputs of an earlier state, such as that of a run that is resumed."""
        self._files |= state["files"]
        self._listings |= state["listings"]

    def find_changes(self, stored: FingerprintState) -> dict[str, str]:
        """Map each input that differs from `stored` to "added", "changed" or "removed"."""
        previous = {**stored["files"]}
        current = {name: _get_state(name) for name in previous}
        for root, listing in stored["listings"].items():
            previous |= listing["files"]
            current |= _list_directory(root, listing["suffixes"])["files"]
        module_states = self._get_module_states()
        current |= {name: module_states[name] for name in stored["files"].keys() & module_states}
        changes = {
            name: _describe_change(previous.get(name), current.get(name))
            for name in sorted(previous | current)
            if previous.get(name) != current.get(name)
        }
        # The same relative path names other files in another working directory.
        for name in sorted(self._declared_paths - previous.keys() - stored["listings"].keys()):
            changes[name] = "added"
        for label, digest in self._digests.items():
            if stored["digests"].get(label) != digest:
                changes[label] = "changed"
        return changes

    @contextmanager
    def record(self) -> Iterator[None]:
        """Add each file that any thread reads in this context."""
        _install_audit_hook()
        _recording.append(self)
        try:
            yield
        finally:
            _recording.pop()

    def _get_module_states(self) -> dict[str, FileState]:
        """The state of each of the user's modules when it was first seen after its import."""
        states = {}
        for name, module in [*sys.modules.items()]:
            # An attribute lookup would make a lazy module import its content.
            attributes = vars(module) if isinstance(module, ModuleType) else {}
            file = attributes.get("__file__")
            if not isinstance(file, str):
                continue
            is_user_code = (
                not is_library_path(file) or name.partition(".")[0] in self._user_packages
            )
            if is_user_code and os.path.isabs(file):  # noqa: PTH117
                spec = attributes.get("__spec__")
                if file not in _module_states or _module_states[file][0] is not spec:
                    _module_states[file] = (spec, _get_state(file))
                states[file] = _module_states[file][1]
        return states

    def _is_secret(self, name: str) -> bool:
        return (name + os.sep).startswith(self._secret_prefixes)


def is_library_path(name: str) -> bool:
    """Whether an absolute path belongs to the system, Python, an installed package or advbench."""
    return name.startswith(_get_library_prefixes())


def record_input(path: Path | str) -> None:
    """Add a file that is opened outside Python's `open`, or that was looked for and is absent."""
    for fingerprint in _recording:
        fingerprint.add_path(path)


def record_directory(path: Path | str, suffixes: Collection[str]) -> None:
    """Declare that, in the directory tree `path`, only the files with `suffixes` are listed."""
    for fingerprint in _recording:
        fingerprint.add_directory(path, suffixes)


@cache
def _install_audit_hook() -> None:
    """Python cannot remove an audit hook, so one serves all recordings."""

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not _recording or isinstance(arguments[0], int):
            return
        path, _mode, flags = arguments
        if (name := os.fsdecode(path)).startswith(library_prefixes):
            return
        is_written = bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT))
        for fingerprint in _recording:
            fingerprint.add_opened_file(_make_absolute(name), is_written=is_written)

    library_prefixes = _get_library_prefixes()
    tempfile.gettempdir()  # Its first call opens files, which the hook must not trigger.
    sys.addaudithook(handle_event)


@cache
def _get_library_prefixes() -> tuple[str, ...]:
    """Where the system's, Python's, the installed and advbench's own files are."""
    directories: list[Path | str] = [
        *SYSTEM_DIRECTORIES,
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("scripts"),
        Path(__file__).parents[1],
    ]
    return tuple(map(_to_prefix, directories))


def _make_absolute(path: Path | str) -> str:
    """Symbolic links are kept, so that pointing one at another file is a change."""
    return str(Path(path).absolute())


def _to_prefix(directory: Path | str) -> str:
    return _make_absolute(directory) + os.sep


def _get_state(name: str) -> FileState:
    try:
        status = os.stat(name)  # noqa: PTH116
    except OSError, ValueError:
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else None


def _describe_change(previous: FileState, current: FileState) -> str:
    if previous is None:
        return "added"
    return "removed" if current is None else "changed"


def _list_directory(root: str, suffixes: list[str] | None) -> Listing:
    """Hidden files, metadata, and the runs and sweeps below `root` are left out."""
    states = {}
    visited = set()
    for directory, subdirectories, files in os.walk(root, followlinks=True):
        is_output = SWEEP_MARKER in subdirectories or not RUN_MARKERS.isdisjoint(files)
        real_path = os.path.realpath(directory)
        if (is_output and directory != root) or real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(filter(_is_content, subdirectories))
        for name in sorted(filter(_is_content, files)):
            if _has_suffix(name, suffixes):
                path = f"{directory}{os.sep}{name}"
                states[path] = _get_state(path)
    return {"suffixes": suffixes, "files": states}


def _has_suffix(name: str, suffixes: list[str] | None) -> bool:
    return suffixes is None or name.lower().endswith(tuple(suffixes))


def _is_content(name: str) -> bool:
    return not (name.startswith(".") or name.lower() in METADATA_NAMES or _is_registry(name))


def _is_registry(name: str) -> bool:
    return bool(REGISTRY_NAME.search(name))
