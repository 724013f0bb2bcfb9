"""Find a network's state dict in a third-party checkpoint, and load it strictly."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from advbench.errors import ConfigError, check_argument

StateDict = dict[str, Tensor]
# Inception and GoogLeNet use these only in training.
AUXILIARY_HEADS = ("AuxLogits", "aux1", "aux2")
MAX_LISTED_NAMES = 3


def select_state_dict(content: object, path: Path, key: str | None) -> StateDict:
    """The state dict at the dotted `key` in the `content` of `path`; for None, the only one."""
    state_dicts = dict(_iter_state_dicts(content))
    check_argument(state_dicts, "checkpoint", f"{path} holds no state dict")
    if key is None and len(state_dicts) == 1:
        return next(iter(state_dicts.values()))
    check_argument(
        list(state_dicts) != [""],
        "checkpoint_key",
        f"must be null, as {path} is a single state dict",
    )
    # Only the user knows which are deployed: the raw or the EMA weights, for example.
    check_argument(
        key in state_dicts,
        "checkpoint_key",
        f"{path} holds {', '.join(state_dicts)}; set it to one of them",
    )
    return state_dicts[str(key)]


def infer_class_count(network: nn.Module, weights: StateDict | None = None) -> int | None:
    """The output size of the last linear or convolution layer, in `weights` or else `network`."""
    names = [n for n, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not names:
        return None
    weights = network.state_dict() if weights is None else strip_prefix(weights, network)
    head_weight = weights.get(f"{names[-1]}.weight")
    return None if head_weight is None else len(head_weight)


def load_weights(network: nn.Module, weights: StateDict, model_name: str) -> None:
    """Load `weights` strictly, because a layer left at its random values would give wrong metrics.

    Raises:
        ConfigError: For "checkpoint", with the tensors that do not match.
    """
    unused_prefixes = tuple(
        f"{head}." for head in AUXILIARY_HEADS if getattr(network, head, False) is None
    )
    weights = strip_prefix(weights, network)
    weights = {k: v for k, v in weights.items() if not k.startswith(unused_prefixes)}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        detail = _describe_mismatch(network.state_dict(), weights) or " ".join(str(error).split())
        raise ConfigError(
            "checkpoint",
            f"does not match {model_name}: {detail}; set model.name or model.module to its "
            "architecture",
        ) from error


def _iter_state_dicts(content: object, key: str = "") -> Iterator[tuple[str, StateDict]]:
    """Yield each state dict that is nested in `content`, with its dotted key."""
    if not isinstance(content, Mapping):
        return
    tensors = {name: value for name, value in content.items() if isinstance(value, Tensor)}
    has_parameters = any(str(name).endswith(("weight", "bias")) for name in tensors)
    if has_parameters or 0 < len(tensors) == len(content):
        yield key, tensors
        return
    for name, value in content.items():
        # Skip optimizer moments, which have integer keys, and the state of Lightning's trainer.
        if isinstance(name, str) and name not in ("callbacks", "loops"):
            yield from _iter_state_dicts(value, f"{key}.{name}".lstrip("."))


def strip_prefix(weights: StateDict, network: nn.Module) -> StateDict:
    """Remove the key prefix that DataParallel, torch.compile or a Lightning module added."""
    expected_names = network.state_dict().keys()
    # Count over all names, as any may be absent, like `num_batches_tracked` before torch 0.4.1.
    match_counts = Counter[str]()
    for name in weights:
        starts = (0, *(index + 1 for index, character in enumerate(name) if character == "."))
        match_counts.update(name[:start] for start in starts if name[start:] in expected_names)
    max_count = max(match_counts.values(), default=0)
    prefixes = sorted(prefix for prefix, count in match_counts.items() if count == max_count)
    if "" in prefixes or not prefixes:
        return weights
    prefix = prefixes[0]
    unprefixed_names = [name for name in weights if not name.startswith(prefix)]
    # With few matches, the architecture differs, and the caller reports how.
    if unprefixed_names and 2 * max_count <= len(expected_names):
        return weights
    check_argument(len(prefixes) == 1, "checkpoint", f"holds several models: {', '.join(prefixes)}")
    if unprefixed_names:
        raise ConfigError(
            "checkpoint",
            f"holds {unprefixed_names[0]} outside the network {prefix[:-1]}, and ignoring it could "
            "change the model; save the network's own state dict",
        )
    return {name.removeprefix(prefix): value for name, value in weights.items()}


def _describe_mismatch(expected: StateDict, stored: StateDict) -> str:
    differences = {
        "with another shape": [
            f"{name} is {tuple(stored[name].shape)} in the checkpoint, "
            f"{tuple(tensor.shape)} in the model"
            for name, tensor in expected.items()
            if name in stored and not is_lazy(tensor) and stored[name].shape != tensor.shape
        ],
        "missing from the checkpoint": [
            name
            for name in expected
            if name not in stored and not name.endswith("num_batches_tracked")
        ],
        "not in the model": [name for name in stored if name not in expected],
    }
    return "; ".join(
        _format_difference(category, entries)
        for category, entries in differences.items()
        if entries
    )


def _format_difference(category: str, entries: Sequence[str]) -> str:
    noun = "tensor" if len(entries) == 1 else "tensors"
    ellipsis = "; ..." if len(entries) > MAX_LISTED_NAMES else ""
    return f"{len(entries)} {noun} {category} ({'; '.join(entries[:MAX_LISTED_NAMES])}{ellipsis})"
