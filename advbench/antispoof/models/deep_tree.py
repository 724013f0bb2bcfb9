"""The Deep Tree Network (Liu et al., 2019), with convolutional units."""

import copy
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor, nn

from advbench.antispoof.models.base import FORMAT_HEADER, DeepTreeOutput, SpoofTree, TrainingData
from advbench.antispoof.models.input_features import append_hsv, compute_local_contrast
from advbench.antispoof.models.units import CRU, SFL, TRU, Variant
from advbench.errors import InputError, check_argument
from advbench.images.conversion import to_images
from advbench.io.checkpoints import save_checkpoint
from advbench.runtime.devices import Precision, select_precision
from advbench.validation import NonNegativeFloat, UnitInterval, validate_ranges

DEFAULT_NOVELTY_WEIGHT = 0.3
# The lower bound on a probability whose logarithm is taken.
MIN_PROBABILITY = 1e-15
# On a CPU, a unit is fastest on chunks whose activations fit in the cache.
CPU_ACTIVATIONS_PER_CHUNK = 2**20


@validate_ranges
class DeepTree(SpoofTree):
    """A binary tree of convolutional units, with a spoof classifier and a mask head at each leaf.

    Nodes are in breadth-first order: node i has the children 2i + 1 and 2i + 2.

    Args:
        size: The height and width of the input crops, in pixels.
        width: The number of channels.
        depth: The number of levels.
        variant: "article" is the paper's network, on RGB and HSV. "texture" takes local contrast
            as its input, and adds a novelty score.
        routing: The class on which the routers are trained: "spoof", "live" or "all". "random"
            keeps their initial directions, and "none" builds a single path with one leaf.
        shortcuts: Whether the units have residual connections.
        mask_share: The weight of the mask's mean in the score. The classifier has the remainder.
        novelty_weight: The weight of the novelty score in the log-odds.
        split: The `fold` and `folds` of the test split that training held out.
        training_data: None if it was not recorded.

    Attributes:
        settings: These arguments, as a checkpoint stores them.
        mask_size: The height and width M of the predicted masks.
        units: A `CRU` per node.
        routers: A `TRU` per inner node.
        heads: An `SFL` per leaf.
    """

    def __init__(
        self,
        *,
        size: Annotated[int, Interval(ge=1, le=1024)] = 96,
        width: Annotated[int, Interval(ge=4, le=512)] = 16,
        depth: Annotated[int, Interval(ge=1, le=6)] = 3,
        variant: Variant = "texture",
        routing: Literal["spoof", "live", "all", "random", "none"] = "spoof",
        shortcuts: bool = True,
        mask_share: UnitInterval = 0.9,
        novelty_weight: NonNegativeFloat = DEFAULT_NOVELTY_WEIGHT,
        split: dict[str, int | None] | None = None,
        training_data: TrainingData | None = None,
    ) -> None:
        super().__init__()
        divisor = 2 ** (depth + 1)
        check_argument(size % divisor == 0, "size", f"must be a multiple of {divisor}, got {size}")
        self.settings: dict[str, Any] = {
            "size": size,
            "width": width,
            "depth": depth,
            "routing": routing,
            "shortcuts": shortcuts,
            "mask_share": mask_share,
            "variant": variant,
            "novelty_weight": novelty_weight,
            "split": split,
            "training_data": training_data,
        }
        self.size = size
        self.variant = variant
        self.routing = routing
        self.mask_share = mask_share
        self.novelty_weight = novelty_weight
        self.mask_size = size >> (depth - 1)
        self._preprocess = append_hsv if variant == "article" else compute_local_contrast
        self._is_fused = False
        self._child_count = 1 if routing == "none" else 2
        # The level of each node.
        self._levels = [level for level in range(depth) for _ in range(self._child_count**level)]

        # The order of construction fixes the initial weights for a seed.
        in_channels = 6 if variant == "article" else 3
        leaf_level = depth - 1
        self.units: Any = nn.ModuleList()
        for level in self._levels:
            channels = width if level else in_channels
            unit = CRU(channels, width, variant, pool=level < leaf_level, shortcuts=shortcuts)
            self.units.append(unit)
        self.routers: Any = nn.ModuleList()
        self.heads: Any = nn.ModuleList()
        for level in self._levels:
            if level == leaf_level:
                self.heads.append(SFL(width, self.mask_size, variant))
            elif routing != "none":
                channels = width // (2 if level else 4)
                grid_size = max(1, size // (16 if level else 8))
                self.routers.append(TRU(width, channels, grid_size))
        self.to(memory_format=torch.channels_last)

    def save(self, path: Path | str) -> None:
        if self._is_fused:
            raise InputError("a copy from at_precision is for inference only; save the original")
        save_checkpoint(self, path, FORMAT_HEADER, self.settings)

    def at_precision(self, precision: Precision = "auto") -> Self:
        """Return a copy for inference, with fused batch norms and layers in `precision`.

        The routers, the novelty detectors and the threshold keep their dtype. "auto" is float32 on
        every device, because bfloat16 changes predictions.
        """
        if precision == "auto":
            precision = "float32"
        dtype = getattr(torch, select_precision(precision, self.device))
        tree = copy.deepcopy(self).eval()
        tree._is_fused = self.variant == "texture"
        for unit in tree.units:
            unit.fuse_batch_norms()
        head_layers = [layer for head in tree.heads for layer in (head.mask, head.classes)]
        for module in (tree.units, *head_layers):
            module.to(dtype, memory_format=torch.channels_last)
        return tree

    def forward(self, images: Tensor, *, random_route_probability: float = 0.0) -> DeepTreeOutput:
        """Route (N, 3, size, size) images in [0, 1], computing only the nodes that each visits.

        With `random_route_probability`, a router sends a sample to a uniformly random child.
        """
        indices = torch.arange(len(images), device=images.device)
        inputs = self._preprocess(images).to(next(self.units.parameters()).dtype)
        leaf_outputs = self._forward_subtree(0, inputs, indices, random_route_probability)
        indices, *columns = map(torch.cat, zip(*leaf_outputs, strict=True))
        input_order = indices.argsort()
        return DeepTreeOutput(*(column[input_order] for column in columns))

    def forward_all_nodes(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return every router's responses and every leaf's features for all of `images`."""
        features = [self.units[0](self._preprocess(images))]
        for index, unit in enumerate(self.units[1:]):
            features.append(unit(features[index // self._child_count]))
        responses = [router(features[node]) for node, router in enumerate(self.routers)]
        return responses, features[-len(self.heads) :]

    def compute_dense_outputs(self, images: Tensor) -> DeepTreeOutput:
        """The output of `forward`, from every node and without data-dependent control flow."""
        responses, leaf_features = self.forward_all_nodes(images)
        node = torch.zeros_like(images[:, 0, 0, 0], dtype=torch.int64)
        # A child's index exceeds its parent's, so one pass in index order reaches a leaf.
        for index, response in enumerate(responses):
            node = torch.where(node == index, 2 * index + 1 + (response >= 0).long(), node)
        leaf = node - len(responses)
        columns = self.heads[0](leaf_features[0])
        for index in range(1, len(self.heads)):
            leaf_columns = self.heads[index](leaf_features[index])
            columns = [
                torch.where((leaf == index).view(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(leaf_columns, columns, strict=True)
            ]
        logits, mask, novelty = columns
        return DeepTreeOutput(logits, mask, novelty, leaf)

    def compute_log_odds(self, output: DeepTreeOutput) -> Tensor:
        """Combine classifier, mask and novelty into (N,) log-odds of a spoof.

        They are float64 on the CPU, and float32 on an accelerator, which may have no float64.
        """
        dtype = torch.float64 if output.logits.is_cpu else torch.float32
        logits = output.logits.to(dtype)
        mask = output.mask.to(dtype)
        if self.variant == "article":
            mask = mask.clamp(0, 1)
            # Both classes' probabilities, because float32 would round 1 − p to zero.
            mask_means = torch.stack([1 - mask, mask], 1).mean((2, 3))
            probabilities = logits.softmax(1).lerp(mask_means, self.mask_share)
            live, spoof = probabilities.clamp_min(MIN_PROBABILITY).log().unbind(1)
            return spoof - live
        log_odds = (logits[:, 1] - logits[:, 0]).lerp(mask.mean((1, 2)), self.mask_share)
        return log_odds + self.novelty_weight * output.novelty

    def predict_patch_mask(self, images: Tensor) -> Tensor:
        """The masks of the leftmost path, which is fully convolutional and accepts any size."""
        x = self._preprocess(images)
        for level in range(self.settings["depth"]):
            x = self._get_leftmost_unit(level)(x)
        return self.heads[0].mask(x)[:, 0].float()

    def copy_path_to_all_nodes(self) -> None:
        """Copy the weights that `predict_patch_mask` uses to the other nodes of each level."""
        for unit, level in zip(self.units, self._levels, strict=True):
            unit.load_state_dict(self._get_leftmost_unit(level).state_dict())
        for head in self.heads:
            head.mask.load_state_dict(self.heads[0].mask.state_dict())

    def compute_routing_losses(self, images: Tensor, is_spoof: Tensor) -> Tensor:
        """Update each router's mean, and return the sum of their [route loss, unique loss].

        Each router receives every sample; its members are those of the `routing` class that reach
        it. No gradient flows into a `CRU`.
        """
        members_by_routing = {"spoof": is_spoof, "live": ~is_spoof}
        is_member = members_by_routing.get(self.routing, torch.ones_like(is_spoof))
        queue = deque([(self._preprocess(images), is_member)])
        losses = []
        for node, router in enumerate(self.routers):
            inputs, is_member = queue.popleft()
            with torch.no_grad():
                features = self._forward_unit(node, inputs)
            x = router.compress_features(features)
            losses.append(router.compute_losses(x, is_member))
            goes_right = router.project(x) >= 0
            queue += [(features, is_member & ~goes_right), (features, is_member & goes_right)]
        return torch.stack(losses).sum(0)

    @torch.no_grad()
    def fit_novelty_detectors(self, live_images: np.ndarray, subjects: np.ndarray) -> None:
        """Fit every leaf on all of the uint8 live crops, because few of them reach some leaves."""
        if self.variant != "texture":
            return
        device = self.device
        patch_batches = []
        for images in to_images(live_images).to(device).split(8):
            _, leaf_features = self.forward_all_nodes(images)
            patch_batches.append([*map(self.heads[0].novelty.pool_patches, leaf_features)])
        subject_indices = torch.tensor(np.unique(subjects, return_inverse=True)[1], device=device)
        for head, *patches in zip(self.heads, *patch_batches, strict=True):
            head.novelty.fit(torch.cat(patches, 1), subject_indices)

    def _get_leftmost_unit(self, level: int) -> CRU:
        return self.units[self._levels.index(level)]

    def _forward_unit(self, node: int, inputs: Tensor) -> Tensor:
        activation_count = self.settings["width"] * inputs.shape[2] ** 2
        chunk_size = max(1, CPU_ACTIVATIONS_PER_CHUNK // activation_count)
        uses_batch_statistics = self.variant == "texture" and self.units.training
        if not inputs.is_cpu or len(inputs) <= chunk_size or uses_batch_statistics:
            return self.units[node](inputs)
        return torch.cat([*map(self.units[node], inputs.split(chunk_size))])

    def _forward_subtree(
        self, node: int, inputs: Tensor, indices: Tensor, random_route_probability: float
    ) -> Iterator[tuple[Tensor, ...]]:
        """For each leaf that is reached, yield its samples' `indices` and their output fields."""
        features = self._forward_unit(node, inputs)
        leaf = node - len(self.units) + len(self.heads)
        if leaf >= 0:
            yield indices, *self.heads[leaf](features), torch.full_like(indices, leaf)
            return
        if self.routing == "none":
            yield from self._forward_subtree(node + 1, features, indices, random_route_probability)
            return
        with torch.no_grad():
            goes_right = self.routers[node](features) >= 0
        if random_route_probability:
            # A uniformly random child differs from the router's choice half of the time.
            goes_right ^= torch.rand_like(indices, dtype=torch.float) < random_route_probability / 2
        for child, is_routed in enumerate((~goes_right, goes_right), 2 * node + 1):
            selection = is_routed.nonzero()[:, 0]
            if len(selection):
                # Select in NHWC order, so that the result and its gradient stay channels-last.
                inputs = features.permute(0, 2, 3, 1).index_select(0, selection).permute(0, 3, 1, 2)
                yield from self._forward_subtree(
                    child, inputs, indices[selection], random_route_probability
                )
