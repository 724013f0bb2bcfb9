"""The experiment `antispoof_export`."""

from pathlib import Path

from advbench.antispoof.evaluation.training_data import get_limitation
from advbench.antispoof.models.base import SpoofTree
from advbench.models.pretrained import check_extra
from advbench.results import Result
from advbench.runs import Run


def export_tree(*, run: Run, checkpoint: Path) -> Result:
    """Write `checkpoint` as `model.onnx`, if onnxruntime reproduces its outputs."""
    check_extra("onnx", ["onnx", "onnxruntime", "onnxscript"], "checkpoint")
    from advbench.antispoof.evaluation.onnx_verification import verify_export
    from advbench.antispoof.evaluation.results.export import build_result
    from advbench.antispoof.models.onnx_export import export_to_onnx

    tree = SpoofTree.load(checkpoint)
    caveat = get_limitation(tree.settings["training_data"]).label
    serialized_model = export_to_onnx(tree, {"caveat": caveat} if caveat else {})
    verification = verify_export(serialized_model, tree)
    run.artefact("model.onnx").write_bytes(serialized_model)
    return build_result(verification, tree)
