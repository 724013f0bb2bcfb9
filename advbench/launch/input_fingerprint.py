"""Find the inputs that a job's config names: files, directories and the user's code."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from advbench.io.fingerprint import Fingerprint, is_library_path
from advbench.io.native_reads import record_native_reads
from advbench.io.secrecy import Redactor
from advbench.launch.overrides import PATH_KEY

NON_INPUT_KEYS = ("logger", "experiment", "tag", "cache_dir")
# Under other keys, a bare word such as "pgd" is no path, even if a directory has that name.
MAY_BE_PATH = re.compile(rf"{PATH_KEY.pattern}|(name|root|folder)$|=.*[/\\.]")

# The files that each of the user's packages read on import, which happens once per process.
_import_fingerprints: dict[str, Fingerprint] = {}


def build_fingerprint(config: dict[str, Any], output_directories: Iterable[Path]) -> Fingerprint:
    """The fingerprint of what `config` names. It imports nothing."""
    packages = {_get_package(node) for _, node in _find_user_targets(config, "")}
    cache_home = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    hub_home = os.environ.get("HF_HOME", Path(cache_home, "huggingface"))
    caches = [Path(cache_home, "advbench"), hub_home, os.environ.get("HF_HUB_CACHE", hub_home)]
    data = config.get("data")
    if isinstance(data, dict) and data.get("cache_dir"):
        caches.append(os.path.expanduser(str(data["cache_dir"])))
    fingerprint = Fingerprint([*output_directories, *caches], packages)
    redactor = Redactor(config)
    for key, path in _find_paths(config, ""):
        if redactor.is_secret(key, path):
            fingerprint.add_secret_path(key, path)
        else:
            fingerprint.declare_path(path)
    for package in sorted(packages):
        if origin := _find_origin(package):
            fingerprint.declare_path(origin)
    return fingerprint


def import_user_code(config: dict[str, Any], fingerprint: Fingerprint) -> None:
    """Import each `_target_` outside advbench, and add the files that it reads on import."""
    from advbench.launch.config_validation import import_target

    for prefix, node in _find_user_targets(config, ""):
        package = _get_package(node)
        if package not in sys.modules:
            _import_fingerprints.pop(package, None)
        import_fingerprint = _import_fingerprints.setdefault(package, Fingerprint())
        with import_fingerprint.record(), trace_user_code(node, import_fingerprint):
            import_target(node, prefix)
        fingerprint.load_state_dict(import_fingerprint.state_dict())


def trace_user_code(node: Any, fingerprint: Fingerprint) -> AbstractContextManager[None]:
    """A context in which to import or build the config `node`.

    If the node has a `_target_` outside the installed libraries, native reads are recorded too.
    """
    origins = (_find_origin(_get_package(target)) for _, target in _find_user_targets(node, ""))
    if any(origin and not is_library_path(origin) for origin in origins):
        return record_native_reads(fingerprint)
    return nullcontext()


def _find_origin(package: str) -> str | None:
    """The file of a top-level package, which may be beside the configs or in the working directory.

    Only a `_target_` that needs those directories adds them to `sys.path`: libraries try optional
    imports, and would run a stray `colorama.py` that came with a dataset.
    """
    if not package.isidentifier() or package == "__main__":
        return None
    if not find_spec(package):
        runtime = HydraConfig.get().runtime
        sources = [source.path for source in runtime.config_sources if source.schema == "file"]
        sys.path += [path for path in (*sources[:-1], runtime.cwd) if path not in sys.path]
    spec = find_spec(package)
    return spec.origin if spec and spec.has_location else None


def _get_package(node: dict[str, Any]) -> str:
    return str(node["_target_"]).partition(".")[0]


def _find_user_targets(node: Any, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node with a `_target_` outside advbench, after the dotted prefix of its keys."""
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return
    if "_target_" in node and _get_package(node) != "advbench":
        yield prefix, node
    for name, child in node.items():
        yield from _find_user_targets(child, f"{prefix}{name}.")


def _find_paths(node: Any, key: str) -> Iterator[tuple[str, Path]]:
    """Each existing path in the config `node`, after its dotted key."""
    if isinstance(node, dict):
        for name in node:
            if name not in NON_INPUT_KEYS:
                yield from _find_paths(node[name], f"{key}.{name}" if key else str(name))
    elif isinstance(node, list):
        for entry in node:
            yield from _find_paths(entry, key)
    elif isinstance(node, str) and (MAY_BE_PATH.search(key) or MAY_BE_PATH.search(f"={node}")):
        # An ensemble's name joins several. os.path takes any string without raising.
        names = map(os.path.expanduser, dict.fromkeys([node, *node.split("+")]))
        for name in filter(os.path.exists, names):
            yield key, Path(name).absolute()
