"""Save a diffusers pipeline for publishing: atomically, and without local paths."""

import json
import re
from pathlib import Path
from typing import Any

from advbench.errors import InputError
from advbench.io.atomic import write_atomically

# Vocabularies are not configs: their tokens may look like paths.
CONFIG_PATTERNS = ("model_index.json", "*config.json")
PATH_KEY = re.compile(r".*(_path|_file|_dir|_directory|_folder)")
PATH_VALUE = re.compile(r"(~|\.{0,2}|[A-Za-z]:)[/\\].*\w.*")


def save_pipeline(pipeline: Any, directory: Path | str) -> None:
    """`directory` must be new or empty."""
    destination = Path(directory).expanduser()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists and is not an empty directory; choose another")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(destination) as temporary_path:
        pipeline.save_pretrained(temporary_path)
        for pattern in CONFIG_PATTERNS:
            for config_path in temporary_path.rglob(pattern):
                config = _remove_paths(json.loads(config_path.read_bytes()))
                config_path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _remove_paths(node: Any) -> Any:
    """A copy of the config `node` without the entries that name a file or a directory."""
    if isinstance(node, list):
        return [_remove_paths(entry) for entry in node]
    if isinstance(node, dict):
        return {
            key: _remove_paths(value) for key, value in node.items() if not _is_path(key, value)
        }
    return node


def _is_path(key: str, value: object) -> bool:
    if "token" in key.split("_") or key.endswith("_tokens") or key == "content":
        return False
    if isinstance(value, list):
        return any(_is_path(key, entry) for entry in value)
    return isinstance(value, str) and bool(PATH_KEY.fullmatch(key) or PATH_VALUE.fullmatch(value))
