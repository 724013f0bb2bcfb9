"""Architectures and pretrained weights by name, from timm and torchvision."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from advbench.errors import ConfigError, check_argument, get_first_line, suggest_name
from advbench.images.class_mapping import get_imagenet_classes
from advbench.images.preprocessing import InputPreprocessing, Interpolation
from advbench.models.initialization import load_without_initialization
from advbench.models.state_dicts import StateDict, infer_class_count, load_weights
from advbench.runtime.deferred_imports import defer_import
from advbench.runtime.sweep_cache import get_or_compute

TORCHVISION_PREFIX = "torchvision/"
SUGGESTION_COUNT = 5
WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin")


@dataclass(frozen=True)
class PretrainedModel:
    """A network, with the preprocessing and class names of its config. See `Classifier`."""

    network: nn.Module
    preprocessing: InputPreprocessing
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    classes: Sequence[str] | None = None
    is_differentiable: bool = True
    gradient_network: nn.Module | None = None
    notes: Sequence[str] = ()


def check_extra(extra: str, packages: Sequence[str], key: str) -> None:
    """Raise a `ConfigError` for `key` unless the `packages` of advbench's `extra` are installed."""
    for package in packages:
        problem = f"this model needs {package}; run pip install 'advbench[{extra}]'"
        check_argument(find_spec(package), key, problem)


def load_named_model(name: str, weights: StateDict | None) -> PretrainedModel:
    """The pretrained model or, for `weights`, that architecture with their number of classes."""
    if weights is None:
        model = create_model(name, pretrained=True)
        check_argument(
            getattr(model.network, "num_classes", None) != 0,
            "name",
            f"{name} outputs features, not classes; choose weights with a classification head",
        )
    else:
        _import_model_libraries()
        model = load_without_initialization(partial(_load_checkpoint, name, weights), _get_network)
    model.network.eval()
    return model


def create_model(name: str, *, pretrained: bool, class_count: int | None = None) -> PretrainedModel:
    """Build the model `name`. Without a prefix, timm takes precedence over torchvision.

    Args:
        pretrained: Whether to load its weights. The jobs of a sweep share such a model.
        class_count: The size of the head. None is the architecture's default.
    """
    _import_model_libraries()
    build_model = partial(_build_model, name, pretrained, class_count)
    if not pretrained:
        return build_model()
    # A head of another size keeps its random initialization.
    if class_count is None:
        build_model = partial(load_without_initialization, build_model, _get_network)
    # The random initialization is overwritten, and must not advance the global generator.
    with torch.random.fork_rng(devices=()):
        return get_or_compute(("model", name, class_count), build_model)


def list_model_names() -> list[str]:
    """The architectures of timm and torchvision."""
    import timm
    from torchvision import models

    return [*timm.list_models(), *models.list_models(models)]


def suggest_model_names(name: str, known_names: Iterable[str]) -> str:
    """An error hint with the nearest `known_names`, ignoring case, separators and a hub owner."""
    query = _normalize_name(name.rpartition("/")[2])

    def compute_similarity(known_name: str) -> float:
        candidate = _normalize_name(known_name)
        # A family's name, such as "vit", is a prefix of its members' names.
        prefix_bonus = 0.5 if candidate.startswith(query) else 0
        return SequenceMatcher(None, query, candidate).ratio() + prefix_bonus

    ranking = sorted(sorted(set(known_names)), key=compute_similarity, reverse=True)
    return f"the nearest names are {', '.join(ranking[:SUGGESTION_COUNT])}"


def _import_model_libraries() -> None:
    """Import timm, and with it torchvision. Only timm's training log uses W&B."""
    with defer_import("wandb"):
        import timm  # noqa: F401


def _load_checkpoint(name: str, weights: StateDict) -> PretrainedModel:
    model = _build_model(name, False, None)
    class_count = infer_class_count(model.network, weights)
    if class_count != infer_class_count(model.network):
        model = _build_model(name, False, class_count)
    load_weights(model.network, weights, name)
    return model


