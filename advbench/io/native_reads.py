"""Find the files that native code reads, and the directories that are listed, for a fingerprint.

Libraries such as safetensors, h5py and onnxruntime open files without Python's `open`, so no audit
event names them. Their paths do appear as the first argument of a call.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any

from advbench.io.fingerprint import Fingerprint, is_library_path

# Python reserves 0, 1, 2 and 5 for debuggers, coverage tools, profilers and optimizers.
TOOL_ID = 4
MAX_PATH_LENGTH = 4096


@contextmanager
def record_native_reads(fingerprint: Fingerprint) -> Iterator[None]:
    """Add each existing file whose path is passed to a native function in this context.

    In a directory that is listed, a new file with the suffix of one of those is also a change.
    """
    monitoring = sys.monitoring
    if monitoring.get_tool(TOOL_ID) is not None:
        yield
        return
    file_names: set[str] = set()
    listed_directories: set[str] = set()

    def handle_call(code: CodeType, _offset: int, function: Any, argument: Any) -> Any:
        is_path = issubclass(type(argument), str | bytes | PurePath)
        # A method descriptor's first argument is its receiver, as in `name.lower()`.
        is_native = type(function) not in (FunctionType, MethodDescriptorType)
        if not (is_path and is_native) or "importlib" in code.co_filename:
            return monitoring.DISABLE  # For this call site only.
        if function is os.scandir or function is os.listdir:
            listed_directories.add(os.fsdecode(argument))
        else:
            file_names.add(os.fsdecode(argument)[:MAX_PATH_LENGTH])
        return None

    monitoring.use_tool_id(TOOL_ID, "advbench")
    monitoring.register_callback(TOOL_ID, monitoring.events.CALL, handle_call)
    monitoring.set_events(TOOL_ID, monitoring.events.CALL)
    monitoring.restart_events()
    try:
        yield
    finally:
        monitoring.free_tool_id(TOOL_ID)
    paths = [Path(name).absolute() for name in filter(os.path.isfile, file_names)]
    paths = [path for path in paths if not is_library_path(str(path))]
    for path in paths:
        fingerprint.add_opened_file(str(path), is_written=False)
    for name in listed_directories:
        directory = Path(name).absolute()
        files = [Path(file) for file in fingerprint.state_dict()["files"]]
        suffixes = {file.suffix for file in files if file.is_relative_to(directory)} - {"", ".py"}
        if suffixes:
            fingerprint.add_directory(directory, suffixes)
