"""The `recipe` config."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from annotated_types import Interval

from advbench.antispoof.models.base import SpoofTree
from advbench.antispoof.models.deep_tree import DEFAULT_NOVELTY_WEIGHT, DeepTree
from advbench.errors import check_argument
from advbench.validation import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
    validate_ranges,
)


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class DeepTreeTrainingConfig:
    """The hyperparameters of the two training phases.

    Attributes:
        learning_rate: Adam's peak learning rate.
        patch_share: The fraction of the steps in which one path learns the mask on small patches,
            which contain texture but no identity. That path is then copied to every node, and the
            remaining steps train the tree on whole faces.
        class_weight: The weight of the classification loss.
        mask_weight: The weight of the mask loss.
        route_weight: The weight of the routers' route loss.
        unique_weight: The weight of the routers' unique loss.
        route_every: The number of feature steps per router step.
        stray: The probability that a router sends a sample to a random child, so that every leaf
            is trained on every category.
        learn_compression: Whether to train the routers' 1×1 convolutions. The route loss shrinks
            them, which destabilizes the routing.
        augment: Whether to apply shifts, flips, color jitter and noise.
        anneal: Whether each phase has a learning rate warm-up and decay.
    """

    learning_rate: PositiveFloat = 3e-3
    patch_share: Annotated[float, Interval(ge=0, lt=1)] = 0.9
    class_weight: NonNegativeFloat = 0.5
    mask_weight: NonNegativeFloat = 1.0
    route_weight: NonNegativeFloat = 2.0
    unique_weight: NonNegativeFloat = 0.001
    route_every: PositiveInt = 2
    stray: UnitInterval = 0.3
    learn_compression: bool = False
    augment: bool = True
    anneal: bool = True

    def reject_unused_settings(self, tree: SpoofTree) -> None:
        """Raise `ConfigError` for a key that has no effect on `tree`, unless it is 0 or default."""
        if not isinstance(tree, DeepTree):
            reject_changed_fields(replace(self, augment=True), "recipe")
            return
        unused_keys = []
        if not tree.routers or tree.routing == "random":
            unused_keys += ["route_weight", "unique_weight", "learn_compression"]
        if not tree.routers:
            unused_keys += ["route_every", "stray"]
        if tree.variant == "article":
            is_unset = tree.novelty_weight in (0, DEFAULT_NOVELTY_WEIGHT)
            problem = "has no effect with model.variant=article"
            check_argument(is_unset, "model.novelty_weight", problem)
            # This variant's presets set these two, and their routing ablations are valid.
            unused_keys = [k for k in unused_keys if k not in ("learn_compression", "route_every")]
        problem = f"has no effect with model.routing={tree.routing}"
        if tree.settings["depth"] == 1:
            problem = "has no effect with model.depth=1"
            check_argument(tree.routing in ("spoof", "none"), "model.routing", problem)
        for key in unused_keys:
            is_unset = getattr(self, key) in (0, getattr(DeepTreeTrainingConfig, key))
            check_argument(is_unset, f"recipe.{key}", problem)


def reject_changed_fields(config: Any, group: str) -> None:
    """Raise `ConfigError` unless the dataclass `config`, unused with a backbone, is default."""
    for name, default in vars(type(config)()).items():
        problem = "has no effect with model=dtn_backbone, which has no training loop; see model=dtn"
        check_argument(getattr(config, name) == default, f"{group}.{name}", problem)
