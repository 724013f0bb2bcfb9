"""Load a classifier from a model name, a checkpoint, a model file or a module."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from torch import nn

from advbench.errors import check_argument
from advbench.images.preprocessing import Interpolation
from advbench.io.checkpoints import load_module, read_checkpoint
from advbench.models import pretrained
from advbench.models.adapters import get_model_name
from advbench.models.classifier import (
    Classifier,
    WeightsSource,
    infer_preprocessing,
    validate_module,
)
from advbench.models.ensemble import build_ensemble
from advbench.models.model_files import MODEL_SUFFIXES, detect_model_format, load_model_file
from advbench.models.pretrained import PretrainedModel
from advbench.models.repositories import is_repository, load_repository_model
from advbench.models.state_dicts import StateDict, load_weights, select_state_dict
from advbench.models.trainable import FORMAT_HEADER, TrainableClassifier
from advbench.models.user_modules import build_network

DEFAULT_MODEL_NAME = "resnet50.tv_in1k"


def load_classifier(
    name: str | None = None,
    *,
    checkpoint: Path | str | None = None,
    checkpoint_key: str | None = None,
    module: Callable[..., Any] | str | None = None,
    arguments: dict[str, Any] | None = None,
    allow_code: bool = False,
    channels: int | None = None,
    size: int | list[int] | None = None,
    crop: float | Literal["none"] | None = None,
    interpolation: Interpolation | None = None,
    mean: list[float] | None = None,
    std: list[float] | None = None,
    classes: list[str] | None = None,
) -> Classifier:
    """Build the model `name` or wrap `module`, and load `checkpoint` into it.

    The arguments from `channels` on override the model's pretrained config. `module` has none: by
    default it gets images in [0, 1] at their original size.

    Args:
        name: A timm, torchvision or hub name, a model directory, the path of a `classifier_train`
            checkpoint, an ONNX file or a `.pt2` file, or several of those joined by "+" for an
            ensemble. None is `DEFAULT_MODEL_NAME`, unless `module` or `checkpoint` defines the
            architecture.
        checkpoint: A state dict for the architecture, a `classifier_train` checkpoint, or an ONNX,
            `torch.export` or TorchScript file.
        checkpoint_key: The dotted key of the state dict, if `checkpoint` holds several.
        module: In place of `name`: the network, its class or factory, or the dotted path of one.
        arguments: The keyword arguments for the class or factory `module`.
        allow_code: Whether to load a TorchScript file, or a `torch.export` archive that could run
            code.
        channels: 1 for grayscale input, or 3 for RGB.
        size: The input size in pixels: one integer, or [height, width].
        crop: The fraction of the shorter side that the center crop keeps, or "none" to resize the
            whole image to `size`.
        interpolation: The resizing filter.
        mean: For normalizing pixel values in [0, 1]: one value, or one per RGB channel.
        std: Like `mean`.
        classes: The class names, in output order.

    Raises:
        ConfigError: If an argument is invalid, conflicts with another, or would have no effect.
    """
    overrides = _parse_preprocessing_overrides(size, crop, interpolation, channels)
    _validate_normalization(mean, std)
    if module is None:
        check_argument(not arguments, "arguments", "requires a class or factory in model.module")
    else:
        check_argument(name is None, "name", f"{name} conflicts with model.module; set it to null")
    has_checkpoint = checkpoint is not None or (name or "").endswith(".ckpt")
    check_argument(
        has_checkpoint or checkpoint_key is None, "checkpoint_key", "requires model.checkpoint"
    )

    if name and not checkpoint:
        if "+" in name and not Path(name).exists():
            check_argument(checkpoint_key is None, "checkpoint_key", "must be null for an ensemble")
            options: dict[str, Any] = {"size": size, "crop": crop, "interpolation": interpolation}
            options |= {"channels": channels, "mean": mean, "std": std, "classes": classes}
            return _load_ensemble(name.split("+"), allow_code, options)
        if name.lower().endswith((".ckpt", *MODEL_SUFFIXES)):
            checkpoint = name
            name = None

    path = None if checkpoint is None else Path(checkpoint).expanduser()
    model_format = None if path is None else detect_model_format(path)
    check_argument(
        not allow_code or model_format in ("torch.export", "TorchScript"),
        "allow_code",
        "applies only to a torch.export or TorchScript file in model.checkpoint",
    )
    trained_on = None
    weights_source: WeightsSource = "checkpoint"
    if path is None:
        model, name = _load_architecture(name, module, arguments, None)
        weights_source = "pretrained" if module is None else "constructor"
    elif model_format is not None:
        problem = f"must be null, as the {model_format} file {path} defines the architecture"
        for key, value in (("name", name), ("module", module), ("checkpoint_key", checkpoint_key)):
            check_argument(value is None, key, problem)
        model = load_model_file(
            path,
            model_format,
            allow_code=allow_code,
            size=overrides.get("size"),
            channels=channels,
            mean=mean,
            std=std,
        )
        name = path.name
    elif isinstance(content := read_checkpoint(path), dict) and "advbench" in content:
        trained = _load_trained_classifier(path, name, module, checkpoint_key)
        normalization = (trained.hyperparameters[key] for key in ("mean", "std"))
        model = PretrainedModel(trained.network, trained.preprocessing, *normalization)
        model = replace(model, classes=trained.classes)
        name = f"{trained.name}:{path.absolute().parent.name}/{path.name}"
        trained_on = trained.trained_on
        weights_source = "advbench"
    else:
        weights = select_state_dict(content, path, checkpoint_key)
        model, name = _load_architecture(name, module, arguments, weights)
        name += f":{path.name}"

    preprocessing = replace(model.preprocessing, **overrides)
    problem = f"has no effect on {name} without model.size"
    check_argument(preprocessing.size or crop in (None, "none"), "crop", problem)
    check_argument(preprocessing.size or not interpolation, "interpolation", problem)
    if module is None and model_format is None:
        problem = f"{name} has {model.preprocessing.channels} input channels, got {channels}"
        check_argument(channels in (None, model.preprocessing.channels), "channels", problem)
    if channels == 1 or (model_format is not None and preprocessing.channels == 1):
        for key, values in (("mean", mean), ("std", std)):
            problem = f"must have 1 value for grayscale input, got {values}"
            check_argument(values is None or len(values) == 1, key, problem)
    return Classifier(
        model.network,
        name=name,
        preprocessing=preprocessing,
        mean=mean or model.mean,
        std=std or model.std,
        classes=classes or model.classes,
        trained_on=trained_on,
        weights_source=weights_source,
        is_differentiable=model.is_differentiable,
        gradient_network=model.gradient_network,
        notes=model.notes,
        infers_channels=module is not None and channels is None,
    )


def _load_ensemble(names: list[str], allow_code: bool, options: dict[str, Any]) -> Classifier:
    """`options` are arguments of `load_classifier` for each member."""
    archive_names = [name for name in names if name.lower().endswith(".pt2")]
    check_argument(archive_names or not allow_code, "allow_code", "applies only to .pt2 members")
    members = [
        load_classifier(name, allow_code=allow_code and name in archive_names, **options)
        for name in names
    ]
    return build_ensemble(members)


def _load_architecture(
    name: str | None, module: Any, arguments: dict[str, Any] | None, weights: StateDict | None
) -> tuple[PretrainedModel, str]:
    """The model that `module` or else `name` defines, with `weights`, and its display name."""
    if module is None:
        name = name or DEFAULT_MODEL_NAME
        load_model = load_repository_model if is_repository(name) else pretrained.load_named_model
        return load_model(name, weights), name
    network: Any = build_network(module, arguments or {})
    validate_module(network, "module")
    name = get_model_name(network)
    if weights is not None:
        check_argument(
            isinstance(network, nn.Module),
            "module",
            f"{name} is not a torch.nn.Module, so it cannot load model.checkpoint; if it is a "
            "factory, set its arguments as +model.arguments.NAME=VALUE",
        )
        load_weights(network, weights, name)
    return PretrainedModel(network, infer_preprocessing(network)), name


def _load_trained_classifier(
    path: Path, name: str | None, module: object, checkpoint_key: str | None
) -> TrainableClassifier:
    """Load a `classifier_train` checkpoint, and reject the arguments that conflict with it."""
    model = load_module(TrainableClassifier, path, FORMAT_HEADER, "classifier_train")
    problem = f"must be null, as {path} is from classifier_train and defines one {model.name} model"
    check_argument(checkpoint_key is None, "checkpoint_key", problem)
    check_argument(name in (None, model.name), "name", problem)
    check_argument(module is None, "module", problem)
    return model


def _validate_normalization(mean: list[float] | None, std: list[float] | None) -> None:
    for key, values in (("mean", mean), ("std", std)):
        if values is not None:
            check_argument(len(values) in (1, 3), key, f"must have 1 or 3 values, got {values}")
            check_argument(max(values) <= 1, key, f"pixels are in [0, 1]; divide {values} by 255")
    check_argument(std is None or min(std) > 0, "std", f"must be positive, got {std}")


def _parse_preprocessing_overrides(
    size: int | list[int] | None,
    crop: float | str | None,
    interpolation: Interpolation | None,
    channels: int | None,
) -> dict[str, Any]:
    """The fields of `InputPreprocessing` that these arguments replace."""
    overrides: dict[str, Any] = {}
    if channels is not None:
        check_argument(channels in (1, 3), "channels", f"must be 1 or 3, got {channels}")
        overrides["channels"] = channels
    if interpolation is not None:
        overrides["interpolation"] = interpolation
    if size is not None:
        shape = (size, size) if isinstance(size, int) else tuple(size)
        problem = f"must be a positive integer or [height,width], got {size}"
        check_argument(len(shape) == 2 and min(shape) > 0, "size", problem)
        overrides["size"] = shape
    if crop == "none":
        overrides["crop"] = None
    elif crop is not None:
        problem = f"must be in (0, 1] or none, got {crop}"
        check_argument(not isinstance(crop, str) and 0 < crop <= 1, "crop", problem)
        overrides |= {"crop": crop, "squeeze": False}
    return overrides
