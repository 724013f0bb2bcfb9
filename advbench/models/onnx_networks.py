"""Modules that run an ONNX graph: in onnxruntime, or converted to torch for gradients."""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import inliner
from torch import Tensor, nn

from advbench.models.onnx_activations import OutputActivation, remove_activations
from advbench.models.onnx_graph import ImageInput

FATAL_LOG_LEVEL = 4


class OnnxNetwork(nn.Module):
    """Maps any number of (N, C, H, W) images to a graph's floating-point outputs.

    A uint8 graph gets 255 times the input.

    Args:
        activations: For each output by name, its final operations. They run in torch, where an
            attack can trace them to the logits.

    Attributes:
        score_names: The graph's tensors that `activations` take.
    """

    def __init__(
        self, image_input: ImageInput, activations: Mapping[str, OutputActivation]
    ) -> None:
        super().__init__()
        self.image_input = image_input
        self.activations = dict(activations)
        self.score_names = list(dict.fromkeys(item.input_name for item in activations.values()))

    def run_graph(self, inputs: Tensor) -> Sequence[Tensor]:
        """The outputs `score_names`, for `inputs` in the graph's layout and batch size."""
        raise NotImplementedError

    def compute_outputs(self, images: Tensor) -> list[Tensor]:
        """The outputs `score_names`, each with shape (N, values)."""
        inputs = images.permute(0, 2, 3, 1) if self.image_input.is_channels_last else images
        if self.image_input.dtype == np.uint8:
            inputs = inputs * 255
        static_batch_size = self.image_input.batch_size
        chunk_size = 1 if self.image_input.needs_single_images else static_batch_size or len(inputs)
        batch_size = static_batch_size or chunk_size
        batches = []
        for chunk in inputs.split(chunk_size):
            padding = chunk[-1:].detach().expand(batch_size - len(chunk), -1, -1, -1)
            outputs = self.run_graph(torch.cat([chunk, padding]).contiguous())
            batches.append([output.reshape(batch_size, -1)[: len(chunk)] for output in outputs])
        return [torch.cat(chunks).float() for chunks in zip(*batches, strict=True)]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        scores = dict(zip(self.score_names, self.compute_outputs(images), strict=True))
        return {
            name: activation.apply(scores[activation.input_name])
            for name, activation in self.activations.items()
        }


class OnnxRuntimeNetwork(OnnxNetwork):
    """Runs the graph in onnxruntime, on the CPU and with torch's thread count.

    Attributes:
        model_sha256: The hash of the graph and its weights. As the only entry of the state dict,
            it identifies the model in the provenance.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        image_input: ImageInput,
        activations: Mapping[str, OutputActivation],
    ) -> None:
        super().__init__(image_input, activations)
        digest = hashlib.sha256(model.SerializeToString()).digest()
        self._serialized_model = remove_activations(model, activations).SerializeToString()
        self.register_buffer("model_sha256", torch.tensor(list(digest), dtype=torch.uint8))
        self._session: Any = None
        self._thread_count = 0

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be pickled, so each copy creates its own."""
        return super().__getstate__() | {"_session": None}

    def get_session(self) -> Any:
        """The `InferenceSession`, which is replaced when torch's thread count changes."""
        if self._session is None or self._thread_count != torch.get_num_threads():
            self._thread_count = torch.get_num_threads()
            self._session = create_session(self._serialized_model, self._thread_count)
        return self._session

    def run_graph(self, inputs: Tensor) -> Sequence[Tensor]:
        array = inputs.detach().float().cpu().numpy()
        if self.image_input.dtype == np.uint8:
            array = array.round().clip(0, 255)
        feed = {self.image_input.name: array.astype(self.image_input.dtype, copy=False)}
        try:
            outputs = self.get_session().run(self.score_names, feed)
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise RuntimeError(" ".join(str(error).split())) from error
        return [torch.from_numpy(output).to(inputs.device) for output in outputs]


class ConvertedOnnxNetwork(OnnxNetwork):
    """The graph as float32 torch operations. Its outputs must be verified against onnxruntime's."""

    def __init__(
        self,
        model: onnx.ModelProto,
        image_input: ImageInput,
        activations: Mapping[str, OutputActivation],
    ) -> None:
        from onnx2pytorch import ConvertModel

        super().__init__(image_input, activations)
        model = inliner.inline_local_functions(remove_activations(model, activations))
        self.output_names = [output.name for output in model.graph.output]
        _normalize_graph(model.graph)
        # The converter initializes each layer randomly before it copies the weights.
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=()):
            self.converted = ConvertModel(model).float()

    def run_graph(self, inputs: Tensor) -> Sequence[Tensor]:
        # The converter's indexing makes torch warn on each call.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            outputs = self.converted(inputs)
        if len(self.output_names) == 1:
            return [outputs]
        return [outputs[self.output_names.index(name)] for name in self.score_names]


def create_session(serialized_model: bytes, thread_count: int) -> Any:
    """An onnxruntime session on the CPU, without telemetry."""
    # onnxruntime reads this variable on import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.inter_op_num_threads = 1
    options.log_severity_level = FATAL_LOG_LEVEL
    # Spinning threads would compete with torch's between two calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(serialized_model, options, ["CPUExecutionProvider"])


def _normalize_graph(graph: onnx.GraphProto) -> None:
    """Rewrite `graph` and its subgraphs in place, to the float32 form that the converter needs."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    alias_indices = []
    for index, node in enumerate(graph.node):
        # The converter would resolve any other name to a function of torch, such as `load`.
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            raise NotImplementedError(f"{node.domain}.{node.op_type} is not a standard operator")
        # Exporters store equal weights once, but the converter needs each as an initializer.
        if node.op_type == "Identity" and node.input[0] in initializers:
            alias = graph.initializer.add()
            alias.CopyFrom(initializers[node.input[0]])
            alias.name = node.output[0]
            initializers[alias.name] = alias
            alias_indices.append(index)
        for attribute in node.attribute:
            is_cast_type = node.op_type == "Cast" and attribute.name == "to"
            if is_cast_type and attribute.i in (onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE):
                attribute.i = onnx.TensorProto.FLOAT
            if attribute.HasField("g"):
                _normalize_graph(attribute.g)
    for index in reversed(alias_indices):
        del graph.node[index]
