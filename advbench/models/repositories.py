"""Load a model from a hub repository or a directory, with the library that its config is for."""

import os
import re
from dataclasses import replace
from pathlib import Path

from advbench.models import pretrained
from advbench.models.pretrained import PretrainedModel, check_extra
from advbench.models.repository_configs import CONFIG_FILE, read_config
from advbench.models.state_dicts import StateDict

HUB_NAME = re.compile(r"(?!timm/|torchvision/)\w[\w.-]*/\w[\w.-]*")


def is_repository(name: str) -> bool:
    """Whether `name` is a model directory or `owner/name`. A timm name hides such a directory."""
    if name.endswith(pretrained.WEIGHTS_SUFFIXES):
        return False
    has_config = os.path.isfile(Path(os.path.expanduser(name), CONFIG_FILE))  # noqa: PTH113
    if has_config and "/" not in name:
        import timm

        return not timm.is_model(name)
    return has_config or bool(HUB_NAME.fullmatch(name))


def load_repository_model(name: str, weights: StateDict | None) -> PretrainedModel:
    """The model `name`, with `weights` in place of its own. A note names the library."""
    name = os.path.expanduser(name)
    config = read_config(name)
    if "architecture" in config and config.get("model_type") in (None, "timm_wrapper"):
        locator = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        model = pretrained.load_named_model(locator, weights)
        return replace(model, notes=[f"{name} was loaded by timm."])
    check_extra("transformers", ["transformers"], "name")
    from advbench.models.transformers_loading import load_transformers_model

    return load_transformers_model(name, weights)
