"""Atomic writes: after a failure or a kill, a path has either its old or its new content."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

TEMPORARY_PREFIX = ".partial-"


@contextmanager
def write_atomically(
    path: Path | str, *, mode: int | None = None, overwrite: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, where the caller creates a file or directory that becomes `path`.

    Only the owner can access the temporary path. A non-empty directory is never replaced.

    Args:
        path: The destination. Its parent directory must exist.
        mode: The permission bits of the result. None leaves them to the umask.
        overwrite: If false, an existing `path` raises `FileExistsError`.
    """
    destination = Path(os.path.realpath(path))
    if not destination.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(Path(path).parent))
    with TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=destination.parent) as directory:
        temporary_path = Path(directory, Path(path).name)
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        if overwrite:
            temporary_path.replace(destination)
        elif not _move_exclusively(temporary_path, destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))


def _move_exclusively(source: Path, destination: Path) -> bool:
    """Returns False if `destination` exists. Of two concurrent writers, only one succeeds."""
    try:
        destination.hardlink_to(source)
    except OSError:  # Also for a directory, and on a file system without hard links.
        if destination.exists():
            return False
        source.replace(destination)
    return True


def write_text(path: Path | str, text: str, *, mode: int | None = None) -> None:
    """Write `text` atomically as UTF-8. Undecodable bytes of file names are escaped."""
    with write_atomically(path, mode=mode) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path | str, content: object, *, mode: int | None = None) -> None:
    """Write `content` atomically as strict JSON. Values such as paths become strings."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False, default=str)
    write_text(path, text + "\n", mode=mode)
