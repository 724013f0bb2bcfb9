"""The open-set classifier of activation functions, and its checkpoint."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from advbench.io.checkpoints import load_module, save_checkpoint
from advbench.sidechannel.models.novelty import TemplateNoveltyDetector
from advbench.sidechannel.models.trace_cnn import TraceCnn

CHECKPOINT_FORMAT = {"kind": "activation classifier", "format_version": 1}
SAMPLES_PER_BATCH = 2**16
# The prediction for a trace that matches no class.
UNKNOWN = "unknown"


class ActivationPredictions(NamedTuple):
    """For each trace, the most probable class's index, probability and novelty distance."""

    labels: Tensor
    probabilities: Tensor
    distances: Tensor

    @property
    def is_unknown(self) -> Tensor:
        """Whether the distance is above 1, or NaN."""
        return ~(self.distances <= 1)


class ActivationClassifier(nn.Module):
    """A CNN that selects a class, and a novelty detector that can reject it.

    Args:
        classes: The class names.
        widths: The output channels of each block of the CNN.
        length: Samples per trace, after compression.
        compression: The factor for `compress_traces`.
        **training_metadata: Only stored in the checkpoint: the arguments of `ActivationModule`,
            and `data_sha256`, the hash of the training traces.

    Attributes:
        input_length: Samples per trace, before compression.
    """

    def __init__(
        self,
        classes: list[str],
        widths: list[int],
        length: int,
        compression: int = 1,
        **training_metadata: Any,
    ) -> None:
        super().__init__()
        self.classes = classes
        self.widths = widths
        self.length = length
        self.compression = compression
        self.input_length = length * compression
        self.training_metadata = training_metadata
        self.cnn = TraceCnn(len(classes), widths)
        self.novelty = TemplateNoveltyDetector(len(classes), length)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a checkpoint that `save` wrote."""
        return load_module(cls, path, CHECKPOINT_FORMAT, "activation_train")

    def save(self, path: Path) -> None:
        """Write the constructor's arguments and the weights."""
        names = ("classes", "widths", "length", "compression")
        arguments = {name: getattr(self, name) for name in names}
        save_checkpoint(self, path, CHECKPOINT_FORMAT, arguments | self.training_metadata)

    @torch.no_grad()
    def predict(self, traces: Tensor) -> ActivationPredictions:
        """Classify (N, length) compressed `traces` in evaluation mode. Results are on the CPU."""
        self.eval()
        device = self.cnn.head.weight.device
        batches = traces.split(max(1, SAMPLES_PER_BATCH // self.length))
        logits = torch.cat([self.cnn(batch.to(device)) for batch in batches]).cpu()
        probabilities, labels = logits.softmax(1).max(1)
        return ActivationPredictions(labels, probabilities, self.novelty(traces, labels))
