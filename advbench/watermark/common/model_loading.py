"""Resolve a model name to a local directory or a Hugging Face Hub id."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from advbench.errors import ConfigError, check_argument, get_first_line

MAX_CAUSE_LENGTH = 160


@contextmanager
def resolve_model_source(
    name: str, model_format: str, run_subdirectory: str | None = None
) -> Iterator[str]:
    """Yield the argument for `from_pretrained`. A loading error in the block becomes a ConfigError.

    Args:
        name: A directory or a Hub id.
        model_format: For error messages, such as "diffusers".
        run_subdirectory: Where a run directory stores such a model. It is suggested if `name` is
            a run directory.
    """
    directory = Path(os.path.expanduser(name))
    # A mistyped path must not be sent to the Hub as a model id.
    is_local = directory.is_absolute() or name.startswith(".") or Path(name.split("/")[0]).exists()
    check_argument(directory.is_dir() or not is_local, "name", f"{name} is not a directory")
    if run_subdirectory and (directory / run_subdirectory / "model_index.json").is_file():
        raise ConfigError("name", f"{name} is a run directory; use {directory / run_subdirectory}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            yield str(directory) if is_local else name
    except ConfigError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        problem = f"{name} is neither a complete {model_format} directory nor a model on the Hub"
        cause = get_first_line(error)[:MAX_CAUSE_LENGTH]
        raise ConfigError("name", f"{problem} ({cause})") from error
