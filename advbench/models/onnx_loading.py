"""Load an ONNX file, with gradients if its conversion to torch reproduces onnxruntime's outputs."""

from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.images.preprocessing import InputPreprocessing
from advbench.models.onnx_activations import OutputActivation, find_output_activations
from advbench.models.onnx_graph import iter_tensors, parse_image_input, read_onnx_model
from advbench.models.onnx_networks import ConvertedOnnxNetwork, OnnxRuntimeNetwork
from advbench.models.pretrained import PretrainedModel

# The largest difference between the two networks' outputs, relative to the outputs' range.
FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 3e-2
# The rounding error of an output, relative to its magnitude, as a fraction of the tolerance.
ROUNDING_FRACTION = 0.03
# The probes' size, for a graph with a dynamic height and width.
DEFAULT_PROBE_SIZE = (224, 224)
# Each probe is noise of this resolution, enlarged to the input size.
PROBE_RESOLUTIONS = (2, 8, 32, 1024)
MAX_REASON_LENGTH = 200
# Lower logarithms of probabilities depend on each implementation's underflow.
MIN_COMPARED_OUTPUT = -8.0


def load_onnx_model(
    path: Path,
    *,
    size: tuple[int, int] | None,
    channels: int | None,
    mean: list[float] | None,
    std: list[float] | None,
) -> PretrainedModel:
    """The model in `path`. The other arguments are the user's, and define the probe inputs."""
    model = read_onnx_model(path)
    image_input = parse_image_input(model, path)
    if image_input.dtype == np.uint8:
        for key, values in (("mean", mean), ("std", std)):
            check_argument(values is None, key, f"must be null, as {path} takes uint8 pixels")
    try:
        activations = find_output_activations(model.graph)
        identities = {name: OutputActivation(name) for name in activations}
        network = OnnxRuntimeNetwork(model, image_input, identities).eval()
        network.get_session()
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        problem = f"onnxruntime cannot load {path}: {get_first_line(error)}"
        raise ConfigError("checkpoint", problem) from error
    problem = f"{path} has no floating-point output; export the logits, not the predicted class"
    check_argument(network.score_names, "checkpoint", problem)

    channel_count = image_input.channels or channels or 3
    probes = _generate_probes(channel_count, image_input.size or size or DEFAULT_PROBE_SIZE)
    if channel_count == 3 or len(mean or [0]) == len(std or [1]) == 1:
        probes -= torch.tensor(mean or [0.0]).view(-1, 1, 1)
        probes /= torch.tensor(std or [1.0]).view(-1, 1, 1)
    try:
        expected_outputs = network.compute_outputs(probes)
    except RuntimeError as error:
        problem = f"{path} fails on inputs of shape {tuple(probes.shape)}; check model.size"
        raise ConfigError("checkpoint", f"{problem} ({get_first_line(error)})") from error

    if activations != identities:
        network = _separate_activations(model, network, activations, probes, expected_outputs)
        expected_outputs = network.compute_outputs(probes)

    gradient_network = None
    try:
        converted = ConvertedOnnxNetwork(model, image_input, network.activations).eval()
        _verify_conversion(converted, probes, expected_outputs, _select_tolerance(model))
        gradient_network = converted
        note = (
            f"{path.name} runs in onnxruntime. Gradients come from its conversion by onnx2pytorch, "
            f"which reproduced the outputs for {len(probes)} probe images."
        )
    except Exception as error:  # The converter raises any type for a graph that it cannot handle.
        reason = get_first_line(error)[:MAX_REASON_LENGTH].rstrip(".")
        note = f"{path.name} has no gradients, as its conversion to torch failed: {reason}."
    return PretrainedModel(
        network,
        InputPreprocessing(image_input.size, channel_count),
        gradient_network=gradient_network,
        is_differentiable=gradient_network is not None,
        notes=[note],
    )


def _separate_activations(
    model: onnx.ModelProto,
    network: OnnxRuntimeNetwork,
    activations: dict[str, OutputActivation],
    probes: Tensor,
    expected_outputs: list[Tensor],
) -> OnnxRuntimeNetwork:
    """`network`, with those `activations` in torch that reproduce its `expected_outputs`."""
    candidate = OnnxRuntimeNetwork(model, network.image_input, activations).eval()
    try:
        outputs = candidate(probes)
    except RuntimeError:
        return network
    tolerance = _select_tolerance(model)
    verified = dict(network.activations)
    for (name, output), expected in zip(outputs.items(), expected_outputs, strict=True):
        output, expected = (tensor.clamp_min(MIN_COMPARED_OUTPUT) for tensor in (output, expected))
        if output.shape == expected.shape and torch.allclose(
            output, expected, tolerance, tolerance
        ):
            verified[name] = activations[name]
    if verified == activations:
        return candidate
    return OnnxRuntimeNetwork(model, network.image_input, verified).eval()


def _generate_probes(channel_count: int, size: tuple[int, int]) -> Tensor:
    """(N, C, H, W) 8-bit images in [0, 1], from smooth gradients to white noise."""
    generator = torch.Generator().manual_seed(0)
    probes = []
    for resolution in PROBE_RESOLUTIONS:
        shape = [min(resolution, length) for length in size]
        noise = torch.rand(1, channel_count, *shape, generator=generator)
        probes.append(F.interpolate(noise, size, mode="bilinear"))
    return (torch.cat(probes) * 255).round() / 255


def _select_tolerance(model: onnx.ModelProto) -> float:
    data_types = {tensor.data_type for tensor in iter_tensors(model)}
    return FLOAT16_TOLERANCE if onnx.TensorProto.FLOAT16 in data_types else FLOAT32_TOLERANCE


def _verify_conversion(
    network: ConvertedOnnxNetwork, probes: Tensor, expected_outputs: list[Tensor], tolerance: float
) -> None:
    """Raise a `ValueError` unless `network` gives `expected_outputs` and a usable gradient."""
    # Its gradient is nonzero, but rounding removes all of it except that of the scales.
    if network.image_input.needs_single_images:
        raise ValueError("a dynamically quantized graph has no usable input gradient")
    with torch.inference_mode(False), torch.enable_grad():
        inputs = probes.clone().requires_grad_()
        outputs = network.compute_outputs(inputs)
        for output, expected in zip(outputs, expected_outputs, strict=True):
            low, high = expected.aminmax()
            max_error = tolerance * (high - low + ROUNDING_FRACTION * expected.abs().max())
            error = (output.detach() - expected).abs().max()
            if output.shape != expected.shape or not error <= max_error:
                raise ValueError(f"the outputs differ from onnxruntime's by {error:.3g}")
        # Not the sum of all outputs, which is constant for probabilities.
        loss = torch.stack([output.amin(1).sum() for output in outputs]).sum()
        gradient = None
        if loss.requires_grad:
            (gradient,) = torch.autograd.grad(loss, inputs, allow_unused=True)
    if gradient is None or not gradient.isfinite().all() or not gradient.any():
        raise ValueError("the input gradient is zero or undefined, as in a quantized graph")
