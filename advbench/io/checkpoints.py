"""Checkpoints, read without running any code from them."""

import pickle
import re
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.io.atomic import write_atomically
from advbench.io.legacy_checkpoints import (
    ForbiddenGlobalError,
    is_legacy_checkpoint,
    read_legacy_checkpoint,
)
from advbench.io.secrecy import write_secret_file

SAVE_WEIGHTS_HINT = "save the weights alone, with torch.save(model.state_dict(), path)"
# What training scripts store beside their weights: configs, paths, dates and NumPy scalars.
IGNORED_GLOBALS = re.compile(
    r"(omegaconf|numpy|pathlib|datetime|typing|argparse)\..*"
    r"|collections\.defaultdict|builtins\.(dict|list|tuple|int|float|bool|str)"
)


class _UnpickleStub:
    """Replaces each global that matches `IGNORED_GLOBALS`, so that its code is not executed."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def read_checkpoint(path: Path, key: str = "checkpoint", hint: str = SAVE_WEIGHTS_HINT) -> Any:
    """The tensors and plain values in `path`. An error names the config `key`, and gives `hint`."""
    check_argument(path.is_file(), key, f"{path} is not a file")
    global_names: list[str] = []
    try:
        if is_legacy_checkpoint(path):
            return read_legacy_checkpoint(path, IGNORED_GLOBALS.fullmatch)
        # Only torch's zip format can be inspected. `load` reads or rejects the others.
        with suppress(ValueError, pickle.UnpicklingError):
            global_names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        stubs = [(_UnpickleStub, name) for name in global_names if IGNORED_GLOBALS.fullmatch(name)]
        # This reads a `.safetensors` file too.
        with torch.serialization.safe_globals([Namespace, *stubs]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if isinstance(error, ForbiddenGlobalError):
            global_names = [error.name]
        forbidden_names = [
            name for name in global_names if not IGNORED_GLOBALS.fullmatch(name)
        ] or global_names
        problem = "is not a checkpoint, or holds Python objects"
        if forbidden_names:
            problem = f"holds Python objects, such as {forbidden_names[0][:80]}"
        raise ConfigError(key, f"{path} {problem}, which could run code; {hint}") from error
    except (RuntimeError, EOFError, LookupError, ValueError, OSError, SafetensorError) as error:
        raise ConfigError(key, f"cannot read {path}: {get_first_line(error)}") from error


def save_checkpoint(
    module: torch.nn.Module,
    path: Path | str,
    format_header: dict[str, Any],
    hyperparameters: dict[str, Any],
    *,
    secret: bool = False,
) -> None:
    """Write a checkpoint from which `load_module` rebuilds `module` with `hyperparameters`."""
    weights = {name: tensor.cpu() for name, tensor in module.state_dict().items()}
    write_file = write_secret_file if secret else write_atomically
    with write_file(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(
            {"advbench": format_header, "hyper_parameters": hyperparameters, "state_dict": weights},
            file,
        )


def load_module(
    module_type: type,
    path: Path,
    format_header: dict[str, Any],
    experiment: str,
    legacy_defaults: Mapping[int, dict[str, Any]] | None = None,
    *,
    checkpoint: Any = None,
) -> Any:
    """A `module_type` in eval mode, from the checkpoint with `format_header` of `experiment`.

    `legacy_defaults` has, for each earlier format version, the hyperparameters that it lacks.
    `checkpoint` is the content of `path`, if the caller has read it to choose `module_type`.
    """
    if checkpoint is None:
        checkpoint = read_checkpoint(path, hint=f"give the model.ckpt that {experiment} wrote")
    stored_header = checkpoint.get("advbench") if isinstance(checkpoint, dict) else None
    versions = {format_header["format_version"]: {}, **(legacy_defaults or {})}
    matching_defaults = [
        defaults
        for v, defaults in versions.items()
        if stored_header == format_header | {"format_version": v}
    ]
    check_argument(
        matching_defaults,
        "checkpoint",
        f"{path} is not a model.ckpt of this version's {experiment}",
    )
    try:
        module = module_type(**checkpoint["hyper_parameters"], **matching_defaults[0])
        module.load_state_dict(checkpoint["state_dict"])
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ConfigError("checkpoint", f"{path} is damaged: {get_first_line(error)}") from error
    return module.eval()
