"""What all trees share: their outputs, the threshold, prediction and loading."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from advbench.errors import InputError
from advbench.images.conversion import to_images
from advbench.io.checkpoints import load_module, read_checkpoint
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.devices import Precision, use_exact_float32

FORMAT_HEADER = {"kind": "deep tree network", "format_version": 3}
BACKBONE_FORMAT_HEADER = {"kind": "deep tree network on a backbone", "format_version": 1}
# The constructor arguments that each earlier format version implies.
LEGACY_ARGUMENTS = {1: {"variant": "article"}, 2: {}}
PIXELS_PER_BATCH = 2**21


class TrainingData(TypedDict):
    """`spoof_types` are those of the training split. The hashes cover the whole dataset."""

    synthetic_faces: bool
    spoof_types: list[str]
    sha256: str
    subjects_sha256: str


class DeepTreeOutput(NamedTuple):
    """(N, 2) live and spoof logits, (N, M, M) masks before any sigmoid, novelty and leaf index."""

    logits: Tensor
    mask: Tensor
    novelty: Tensor
    leaf: Tensor


class SpoofPredictions(NamedTuple):
    """(N,) scores and (N, M, M) masks, in [0, 1] and high for a spoof, and (N,) leaf indices."""

    score: np.ndarray
    mask: np.ndarray
    leaf: np.ndarray


class SpoofTree(nn.Module, ABC):
    """Routes each face to a leaf, which predicts a score and a spoof mask.

    Attributes:
        size: The height and width of the input crops, for `crop`.
        variant: "article", "texture" or "backbone".
        settings: The constructor's arguments, as a checkpoint stores them.
        heads: One module per leaf.
        threshold: A score above it is a spoof. It is a float64 scalar on the CPU, and part of
            `state_dict`.
        is_cheap_to_refit: Whether the threshold is calibrated by cross-validation by default.
    """

    size: int
    variant: str
    settings: dict[str, Any]
    heads: Any
    is_cheap_to_refit = False

    def __init__(self) -> None:
        super().__init__()
        # No buffer, so that it stays on the CPU: MPS has no float64.
        self.threshold = torch.tensor(0.5, dtype=torch.float64)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @staticmethod
    def load(path: Path | str) -> Any:
        """Load the `model.ckpt` of an `antispoof_train` run, in evaluation mode on the CPU.

        The checkpoint determines the subclass.
        """
        from advbench.antispoof.models.backbone_tree import BackboneTree
        from advbench.antispoof.models.deep_tree import DeepTree

        path = Path(path).expanduser()
        content = read_checkpoint(path, hint="give the model.ckpt that antispoof_train wrote")
        if isinstance(content, dict) and content.get("advbench") == BACKBONE_FORMAT_HEADER:
            return load_module(
                BackboneTree, path, BACKBONE_FORMAT_HEADER, "antispoof_train", checkpoint=content
            )
        return load_module(
            DeepTree, path, FORMAT_HEADER, "antispoof_train", LEGACY_ARGUMENTS, checkpoint=content
        )

    @abstractmethod
    def save(self, path: Path | str) -> None:
        """Write a checkpoint that `load` reads."""

    @abstractmethod
    def at_precision(self, precision: Precision = "auto") -> Self:
        """Return a copy for inference."""

    @abstractmethod
    def compute_log_odds(self, output: DeepTreeOutput) -> Tensor:
        """The (N,) log-odds of a spoof."""

    @abstractmethod
    def compute_dense_outputs(self, images: Tensor) -> DeepTreeOutput:
        """The output of `forward`, without data-dependent control flow, for export."""

    def compute_masks(self, output: DeepTreeOutput) -> Tensor:
        """The (N, M, M) masks in [0, 1]."""
        return output.mask.clamp(0, 1) if self.variant == "article" else output.mask.sigmoid()

    @torch.inference_mode()
    def read(self, pixels: np.ndarray) -> SpoofPredictions:
        """Predict a score, a mask and a leaf for each of the uint8 (N, size, size, 3) crops."""
        if pixels.shape[1:] != (self.size, self.size, 3) or pixels.dtype != np.uint8:
            raise InputError(f"faces must be uint8 (N, {self.size}, {self.size}, 3) crops")
        if self.training:
            return self.at_precision("float32").read(pixels)
        device = self.device
        batch_size = max(1, PIXELS_PER_BATCH // self.size**2)
        batches = []
        with retain_freed_memory(), use_exact_float32(device):
            for start in range(0, len(pixels), batch_size):
                output = self(to_images(pixels[start : start + batch_size]).to(device))
                # Scores are float64, in which the sigmoid saturates much later.
                output = DeepTreeOutput(*(column.cpu() for column in output))
                score = self.compute_log_odds(output).sigmoid()
                batches.append((score, self.compute_masks(output), output.leaf))
        columns = map(torch.cat, zip(*batches, strict=True))
        predictions = SpoofPredictions(*(column.numpy() for column in columns))
        if not np.isfinite(predictions.score).all():
            raise InputError("the model's scores are NaN; its checkpoint is corrupt")
        return predictions

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}threshold"] = self.threshold
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *errors: Any,
    ) -> None:
        key = f"{prefix}threshold"
        if key in state_dict:
            self.threshold.fill_(float(state_dict.pop(key)))
        else:
            missing_keys.append(key)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *errors
        )
