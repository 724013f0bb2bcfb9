"""Errors for corrupt files, and their translation from the exceptions of format libraries."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

from advbench.errors import InputError, get_first_line

type ErrorTypes = tuple[type[Exception], ...]

# zipfile raises RuntimeError for an encrypted member, and ValueError for a bad offset or name.
ZIP_ERRORS: ErrorTypes = (BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError)
# h5py maps HDF5's error classes to these. TypeError is for a data type that NumPy lacks.
H5PY_ERRORS: ErrorTypes = (KeyError, RuntimeError, TypeError, ValueError)


class ContentError(InputError):
    """An error whose message may quote a file's content, which `redacted` never does."""

    def __init__(self, message: str, redacted: str = "") -> None:
        super().__init__(message)
        self.redacted = redacted


@contextmanager
def translate_errors(source: object, error_types: ErrorTypes = ()) -> Iterator[None]:
    """Report an OSError, or one of a library's `error_types`, as an InputError about `source`.

    The block must contain only calls into that library, or bugs would be reported as corruption.
    """
    content_errors: ErrorTypes = (OSError, *error_types)
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise InputError(
            f"cannot read {source}: {error.strerror or get_first_line(error)}"
        ) from error
    except content_errors as error:
        problem = f"cannot read {source}, which may be truncated"
        raise ContentError(f"{problem}: {get_first_line(error)}", problem) from error
