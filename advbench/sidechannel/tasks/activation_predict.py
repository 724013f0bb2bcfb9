"""`activation_predict`: identify the activation function in each trace."""

from pathlib import Path

from advbench.errors import InputError
from advbench.results import Result
from advbench.runs import Run
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.evaluator import classify_traces
from advbench.sidechannel.evaluation.results.activation import build_prediction_result
from advbench.sidechannel.models.activation_classifier import ActivationClassifier


def predict_activations(*, run: Run, checkpoint: Path, data: TraceSet) -> Result:
    """Predict a class or "unknown" for each trace, with a `checkpoint` from `activation_train`."""
    model = ActivationClassifier.load(checkpoint).to(run.device)
    if data.sample_count < model.input_length:
        raise InputError(
            f"the traces have {data.sample_count:,} samples; the model needs {model.input_length:,}"
        )
    return build_prediction_result(classify_traces(model, data), model, data)
