"""A Deep Tree Network whose routers and leaves are linear functions of a frozen backbone."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from annotated_types import Interval
from torch import Tensor, nn

from advbench.antispoof.data.face_detection import CropSize
from advbench.antispoof.models.backbone import Backbone, BackboneShape
from advbench.antispoof.models.base import (
    BACKBONE_FORMAT_HEADER,
    DeepTreeOutput,
    SpoofTree,
    TrainingData,
)
from advbench.errors import check_argument
from advbench.io.checkpoints import save_checkpoint
from advbench.runtime.devices import Precision
from advbench.validation import PositiveFloat, validate_ranges


class FaceFeatures(NamedTuple):
    """The backbone's layer-normalized output for N faces.

    Attributes:
        summary: (N, D): the class token and the mean patch token of each selected block.
        patches: (N, M, M, width), of the first selected block, which is the most local one.
    """

    summary: Tensor
    patches: Tensor


class FeatureCache(dict[bytes, FaceFeatures]):
    """Training features by the hash of a crop. Copies of a tree share it, as for several folds."""

    def __deepcopy__(self, _memo: dict[int, Any]) -> Self:
        return self


@validate_ranges
class BackboneTree(SpoofTree):
    """Routes a face by its standardized summary, to a leaf with a classifier and a mask head.

    Nodes are in breadth-first order: node i has the children 2i + 1 and 2i + 2.

    Args:
        backbone: The hub name or the directory of a DINOv2 model.
        size: The height and width of the input crops, in pixels.
        margin: The side of a crop over that of the face's bounding box.
        blocks: The blocks, counted from 1, whose outputs are the features.
        depth: The number of levels.
        routing: "spoof" splits each node along its spoofs' first principal component, and "none"
            gives a single leaf.
        ridge: The L2 penalty of the classifier that all leaves share.
        leaf_ridge: The L2 penalty on each leaf's difference from that classifier.
        split: The `fold` and `folds` of the test split that training held out.
        training_data: None if it was not recorded.
        backbone_shape: Given by a checkpoint, which holds the backbone's weights.

    Attributes:
        routing_layer: Maps a standardized summary to each router's response.
        heads: For each leaf, maps it to the log-odds of a spoof.
        mask_layer: Maps a patch to its mask logit in each leaf.
    """

    variant = "backbone"
    is_cheap_to_refit = True

    def __init__(
        self,
        *,
        backbone: str = "facebook/dinov2-with-registers-small",
        size: Annotated[int, Interval(ge=1, le=1024)] = 224,
        margin: Annotated[float, Interval(ge=1, le=4)] = 1.6,
        blocks: Sequence[int] = (6, 8, 10, 12),
        depth: Annotated[int, Interval(ge=1, le=6)] = 3,
        routing: Literal["spoof", "none"] = "spoof",
        ridge: PositiveFloat = 0.003,
        leaf_ridge: PositiveFloat = 0.03,
        split: dict[str, int | None] | None = None,
        training_data: TrainingData | None = None,
        backbone_shape: BackboneShape | None = None,
    ) -> None:
        super().__init__()
        are_valid = blocks and all(type(block) is int and block >= 1 for block in blocks)
        check_argument(are_valid, "blocks", f"must list integers from 1, got {blocks}")
        self._blocks = sorted(set(blocks))
        if backbone_shape:
            self.backbone = Backbone(backbone_shape)
        else:
            self.backbone = Backbone.load_pretrained(backbone, size, self._blocks[-1])
        is_directory = Path(backbone).expanduser().is_dir()
        self.settings = {
            # Checkpoints are shared, so they hold no local path.
            "backbone": Path(backbone).name if is_directory else backbone,
            "size": size,
            "margin": margin,
            "blocks": self._blocks,
            "depth": depth,
            "routing": routing,
            "ridge": ridge,
            "leaf_ridge": leaf_ridge,
            "split": split,
            "training_data": training_data,
            "backbone_shape": self.backbone.shape,
        }
        self.size = CropSize(size, margin)
        self.mask_size = self.backbone.shape["grid_size"]
        self.feature_cache = FeatureCache()

        width = self.backbone.shape["width"]
        feature_count = 2 * len(self._blocks) * width
        leaf_count = 1 if routing == "none" else 2 ** (depth - 1)
        self.feature_mean = nn.Buffer(torch.zeros(feature_count))
        self.feature_scale = nn.Buffer(torch.ones(feature_count))
        # One row per leaf, of which the last is unused, since a layer cannot be empty.
        self.routing_layer = nn.Linear(feature_count, leaf_count)
        self.heads = nn.ModuleList(nn.Linear(feature_count, 1) for _ in range(leaf_count))
        self.mask_layer = nn.Linear(width, leaf_count)
        self.requires_grad_(False).eval()

    def save(self, path: Path | str) -> None:
        save_checkpoint(self, path, BACKBONE_FORMAT_HEADER, self.settings)

    def at_precision(self, precision: Precision = "auto") -> Self:
        """Return a copy for inference. This tree computes only in float32."""
        problem = f"a tree on a backbone predicts in float32, not {precision}"
        check_argument(precision in ("auto", "float32"), "precision", problem)
        return copy.deepcopy(self).eval()

    def extract_features(self, images: Tensor) -> FaceFeatures:
        """The frozen features of (N, 3, size, size) images in [0, 1]."""
        outputs = self.backbone(images)
        selected = [outputs[block - 1].float() for block in self._blocks]
        normalized = [F.layer_norm(tokens, tokens.shape[2:]) for tokens in selected]
        first_patch = self.backbone.shape["prefix_count"]
        class_tokens = [tokens[:, 0] for tokens in normalized]
        mean_patches = [tokens[:, first_patch:].mean(1) for tokens in normalized]
        patches = normalized[0][:, first_patch:].unflatten(1, (self.mask_size, self.mask_size))
        return FaceFeatures(torch.cat([*class_tokens, *mean_patches], 1), patches)

    def standardize(self, summary: Tensor) -> Tensor:
        """Center and scale `summary` (N, D), so that the training faces have a norm near 1."""
        return (summary - self.feature_mean) * self.feature_scale

    def find_leaves(self, standardized: Tensor) -> Tensor:
        """The leaf index (N,) that each face reaches."""
        goes_right = (self.routing_layer(standardized) >= 0).long()
        nodes = torch.zeros_like(goes_right[:, :1])
        for _ in range(len(self.heads).bit_length() - 1):
            nodes = 2 * nodes + 1 + goes_right.gather(1, nodes)
        return nodes[:, 0] - (len(self.heads) - 1)

    def forward(self, images: Tensor) -> DeepTreeOutput:
        """Classify (N, 3, size, size) images in [0, 1]."""
        summary, patches = self.extract_features(images)
        with torch.autocast(images.device.type, enabled=False):
            standardized = self.standardize(summary)
            leaves = self.find_leaves(standardized)
            all_log_odds = torch.cat([head(standardized) for head in self.heads], 1)
            log_odds = all_log_odds.gather(1, leaves[:, None])[:, 0]
            indices = leaves[:, None, None, None].expand(-1, self.mask_size, self.mask_size, 1)
            masks = self.mask_layer(patches).gather(3, indices)[..., 0]
        zeros = torch.zeros_like(log_odds)
        return DeepTreeOutput(torch.stack([zeros, log_odds], 1), masks, zeros, leaves)

    def compute_dense_outputs(self, images: Tensor) -> DeepTreeOutput:
        """`forward`, which has no data-dependent control flow."""
        return self(images)

    def compute_log_odds(self, output: DeepTreeOutput) -> Tensor:
        """The classifier's (N,) log-odds of a spoof; float64 on the CPU, and else float32."""
        return output.logits[:, 1].to(torch.float64 if output.logits.is_cpu else torch.float32)
