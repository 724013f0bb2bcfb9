"""Find and read the `config.json` of a hub repository or a model directory."""

import json
from pathlib import Path
from typing import Any

from advbench.errors import ConfigError, get_first_line
from advbench.models.pretrained import list_model_names, suggest_model_names

CONFIG_FILE = "config.json"


def find_cached_config(name: str) -> Path | None:
    """The config in the cached snapshot of the hub repository `name`, if there is one."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, CONFIG_FILE)
    return Path(path) if isinstance(path, str) else None


def read_config(name: str) -> dict[str, Any]:
    """A cached config is read without a request to the hub."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(name, CONFIG_FILE)
        if not Path(name).is_dir():
            path = find_cached_config(name) or Path(hf_hub_download(name, CONFIG_FILE))
        return dict(json.loads(path.read_bytes()))
    except Exception as error:  # The hub's errors include those of its HTTP client.
        hint = suggest_model_names(name, list_model_names())
        raise ConfigError(
            "name",
            f"cannot read the {CONFIG_FILE} of {name}; check the name and the connection "
            f"({get_first_line(error)[:120]}); in timm and torchvision, {hint}",
        ) from error
