"""The model under attack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from advbench.adversarial.models.gradient_breaks import EstimatorFactory, select_estimator
from advbench.adversarial.models.optimized.int8 import supports_int8
from advbench.adversarial.models.optimized.model import (
    OptimizedModel,
    find_quantizable_layers,
    optimize_model,
)
from advbench.adversarial.models.optimized.verification import (
    LOGIT_TOLERANCES,
    Arithmetic,
    Reference,
    run_forward_and_backward,
)
from advbench.adversarial.models.output_decoding import Forward, OutputDecoder
from advbench.adversarial.models.probes import generate_pink_noise_images
from advbench.errors import InputError, is_out_of_memory
from advbench.models.adapters import MODEL_DESCRIPTION, Model, adapt_network, is_model
from advbench.models.callable_network import CallableNetwork
from advbench.models.classifier import Classifier
from advbench.models.eval_mode import use_eval_mode
from advbench.models.outputs import select_scores
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.batching import AdaptiveBatcher, get_memory_size
from advbench.runtime.devices import Precision, select_precision, use_exact_float32

# Building an optimized model costs about as much as it saves over this many single-image gradients.
MIN_GRADIENTS_TO_OPTIMIZE = 8
# The same for int8, on images of `INT8_PIXEL_COUNT` pixels. Smaller ones need proportionally more.
MIN_GRADIENTS_TO_QUANTIZE = 64
INT8_PIXEL_COUNT = 224 * 224
# In a smaller model, such as a depthwise network, the matmuls are too small a part of the time.
MIN_WEIGHTS_TO_QUANTIZE = 8_000_000
INT8_PROBE_COUNT = 2
# A CPU is fastest on the number of pixels whose activations fit in its cache.
CPU_CHUNK_PIXELS = 4 * 224 * 224
MAX_CPU_CHUNK_SIZE = 128
# About twice the activations that ResNet-50 or ViT-B keeps for a float32 backward pass.
DEVICE_BYTES_PER_PIXEL = 4096
MAX_DEVICE_CHUNK_SIZE = 4096
# A randomized defense may be active in only some forward passes.
RANDOMNESS_PROBE_COUNT = 12


class Victim:
    """Gives predictions from the unmodified model, and gradients from optimized copies of it.

    An attack wraps a plain module in a new `Victim` on each call. Create one yourself to choose
    the precision, or to reuse the copies across calls while the weights do not change.

    Args:
        model: A module, exported program or function that maps (N, C, H, W) images in [0, 1] to
            class scores, in any form that `select_scores` accepts.
        precision: For gradients: "auto", "float32" or "bfloat16". On an x86 CPU without bfloat16,
            "auto" uses int8 for a large model.

    Attributes:
        is_differentiable: False if the model declares that it has no input gradients.
    """

    def __init__(self, model: Model, *, precision: Precision = "auto") -> None:
        if not is_model(model):
            raise InputError(f"model must be {MODEL_DESCRIPTION}, got {type(model).__name__}")
        self.model = adapt_network(model)
        tensors = chain(self.model.parameters(), self.model.buffers())
        self.device = next(tensors, torch.empty(0)).device
        self.decoder = OutputDecoder()
        self.batcher = AdaptiveBatcher()
        self._precision = select_precision(precision, self.device)
        self._allows_int8 = precision == "auto" and supports_int8(self.device)
        self._expected_gradient_count = 0
        self._gradient_count = 0
        # None records that optimization failed.
        self._optimized_models: dict[Arithmetic, OptimizedModel | None] = {}
        self._memory_format = torch.channels_last
        self._is_in_eval_mode = False
        self._is_random: bool | None = None
        self._has_function = any(isinstance(m, CallableNetwork) for m in self.model.modules())
        self._has_gradients: bool | None = None
        # Empty until the model is probed.
        self._estimators: list[EstimatorFactory | None] = []
        self.is_differentiable = True
        # Gives the gradients and optimized copies of a classifier with a `gradient_network`.
        self._gradient_victim: Victim | None = None
        if isinstance(model, Classifier):
            self.is_differentiable = model.is_differentiable
            if model.gradient_network is not None:
                self._gradient_victim = Victim(model.build_gradient_model(), precision=precision)

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        """Use eval mode and exact float32, then restore each submodule's mode. It is reentrant."""
        if self._is_in_eval_mode:
            yield
            return
        try:
            self._is_in_eval_mode = True
            with use_eval_mode(self.model), use_exact_float32(self.device), retain_freed_memory():
                yield
        finally:
            self._is_in_eval_mode = False

    def get_chunk_size(self, images: Tensor) -> int:
        """The number of `images` to process in one forward and backward pass."""
        pixel_count = images.shape[2] * images.shape[3]
        if self.device.type == "cpu":
            return max(1, min(MAX_CPU_CHUNK_SIZE, CPU_CHUNK_PIXELS // pixel_count))
        chunk_size = get_memory_size(self.device) // (DEVICE_BYTES_PER_PIXEL * pixel_count)
        return max(1, min(MAX_DEVICE_CHUNK_SIZE, chunk_size))

    def compute_logits(self, images: Tensor, *, validate: bool = True) -> Tensor:
        """The unmodified float32 model's (N, classes) logits, on the model's device.

        If the model ends in an activation such as a sigmoid, they are that activation's input.
        `validate` raises on NaN, which takes a host read.
        """
        decode_logits = partial(self._decode_prediction_logits, validate=validate)
        return self._evaluate_chunks(images, decode_logits, validate)

    def compute_loss_logits(self, images: Tensor) -> Tensor:
        """The logits from before any clipping, rounding or downscaling of the output."""
        return self._evaluate_chunks(images, self._decode_loss_logits, validate=True)

    def compute_differentiable_logits(self, images: Tensor, *, low_precision: bool) -> Tensor:
        """The loss logits, from an optimized model if possible. Call it in `use_eval_mode`."""
        if self._gradient_victim and torch.is_grad_enabled():
            return self._gradient_victim.compute_differentiable_logits(
                images, low_precision=low_precision
            )
        if self._gradient_victim or not self.is_differentiable:
            return self._decode_loss_logits(self._call_model, images)
        optimized_model = None
        if low_precision:
            optimized_model = self._get_low_precision_model(images)
        elif max(self._expected_gradient_count, self._gradient_count) >= MIN_GRADIENTS_TO_OPTIMIZE:
            optimized_model = self._get_optimized_model("float32", images)
        self._gradient_count += len(images)
        return self._decode_loss_logits(optimized_model or self._call_model, images)

    def is_stochastic(self, images: Tensor) -> bool:
        """Whether repeated forward passes on the first image differ. The result is cached."""
        if self._is_random is None:
            outputs = [self.compute_logits(images[:1]) for _ in range(RANDOMNESS_PROBE_COUNT)]
            logits = torch.cat(outputs).nan_to_num(neginf=0)
            tolerance = LOGIT_TOLERANCES["float32"] * logits[0].std()
            self._is_random = bool((logits - logits[0]).abs().max() > tolerance)
        return self._is_random

    def has_gradients(self, images: Tensor) -> bool:
        """`is_differentiable`, and for a function, whether autograd connects output and input.

        A module is not probed: its missing gradients are masking, which the attacks report.
        """
        if not self.is_differentiable or not self._has_function or self._gradient_victim:
            return self.is_differentiable
        if self._has_gradients is None:
            with torch.inference_mode(False), torch.enable_grad(), self.use_eval_mode():
                # The first forward pass calibrates the decoder.
                self.compute_loss_logits(images[: self.get_chunk_size(images)])
                inputs = images[:1].detach().to(self.device, copy=True).requires_grad_()
                loss = self._decode_loss_logits(self._call_model, inputs).sum()
                self._has_gradients = (
                    loss.requires_grad
                    and torch.autograd.grad(loss, inputs, allow_unused=True)[0] is not None
                )
        return self._has_gradients

    def get_estimator(self, images: Tensor) -> EstimatorFactory | None:
        """BPDA for the model's gradient breaks, if it has any. Call it in `use_eval_mode`."""
        if self._gradient_victim:
            return self._gradient_victim.get_estimator(images)
        if not self._estimators:
            self._estimators.append(select_estimator(self.model, images[:1]))
        return self._estimators[0]

    def validate_channels(self, images: Tensor) -> None:
        """Raise an `InputError` if the model fails on `images` because of their channel count."""
        channel_count = images.shape[1]
        other_count = 3 if channel_count == 1 else 1
        converted = images[:, :1].expand(-1, other_count, -1, -1)
        if not self._accepts_images(images) and self._accepts_images(converted):
            raise InputError(
                f"the model fails on {channel_count}-channel images and accepts {other_count}-"
                f"channel ones; pass images of shape {tuple(converted.shape)}, as an attack does "
                "not convert channels"
            )

    def set_expected_gradient_count(self, count: int) -> None:
        """Declare at least `count` single-image gradients, which decides whether to optimize."""
        self._expected_gradient_count = max(self._expected_gradient_count, count)
        if self._gradient_victim:
            self._gradient_victim.set_expected_gradient_count(count)

    def has_low_precision(self, images: Tensor, *, allow_int8: bool = True) -> bool:
        """Whether a bfloat16 or int8 copy is enabled, worth building, and accurate enough."""
        if self._gradient_victim:
            return self._gradient_victim.has_low_precision(images, allow_int8=allow_int8)
        if self._precision == "bfloat16":
            is_worthwhile = self._expected_gradient_count >= MIN_GRADIENTS_TO_OPTIMIZE
        else:
            is_worthwhile = allow_int8 and self._allows_int8 and self._is_int8_worthwhile(images)
        return is_worthwhile and self._get_low_precision_model(images) is not None

    def describe_optimizations(self) -> dict[str, list[str] | str]:
        """The optimizations in each copy of the model, by arithmetic, for the provenance."""
        if self._gradient_victim:
            return self._gradient_victim.describe_optimizations()
        return {
            arithmetic: model.optimizations if model else "did not fit"
            for arithmetic, model in self._optimized_models.items()
        }

    def _accepts_images(self, images: Tensor) -> bool:
        # With one image, the 3 scores that `view(-1, pixels)` gives could be those of 3 classes.
        batch = torch.cat([images[:1], images[:1]]).contiguous().to(self.device)
        try:
            with torch.no_grad(), self.use_eval_mode():
                select_scores(self.model(batch), batch)
        except RuntimeError, ValueError, AssertionError:
            return False
        return True

    def _is_int8_worthwhile(self, images: Tensor) -> bool:
        pixel_fraction = min(1, images.shape[2] * images.shape[3] / INT8_PIXEL_COUNT)
        if self._expected_gradient_count * pixel_fraction < MIN_GRADIENTS_TO_QUANTIZE:
            return False
        layers = find_quantizable_layers(self.model)
        return sum(layer.weight.numel() for layer in layers) >= MIN_WEIGHTS_TO_QUANTIZE

    def _get_low_precision_model(self, images: Tensor) -> OptimizedModel | None:
        if self._precision == "bfloat16":
            return self._get_optimized_model("bfloat16", images)
        if "int8" not in self._optimized_models:
            with self.use_eval_mode():
                reference = self._compute_int8_reference(images)
                if not self._add_optimized_model("int8", reference):
                    self._add_optimized_model("int8 backward", reference)
        return self._optimized_models["int8"] or self._optimized_models["int8 backward"]

    def _get_optimized_model(self, arithmetic: Arithmetic, images: Tensor) -> OptimizedModel | None:
        if arithmetic not in self._optimized_models:
            probe = images[:1].detach()
            self._add_optimized_model(arithmetic, Reference(probe, self.compute_loss_logits(probe)))
        return self._optimized_models[arithmetic]

    def _add_optimized_model(self, arithmetic: Arithmetic, reference: Reference | None) -> bool:
        """Store the copy, or None if it fails, and return whether it is usable."""
        model = None
        # A copy of a function would still call the original modules.
        if reference and not self._has_function:
            model = optimize_model(self.model, arithmetic, reference, self._decode_loss_logits)
        self._optimized_models[arithmetic] = model
        return model is not None

    def _compute_int8_reference(self, images: Tensor) -> Reference | None:
        """Its probes are synthetic, so that the choice of arithmetic depends on no sample."""
        if not self.decoder.is_calibrated:
            self.compute_loss_logits(images[:1].detach())
        probes = generate_pink_noise_images(images[0].detach(), INT8_PROBE_COUNT)
        compute_logits = partial(self._decode_loss_logits, self._call_model)
        try:
            return Reference(probes, *run_forward_and_backward(compute_logits, probes))
        except RuntimeError:  # The model has no input gradient, which the attack reports.
            return None

    def _evaluate_chunks(
        self, images: Tensor, decode_logits: Callable[[Forward, Tensor], Tensor], validate: bool
    ) -> Tensor:
        def evaluate_chunk(chunk: slice) -> Tensor:
            return decode_logits(self._call_model, images[chunk].to(self.device))

        with torch.no_grad(), self.use_eval_mode():
            chunk_size = self.get_chunk_size(images)
            logits = torch.cat(self.batcher.map_batches(evaluate_chunk, len(images), chunk_size))
        if validate and logits.isnan().any():
            raise InputError("the model's output is NaN, so it predicts no class")
        return logits

    def _decode_prediction_logits(self, forward: Forward, images: Tensor, validate: bool) -> Tensor:
        return self.decoder.compute_logits(forward, images, validate=validate).prediction

    def _decode_loss_logits(self, forward: Forward, images: Tensor) -> Tensor:
        return self.decoder.compute_logits(forward, images, validate=False).loss

    def _call_model(self, images: Tensor) -> Tensor:
        """Pass a copy of `images`, because some models normalize their input in place."""
        try:
            return self.model(images.clone(memory_format=self._memory_format))
        except RuntimeError as error:
            # Channels-last convolutions are faster, but `view` fails on their output.
            if self._memory_format == torch.contiguous_format or is_out_of_memory(error):
                raise
            output = self.model(images.clone(memory_format=torch.contiguous_format))
            self._memory_format = torch.contiguous_format
            return output
