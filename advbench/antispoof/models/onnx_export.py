"""Conversion of a tree to one ONNX graph, with its preprocessing and its threshold."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import torch
from google.protobuf.message import Message
from torch import Tensor, nn

from advbench.antispoof.data.face_detection import get_margin
from advbench.antispoof.models.base import SpoofTree

INPUT_NAME = "faces"
OUTPUT_NAMES = ("score", "is_spoof", "mask")
OPSET_VERSION = 20
EXPORTER_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


class ThresholdedTree(nn.Module):
    """Maps uint8 (N, size, size, 3) crops to the tensors of `OUTPUT_NAMES`."""

    def __init__(self, tree: SpoofTree) -> None:
        super().__init__()
        self.tree = tree
        self.threshold = nn.Buffer(tree.threshold.clone())

    def forward(self, faces: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output = self.tree.compute_dense_outputs(faces.permute(0, 3, 1, 2).float() / 255)
        score = self.tree.compute_log_odds(output).sigmoid()
        return score, score > self.threshold, self.tree.compute_masks(output)


def export_to_onnx(tree: SpoofTree, metadata: Mapping[str, str]) -> bytes:
    """Serialize `tree`, which is on the CPU, with its size, margin, threshold and `metadata`."""
    module = ThresholdedTree(tree.at_precision("float32")).eval()
    # The exporter would treat a batch size of 1 as a constant.
    example = torch.zeros(2, tree.size, tree.size, 3, dtype=torch.uint8)
    with _silence_exporter():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=[INPUT_NAME],
            output_names=OUTPUT_NAMES,
            opset_version=OPSET_VERSION,
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _remove_annotations(model)
    properties = {
        "size": str(int(tree.size)),
        "margin": str(float(get_margin(tree.size))),
        "threshold": str(float(tree.threshold)),
    }
    onnx.helper.set_model_props(model, {**properties, **metadata})
    return model.SerializeToString()


def _remove_annotations(message: Message) -> None:
    """Clear the exporter's annotations recursively. Their stack traces contain local paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                _remove_annotations(child)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's progress messages and deprecation warnings."""
    levels = {logger: logger.level for logger in map(logging.getLogger, EXPORTER_LOGGERS)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
