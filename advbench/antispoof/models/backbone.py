"""A frozen DINOv2 encoder (Oquab et al., 2023), in torch's own layers.

Checkpoints store it under these layers' names, so they do not depend on a transformers release.
"""

from pathlib import Path
from typing import Self, TypedDict

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.models.repository_configs import find_cached_config, read_config

WEIGHTS_FILE = "model.safetensors"
MODEL_TYPES = ("dinov2", "dinov2_with_registers")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class BackboneShape(TypedDict):
    """`prefix_count` counts the class token and the registers, and `grid_size` patches per axis."""

    width: int
    mlp_width: int
    head_count: int
    block_count: int
    patch_size: int
    prefix_count: int
    grid_size: int
    eps: float


class Backbone(nn.Module):
    """Maps (N, 3, size, size) images in [0, 1] to each block's tokens (N, tokens, width)."""

    def __init__(self, shape: BackboneShape) -> None:
        super().__init__()
        self.shape = shape
        width = shape["width"]
        self.mean = nn.Buffer(torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.std = nn.Buffer(torch.tensor(IMAGENET_STD)[:, None, None])
        self.patch_embedding = nn.Conv2d(3, width, shape["patch_size"], shape["patch_size"])
        self.prefix = nn.Buffer(torch.zeros(1, shape["prefix_count"], width))
        self.positions = nn.Buffer(torch.zeros(1, shape["grid_size"] ** 2, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                *(width, shape["head_count"], shape["mlp_width"]),
                dropout=0,
                activation="gelu",
                layer_norm_eps=shape["eps"],
                batch_first=True,
                norm_first=True,
            )
            for _ in range(shape["block_count"])
        )
        self.requires_grad_(False)

    @classmethod
    def load_pretrained(cls, name: str, size: int, block_count: int) -> Self:
        """The first `block_count` blocks of the hub model or directory `name`, at `size`."""
        config = read_config(name)
        is_supported = config.get("model_type") in MODEL_TYPES and not config.get("use_swiglu_ffn")
        check_argument(is_supported, "backbone", f"{name} is not a small, base or large DINOv2")
        patch_size = config["patch_size"]
        problem = f"must be a multiple of {patch_size} for {name}, got {size}"
        check_argument(size % patch_size == 0, "size", problem)
        problem = f"{name} has {config['num_hidden_layers']} blocks, not {block_count}"
        check_argument(block_count <= config["num_hidden_layers"], "blocks", problem)
        shape = BackboneShape(
            width=config["hidden_size"],
            mlp_width=int(config["hidden_size"] * config["mlp_ratio"]),
            head_count=config["num_attention_heads"],
            block_count=block_count,
            patch_size=patch_size,
            prefix_count=1 + config.get("num_register_tokens", 0),
            grid_size=size // patch_size,
            eps=config["layer_norm_eps"],
        )
        backbone = cls(shape)
        try:
            weights = _convert_weights(load_file(_find_weights(name)), shape)
            backbone.load_state_dict(backbone.state_dict() | weights)
        except (OSError, LookupError, RuntimeError, SafetensorError) as error:
            problem = f"cannot read {WEIGHTS_FILE} of {name}: {get_first_line(error)}"
            raise ConfigError("backbone", problem) from error
        return backbone.eval()

    def forward(self, images: Tensor) -> list[Tensor]:
        patches = self.patch_embedding((images - self.mean) / self.std).flatten(2).mT
        prefix = self.prefix.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([prefix, patches + self.positions], 1)
        outputs = []
        for block in self.blocks:
            tokens = block(tokens)
            outputs.append(tokens)
        return outputs


def _find_weights(name: str) -> Path | str:
    """A cached file is found without a request to the hub."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        return directory / WEIGHTS_FILE
    config_path = find_cached_config(name)
    if config_path and config_path.with_name(WEIGHTS_FILE).is_file():
        return config_path.with_name(WEIGHTS_FILE)
    return hf_hub_download(name, WEIGHTS_FILE)


def _convert_weights(weights: dict[str, Tensor], shape: BackboneShape) -> dict[str, Tensor]:
    """Rename the published tensors, resample the positions, and fold each LayerScale in."""
    weights = {name: tensor.float() for name, tensor in weights.items()}
    positions = weights["embeddings.position_embeddings"]
    trained_size = round((positions.shape[1] - 1) ** 0.5)
    grid = positions[:, 1:].mT.unflatten(2, (trained_size, trained_size))
    has_registers = shape["prefix_count"] > 1
    # The models with registers were trained with antialiasing here, and the others without.
    grid = F.interpolate(grid, shape["grid_size"], mode="bicubic", antialias=has_registers)
    prefix = [weights["embeddings.cls_token"] + positions[:, :1]]
    if has_registers:
        prefix.append(weights["embeddings.register_tokens"])
    converted = {"positions": grid.flatten(2).mT, "prefix": torch.cat(prefix, 1)}
    for kind in ("weight", "bias"):
        projection = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        converted[f"patch_embedding.{kind}"] = projection
        for index in range(shape["block_count"]):
            block = _convert_block(weights, f"encoder.layer.{index}", kind)
            converted |= {f"blocks.{index}.{name}": tensor for name, tensor in block.items()}
    return converted


def _convert_block(weights: dict[str, Tensor], prefix: str, kind: str) -> dict[str, Tensor]:
    """One block's weights or biases, by their names in `nn.TransformerEncoderLayer`."""

    def get_tensor(name: str, scale_name: str | None = None) -> Tensor:
        tensor = weights[f"{prefix}.{name}.{kind}"]
        if scale_name is None:
            return tensor
        scale = weights[f"{prefix}.{scale_name}.lambda1"]
        return tensor * (scale[:, None] if kind == "weight" else scale)

    projections = [get_tensor(f"attention.attention.{name}") for name in ("query", "key", "value")]
    return {
        f"norm1.{kind}": get_tensor("norm1"),
        f"self_attn.in_proj_{kind}": torch.cat(projections),
        f"self_attn.out_proj.{kind}": get_tensor("attention.output.dense", "layer_scale1"),
        f"norm2.{kind}": get_tensor("norm2"),
        f"linear1.{kind}": get_tensor("mlp.fc1"),
        f"linear2.{kind}": get_tensor("mlp.fc2", "layer_scale2"),
    }
