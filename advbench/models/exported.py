"""Load the files that hold a whole torch program: `torch.export` archives and TorchScript."""

import io
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_structure

from advbench.errors import ConfigError, InputError, check_argument, get_first_line
from advbench.images.preprocessing import InputPreprocessing
from advbench.models.adapters import adapt_network
from advbench.models.export_sanitizing import (
    PROGRAM_ENTRY,
    UnverifiedContentError,
    sanitize_archive,
)
from advbench.models.exported_network import ExportedNetwork
from advbench.models.pretrained import PretrainedModel

OPT_IN_HINT = "if you trust the file, set model.allow_code=true"
TRANSFORMERS_OUTPUTS = "transformers.modeling_outputs"
CPU = torch.device("cpu")

type ArchiveLoader = Callable[[bytes, torch.device], nn.Module]


def list_archive_entries(path: Path) -> set[str]:
    """The names in the torch archive `path`, below its root directory; none for another file."""
    with suppress(zipfile.BadZipFile, OSError, ValueError), zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2] for name in archive.namelist()}
    return set()


def load_exported_model(path: Path, *, allow_code: bool, channels: int | None) -> PretrainedModel:
    """The program in the `torch.export` archive `path`. `channels` applies if that is dynamic."""
    try:
        archive = path.read_bytes() if allow_code else sanitize_archive(path)
        module = _load_exported_module(archive, CPU)
    except UnverifiedContentError as error:
        problem = f"{path} holds {error}, which could run code; {OPT_IN_HINT}"
        raise ConfigError("allow_code", problem) from error
    except InputError as error:
        raise ConfigError("checkpoint", f"{path}: {error}") from error
    except Exception as error:  # torch's deserializer raises any type for a damaged archive.
        raise ConfigError("checkpoint", f"cannot read {path}: {get_first_line(error)}") from error

    program = next(layer for layer in module.modules() if isinstance(layer, ExportedNetwork))
    problem = f"{path} has {program.channels} input channels; expected (N, C, H, W) with C = 1 or 3"
    check_argument(program.channels in (1, 3, None), "checkpoint", problem)
    return PretrainedModel(
        _ArchiveNetwork(_load_exported_module, archive, module),
        InputPreprocessing(program.size, program.channels or channels or 3),
    )


def load_torchscript_model(path: Path, *, allow_code: bool) -> PretrainedModel:
    """The module in the TorchScript file `path`, which runs its own code while it is loaded."""
    problem = f"{path} is a TorchScript file, which holds code; {OPT_IN_HINT}"
    check_argument(allow_code, "allow_code", problem)
    try:
        archive = path.read_bytes()
        network = _ArchiveNetwork(_load_script_module, archive, _load_script_module(archive, CPU))
    except RuntimeError as error:
        raise ConfigError("checkpoint", f"cannot read {path}: {get_first_line(error)}") from error
    kernel = next((tensor for tensor in network.parameters() if tensor.ndim == 4), None)
    is_grayscale = kernel is not None and kernel.shape[1] == 1
    return PretrainedModel(network, InputPreprocessing(channels=1 if is_grayscale else 3))


class _ArchiveNetwork(nn.Module):
    """The module `load(archive, device)`, which is loaded again to be unpickled or moved.

    torch cannot pickle such a module, and its graph may name the device that it runs on.
    """

    device_marker: Tensor

    def __init__(self, load: ArchiveLoader, archive: bytes, module: nn.Module) -> None:
        super().__init__()
        self._load = load
        self._archive = archive
        self.module = module
        # A tensor carries the device, so that the unpickler's `map_location` applies to it.
        self.register_buffer("device_marker", torch.empty(0), persistent=False)
        self.eval()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_network, (self._load, self._archive, self.device_marker)

    def forward(self, images: Tensor) -> Any:
        return self.module(images)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = fn(self.device_marker).device
        if device != self.device_marker.device:
            self.module = self._load(self._archive, device).eval()
        return super()._apply(fn, recurse)


def _restore_network(load: ArchiveLoader, archive: bytes, device_marker: Tensor) -> nn.Module:
    network = _ArchiveNetwork(load, archive, load(archive, device_marker.device))
    network.device_marker = device_marker
    return network


def _load_script_module(archive: bytes, device: torch.device) -> nn.Module:
    # torch deprecates TorchScript, and no longer exports this function as `torch.jit.load`.
    from torch.jit._serialization import load

    with warnings.catch_warnings(action="ignore"):
        return load(io.BytesIO(archive), map_location=device)


def _load_exported_module(archive: bytes, device: torch.device) -> nn.Module:
    from torch.export.passes import move_to_device_pass

    return adapt_network(move_to_device_pass(_load_program(archive), device))


def _load_program(archive: bytes) -> torch.export.ExportedProgram:
    """The program in `archive`. If its only input is a keyword argument, it becomes positional."""
    with zipfile.ZipFile(io.BytesIO(archive)) as entries:
        for name in entries.namelist():
            # transformers registers its output classes with torch when they are imported.
            if name.endswith(PROGRAM_ENTRY) and TRANSFORMERS_OUTPUTS.encode() in entries.read(name):
                import_module(TRANSFORMERS_OUTPUTS)
    program = torch.export.load(io.BytesIO(archive))
    arguments, keywords = program.example_inputs or ((), {})
    signature = program.module_call_graph[0].signature
    if signature and not arguments and len(keywords) == 1:
        inputs: Any = (tuple(keywords.values()), {})
        signature.in_spec = tree_structure(inputs)
        program.example_inputs = inputs
    return program
