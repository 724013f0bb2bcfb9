"""The class names in the config of a transformers model, read without importing transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from advbench.images.class_mapping import get_imagenet_classes


def infer_classes(model: object) -> Sequence[str] | None:
    """The names in `model.config`, unless the model's last layer was replaced by another size."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    if not isinstance(model, nn.Module):
        return None
    names = get_config_classes(getattr(model, "config", None))
    if names is None:
        return None
    output_counts = {len(weight) for weight in model.parameters() if weight.ndim > 1}
    # A quantized linear layer has no parameters.
    output_counts.update(getattr(layer, "out_features", 0) for layer in model.modules())
    return names if len(names) in output_counts else None


def get_config_classes(config: Any) -> Sequence[str] | None:
    """None for the default names. ImageNet's get advbench's spelling, which has WordNet ids."""
    id2label = getattr(config, "id2label", None)
    if not isinstance(id2label, Mapping):
        return None
    names_by_index = {str(index): str(name) for index, name in id2label.items()}
    names = [names_by_index.get(str(index), str(index)) for index in range(len(id2label))]
    if len(names) <= 1 or names == [f"LABEL_{index}" for index in range(len(names))]:
        return None
    if len(names) == 1000 and all(map(_is_synonym, names, get_imagenet_classes(), strict=True)):
        return get_imagenet_classes()
    return names


def _is_synonym(name: str, imagenet_name: str) -> bool:
    """Whether the first word of `name` occurs in `imagenet_name`: "crane bird" and "crane"."""
    words = name.replace(",", " ").replace("_", " ").casefold().split()
    return bool(words) and words[0] in imagenet_name.casefold()
