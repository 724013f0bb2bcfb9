"""Load an image classifier of the transformers library, without running code from it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.images.preprocessing import InputPreprocessing
from advbench.models.config_classes import get_config_classes
from advbench.models.image_processors import MAX_RESIZING_ERROR, measure_processor
from advbench.models.pretrained import PretrainedModel
from advbench.models.repository_configs import find_cached_config
from advbench.models.state_dicts import (
    MAX_LISTED_NAMES,
    StateDict,
    infer_class_count,
    strip_prefix,
)

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# An attention implementation from the config could name a kernel to download and execute.
MODEL_OPTIONS: dict[str, Any] = {"attn_implementation": "eager", "dtype": torch.float32}


class _BgrNetwork(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.training = network.training

    def forward(self, images: Tensor) -> Any:
        return self.network(images.flip(1))


def load_transformers_model(name: str, weights: StateDict | None) -> PretrainedModel:
    """The model with the hub name or directory `name`, with `weights` in place of its own."""
    try:
        with _silence_transformers():
            config = _load_pretrained(AutoConfig, name)
            check_argument(
                getattr(config, "quantization_config", None) is None,
                "name",
                f"{name} is quantized, which needs third-party kernels; use its float weights",
            )
            network = _load_network(name, config, weights)
            model = _attach_preprocessing(name, network)
    except ConfigError:
        raise
    except Exception as error:  # transformers raises any type for an invalid repository.
        problem = f"transformers cannot load {name} as an image classifier without remote code"
        raise ConfigError("name", f"{problem}: {get_first_line(error)[:200]}") from error
    return replace(model, classes=get_config_classes(network.config))


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide its progress bars and its loading report, whose findings become errors here."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    has_progress_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def _load_pretrained(auto_class: Any, name: str, **options: Any) -> Any:
    """Cached files are loaded without a request to the hub."""
    # Otherwise, transformers asks a hosted service to convert weights that are not safetensors.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    options["trust_remote_code"] = False
    # By name, the hub's client sends a request even with `local_files_only`.
    if not Path(name).is_dir() and (config_path := find_cached_config(name)):
        with suppress(OSError):
            return auto_class.from_pretrained(config_path.parent, **options)
    return auto_class.from_pretrained(name, **options)


def _load_network(name: str, config: Any, weights: StateDict | None) -> Any:
    """Load strictly, because a layer left at its random values would give wrong metrics."""
    options = MODEL_OPTIONS | {"output_loading_info": True, "ignore_mismatched_sizes": True}
    if weights is None:
        network, report = _load_pretrained(
            AutoModelForImageClassification, name, weights_only=True, **options
        )
    else:
        with torch.device("meta"):
            template = AutoModelForImageClassification.from_config(
                config, trust_remote_code=False, **MODEL_OPTIONS
            )
        weights = strip_prefix(weights, template)
        class_count = infer_class_count(template, weights)
        if class_count not in (None, config.num_labels):
            config.num_labels = class_count
        # Unlike `load_state_dict`, this also accepts the names that `save_pretrained` writes.
        network, report = type(template).from_pretrained(
            None, config=config, state_dict=weights, **options
        )
    key = "name" if weights is None else "checkpoint"
    mismatched_names = [entry[0] for entry in report["mismatched_keys"]]
    random_names = sorted([*report["missing_keys"], *mismatched_names])
    check_argument(
        not random_names,
        key,
        f"{len(random_names)} tensors of {name} ({', '.join(random_names[:MAX_LISTED_NAMES])}) "
        "are missing or have another shape, and would be random; use the weights of a trained "
        f"{type(network).__name__}",
    )
    unused_names = sorted(report["unexpected_keys"])
    check_argument(
        weights is None or not unused_names,
        key,
        f"holds tensors that are not in {name}: {', '.join(unused_names[:MAX_LISTED_NAMES])}",
    )
    check_argument(network.config.num_labels > 0, key, f"{name} outputs features, not classes")
    return network.eval()


def _attach_preprocessing(name: str, network: Any) -> PretrainedModel:
    channel_count = getattr(network.config, "num_channels", 3)
    notes = [f"{name} was loaded by transformers, as {type(network).__name__}."]
    directory = Path(name)
    if directory.is_dir() and not any((directory / file).exists() for file in PROCESSOR_FILES):
        length = getattr(network.config, "image_size", None)
        size = (length, length) if isinstance(length, int) else length and tuple(length)
        notes.append(f"{name} has no image processor, so only model.mean and model.std normalize.")
        return PretrainedModel(network, InputPreprocessing(size, channel_count), notes=notes)
    settings = measure_processor(_load_pretrained(AutoImageProcessor, name), channel_count)
    if settings.resizing_error > MAX_RESIZING_ERROR:
        notes.append(
            f"advbench cannot resize exactly as the image processor of {name} does: the pixels of "
            f"a probe image differ by {settings.resizing_error:.1f}/255 on average."
        )
    network = _BgrNetwork(network) if settings.is_bgr else network
    return PretrainedModel(
        network, settings.preprocessing, settings.mean, settings.std, notes=notes
    )