def _get_network(model: PretrainedModel) -> nn.Module:
    return model.network


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _build_model(name: str, pretrained: bool, class_count: int | None) -> PretrainedModel:
    import timm
    from torchvision import models

    options = {} if class_count is None else {"num_classes": class_count}
    name = name.removeprefix("timm/")
    architecture, _, tag = name.removeprefix(TORCHVISION_PREFIX).partition(".")
    is_timm_model = timm.is_model(architecture) and not name.startswith(TORCHVISION_PREFIX)
    try:
        if is_timm_model or name.startswith(("hf-hub:", "hf_hub:", "local-dir:")):
            return _build_timm_model(name, pretrained, options)
        if architecture in models.list_models(models):
            return _build_torchvision_model(architecture, tag, pretrained, options)
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            "name",
            f"cannot load {name}; check the name and the connection, or set model.checkpoint "
            f"({get_first_line(error)[:120]})",
        ) from error
    check_argument(
        not name.endswith(WEIGHTS_SUFFIXES),
        "name",
        f"{name} is a file; set model.name to its architecture, and model.checkpoint to the file",
    )
    check_argument(
        not name.startswith((".", "/", "~")),
        "name",
        f"{name} is not a directory with a config.json",
    )
    hint = suggest_model_names(architecture, list_model_names())
    raise ConfigError("name", f"neither timm nor torchvision has {name}; {hint}")


def _build_timm_model(name: str, pretrained: bool, options: dict[str, Any]) -> PretrainedModel:
    import timm
    from huggingface_hub import try_to_load_from_cache

    if pretrained and timm.is_model(name):
        architecture, _, tag = name.partition(".")
        tagged_names = timm.list_pretrained(f"{architecture}.*")
        if tag and tagged_names and name not in tagged_names:
            raise ConfigError("name", f"unknown weights {name}; {suggest_name(name, tagged_names)}")
        # Cached weights are loaded without a request to the hub.
        config = timm.get_pretrained_cfg(name)
        if config and config.hf_hub_id and not config.hf_hub_filename:
            cached_path = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
            if isinstance(cached_path, str):
                options["pretrained_cfg_overlay"] = {"file": cached_path, "custom_load": False}
    network = timm.create_model(name, pretrained=pretrained, **options)
    data_config = timm.data.resolve_model_data_config(network)
    channel_count, height, width = data_config["input_size"]
    preprocessing = InputPreprocessing(
        (height, width),
        channel_count,
        min(data_config["crop_pct"], 1),
        _parse_interpolation(data_config["interpolation"]),
        data_config["crop_mode"] == "squash",
    )
    classes = _get_timm_classes(name, network) if pretrained else None
    return PretrainedModel(network, preprocessing, data_config["mean"], data_config["std"], classes)


def _get_timm_classes(name: str, network: Any) -> Sequence[str] | None:
    names = network.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), index) for index in range(network.num_classes)]
    if names:
        return list(map(str, names))
    # timm assumes that a head with 1,000 classes is ImageNet's, which holds only for its weights.
    is_published_by_timm = ":" not in name or name.partition(":")[2].startswith("timm/")
    return get_imagenet_classes() if is_published_by_timm and network.num_classes == 1000 else None


def _build_torchvision_model(
    architecture: str, tag: str, pretrained: bool, options: dict[str, Any]
) -> PretrainedModel:
    from torchvision import models

    weights_by_tag = models.get_model_weights(architecture).__members__
    tag = tag.upper() or "DEFAULT"
    problem = f"{architecture} has the weights {', '.join(weights_by_tag)}, not {tag}"
    check_argument(tag in weights_by_tag, "name", problem)
    weights = weights_by_tag[tag]
    transforms = weights.transforms()
    mean = transforms.mean
    std = transforms.std
    if architecture in ("googlenet", "inception_v3") and not pretrained:
        options |= {"init_weights": False, "aux_logits": False}
        # Equivalent to `transform_input`, which their pretrained weights enable.
        mean = std = (0.5, 0.5, 0.5)
    if architecture.startswith("vit_"):
        options["image_size"] = weights.meta["min_size"][0]
    network = models.get_model(architecture, weights=weights if pretrained else None, **options)
    size = transforms.crop_size[0]
    interpolation = _parse_interpolation(transforms.interpolation.value)
    crop = size / transforms.resize_size[0]
    preprocessing = InputPreprocessing((size, size), 3, crop, interpolation)
    classes = get_imagenet_classes() if pretrained else None
    return PretrainedModel(network, preprocessing, mean, std, classes)


def _parse_interpolation(name: str) -> Interpolation:
    return "bilinear" if name == "bilinear" else "bicubic"
