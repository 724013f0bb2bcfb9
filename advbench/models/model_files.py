"""Load the files that hold a network's graph together with its weights."""

from pathlib import Path
from typing import Literal

from advbench.errors import check_argument
from advbench.models.exported import (
    list_archive_entries,
    load_exported_model,
    load_torchscript_model,
)
from advbench.models.pretrained import PretrainedModel, check_extra

ModelFormat = Literal["ONNX", "torch.export", "TorchScript"]
MODEL_SUFFIXES = (".onnx", ".pt2")


def detect_model_format(path: Path) -> ModelFormat | None:
    """None for any other file, such as a state dict."""
    if path.suffix.lower() == ".onnx":
        return "ONNX"
    entries = list_archive_entries(path)
    if "constants.pkl" in entries:
        return "TorchScript"
    if "archive_format" in entries or path.suffix.lower() == ".pt2":
        return "torch.export"
    return None


def load_model_file(
    path: Path,
    model_format: ModelFormat,
    *,
    allow_code: bool,
    size: tuple[int, int] | None,
    channels: int | None,
    mean: list[float] | None,
    std: list[float] | None,
) -> PretrainedModel:
    """The model in `path`. For the keyword arguments, see `load_classifier`."""
    check_argument(path.is_file(), "checkpoint", f"{path} is not a file")
    if model_format == "TorchScript":
        return load_torchscript_model(path, allow_code=allow_code)
    if model_format == "torch.export":
        model = load_exported_model(path, allow_code=allow_code, channels=channels)
    else:
        check_extra("onnx", ["onnx", "onnxruntime", "onnx2pytorch"], "checkpoint")
        from advbench.models.onnx_loading import load_onnx_model

        model = load_onnx_model(path, size=size, channels=channels, mean=mean, std=std)
    expected = model.preprocessing
    problem = f"{path} has the fixed input size {expected.size}, got {size}"
    check_argument(expected.size is None or size in (None, expected.size), "size", problem)
    problem = f"{path} has {expected.channels} input channels, got {channels}"
    check_argument(channels in (None, expected.channels), "channels", problem)
    return model
