"""The CLIP score: 100 × the cosine similarity of an image and its prompt, clipped at 0."""

from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from advbench.errors import ConfigError
from advbench.runs.provenance import hash_weights
from advbench.runtime.devices import move_to_device, use_exact_float32
from advbench.watermark.common.model_loading import resolve_model_source
from advbench.watermark.trigger.data.domain import Domain
from advbench.watermark.trigger.models.loading import check_vocabulary, load_network

DEFAULT_CLIP_MODEL = "openai/clip-vit-base-patch32"
BATCH_SIZE = 32


class ClipScorer:
    """Scores images with the CLIP model `name`, a Hub name or a directory."""

    def __init__(self, name: str) -> None:
        self._name = name
        with resolve_model_source(name, "CLIP") as source:
            self._network: Any = load_network(transformers.CLIPModel, source)
            self._tokenizer = transformers.CLIPTokenizer.from_pretrained(source)
            check_vocabulary(name, self._tokenizer, self._network.config.text_config)
            self._image_processor = transformers.CLIPImageProcessor.from_pretrained(source)

    @torch.no_grad()
    def score_images(
        self, images: np.ndarray, prompts: list[str], device: torch.device
    ) -> np.ndarray:
        """N scores in [0, 100], for uint8 (N, H, W, 3) `images`."""
        cosines = []
        with move_to_device(device, self._network), use_exact_float32(device):
            for start in range(0, len(prompts), BATCH_SIZE):
                batch_slice = slice(start, start + BATCH_SIZE)
                text_inputs = self._tokenizer(
                    prompts[batch_slice],
                    padding=True,
                    truncation=True,
                    max_length=self._network.config.text_config.max_position_embeddings,
                    return_tensors="pt",
                )
                image_inputs = self._image_processor([*images[batch_slice]], return_tensors="pt")
                output = self._network(**text_inputs.to(device), **image_inputs.to(device))
                cosines.append(torch.cosine_similarity(output.image_embeds, output.text_embeds))
        return 100 * torch.cat(cosines).cpu().clamp_min(0).numpy()

    def describe(self) -> dict[str, str]:
        """The model's entry in the provenance."""
        return {"name": self._name, "sha256": hash_weights(self._network)}


class ClipSelection(NamedTuple):
    """A `scorer`, or else the `reason` why there is none."""

    scorer: ClipScorer | None
    reason: str = ""


def select_clip(name: str | None, domain: Domain | None) -> ClipSelection:
    """Load the config value `clip`. "auto" never raises, and skips a model with its own domain."""
    if name is None or (name == "auto" and domain is not None):
        return ClipSelection(None, "set clip to the name or directory of a CLIP model")
    try:
        return ClipSelection(ClipScorer(DEFAULT_CLIP_MODEL if name == "auto" else name))
    except ConfigError as error:
        if name != "auto":
            raise ConfigError("clip", error.problem) from error
        return ClipSelection(None, error.problem)
