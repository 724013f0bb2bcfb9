"""The `quality` config: the network in whose features image distributions are compared."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

from advbench.errors import ConfigError, check_argument, get_first_line
from advbench.io.checkpoints import read_checkpoint
from advbench.runs.console import track_progress
from advbench.runs.provenance import hash_weights
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import scale_batch_size, use_exact_float32

STANDARD_NAME = "fid"
CPU_BATCH_SIZE = 8


class FeatureExtractor:
    """A pretrained network without its classification head.

    Args:
        name: "fid" for the standard inception-2015-12-05 network, or a timm model.
        weights_file: The standard network's weights. None downloads them.

    Attributes:
        frechet_name: The metric name of the Fréchet distance. Only the standard network's is "fid".
        kernel_name: The metric name of the kernel distance. Only the standard network's is "kid".
    """

    def __init__(self, *, name: str = "inception_v3.tv_in1k", weights_file: Path | None = None):
        self.name = name
        self.is_standard = name == STANDARD_NAME
        self.frechet_name = "fid" if self.is_standard else f"frechet/{name}"
        self.kernel_name = "kid" if self.is_standard else f"kernel/{name}"
        problem = f"it needs name={STANDARD_NAME}"
        check_argument(self.is_standard or not weights_file, "weights_file", problem)
        try:
            self._network = _load_inception(weights_file) if self.is_standard else _TimmModel(name)
        except (OSError, RuntimeError, TypeError) as error:
            advice = "or set quality.weights_file" if self.is_standard else "and the name"
            cause = get_first_line(error)[:120]
            problem = f"cannot load {name}; check the network connection, {advice} ({cause})"
            raise ConfigError("name", problem) from error

    @torch.no_grad()
    def extract_features(self, context: RuntimeContext, images_uint8: np.ndarray) -> np.ndarray:
        """float64 (N, D) features of (N, H, W, 3) images. The standard network runs in float32."""
        device = context.device
        network = self._network.to(device).eval()
        is_bfloat16 = context.precision == "bfloat16" and not self.is_standard
        features = []
        with (
            track_progress("features", len(images_uint8)) as advance,
            retain_freed_memory(),
            torch.autocast(device.type, torch.bfloat16)
            if is_bfloat16
            else use_exact_float32(device),
        ):
            batch_size = scale_batch_size(CPU_BATCH_SIZE, device)
            for batch in torch.from_numpy(images_uint8).split(batch_size):
                (batch_features,) = network(batch.to(device).permute(0, 3, 1, 2))
                features.append(batch_features.cpu().double())
                advance(len(batch))
        return torch.cat(features).numpy()

    def describe(self) -> dict[str, str]:
        """The extractor's entry in the provenance."""
        return {"name": self.name, "sha256": hash_weights(self._network)}


def _load_inception(weights_file: Path | None) -> nn.Module:
    if weights_file is None:
        return FeatureExtractorInceptionV3(STANDARD_NAME, ["2048"], verbose=False)
    # torch-fidelity would unpickle arbitrary objects, so it gets a copy with only the tensors.
    with TemporaryDirectory() as directory:
        copy_path = Path(directory, "weights.pt")
        torch.save(read_checkpoint(weights_file, "weights_file"), copy_path)
        return FeatureExtractorInceptionV3(STANDARD_NAME, ["2048"], str(copy_path))


class _TimmModel(nn.Module):
    """A timm model with torch-fidelity's interface: uint8 (N, 3, H, W) in, a 1-tuple out."""

    def __init__(self, name: str) -> None:
        import timm

        super().__init__()
        self.network = timm.create_model(name, pretrained=True, num_classes=0)
        self.network.to(memory_format=torch.channels_last)
        self._config = timm.data.resolve_model_data_config(self.network)

    def forward(self, images_uint8: Tensor) -> tuple[Tensor]:
        images = images_uint8 / 255
        mean = images.new_tensor(self._config["mean"]).view(-1, 1, 1)
        std = images.new_tensor(self._config["std"]).view(-1, 1, 1)
        input_size = self._config["input_size"][1:]
        return (self.network(F.interpolate((images - mean) / std, input_size, mode="bilinear")),)
