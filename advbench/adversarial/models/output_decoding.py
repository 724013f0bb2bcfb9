"""Logits from any model's output: by tracing its forward pass, else by inverting the values."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from advbench.adversarial.models.output_tracing import Logits, OutputTracer
from advbench.adversarial.models.probes import generate_probe_images
from advbench.adversarial.models.single_score import (
    SingleScoreTracer,
    invert_probabilities,
    is_in_unit_interval,
)
from advbench.models.outputs import select_scores

Forward = Callable[[Tensor], Any]
Encoding = Literal["logits", "softmax", "percent", "sigmoid"]

SUM_TOLERANCE = 1e-4
RANGE_PROBE_COUNT = 8
SINGLE_SCORE_PROBE_COUNT = 32


class OutputDecoder:
    """Recovers one model's logits. The first call determines how its output encodes them.

    Attributes:
        activations: The names of the traced operations between the logits and the output.
        has_separate_loss: Whether `Logits.loss` can differ from `Logits.prediction`.
        single_score: The meaning of an output with one value per image; None for any other.
    """

    def __init__(self) -> None:
        self.activations: tuple[str, ...] = ()
        self.has_separate_loss = False
        self.single_score: Literal["logit", "probability"] | None = None
        self._is_calibrated = False
        self._needs_tracing = True
        self._first_tracer: OutputTracer | None = None
        self._encodings: dict[str, Encoding] = {}

    @property
    def is_calibrated(self) -> bool:
        return self._is_calibrated or self.single_score is not None

    def compute_logits(self, forward: Forward, images: Tensor, *, validate: bool = True) -> Logits:
        """Run `forward`, which is the model or a copy of it, on (N, C, H, W) `images`.

        Args:
            validate: Whether to check that this output is encoded like the first one. That takes
                host reads, and is needed for predictions but not to guide an attack.
        """
        if self.single_score:
            return self._compute_binary_logits(forward, images, validate)
        logits = self._run_forward(forward, images, validate)
        if not self._is_calibrated and logits.prediction.shape[1] == 1:
            self._detect_single_score(forward, images)
            return self._compute_binary_logits(forward, images, validate)
        if not self._is_calibrated:
            self._detect_encodings(forward, images, logits)
        prediction, loss = self._decode_scores("prediction", logits.prediction, validate)
        if self.has_separate_loss:
            _, loss = self._decode_scores("loss", logits.loss, validate)
        return replace(logits, prediction=prediction, loss=loss)

    def _detect_single_score(self, forward: Forward, images: Tensor) -> None:
        with torch.no_grad():
            scores, tracer = _trace_single_score(forward, images)
            activation = tracer.find_activation(scores)
            is_probability = False
            if activation:
                self.activations = (activation[0],)
                is_probability = activation[0] not in ("tanh", "log_sigmoid")
            elif is_in_unit_interval(scores) and not tracer.is_linear_output(scores):
                probes = generate_probe_images(images[0], SINGLE_SCORE_PROBE_COUNT)
                is_probability = is_in_unit_interval(select_scores(forward(probes), probes))
        self.single_score = "probability" if is_probability else "logit"

    def _compute_binary_logits(self, forward: Forward, images: Tensor, validate: bool) -> Logits:
        """The logits (0, z) for the single logit z."""
        activation_input = None
        if self.activations:
            scores, tracer = _trace_single_score(forward, images)
            if not validate:
                activation_input = tracer.get_activation_input(self.activations[0], scores)
            if activation_input is None and (activation := tracer.find_activation(scores)):
                activation_input = activation[1]
        else:
            scores = select_scores(forward(images), images).float()
        if activation_input is not None:
            scores = activation_input
        elif self.single_score == "probability":
            scores = invert_probabilities(scores, validate=validate)
        logits = torch.cat([torch.zeros_like(scores), scores], 1)
        return Logits(logits, logits, self.activations)

    def _run_forward(self, forward: Forward, images: Tensor, validate: bool = True) -> Logits:
        if not self._needs_tracing:
            output = select_scores(forward(images), images)
            return Logits(output, output)
        tracer = OutputTracer(None if validate else self._first_tracer)
        with _disable_compilation(), tracer:
            output = select_scores(forward(images), images)
        self._first_tracer = self._first_tracer or tracer
        logits = tracer.get_logits(output)
        return replace(logits, prediction=logits.prediction.float(), loss=logits.loss.float())

    def _detect_encodings(self, forward: Forward, images: Tensor, logits: Logits) -> None:
        self.activations = logits.activations
        self._needs_tracing = bool(logits.activations) or logits.scale < 1
        self.has_separate_loss = logits.is_clipped or logits.scale < 1
        for field in ("prediction", "loss") if self.has_separate_loss else ("prediction",):
            scores = getattr(logits, field).detach()
            encoding = _detect_encoding(scores, is_linear_output=logits.is_linear_output)
            if encoding == "sigmoid":
                # A few logits can lie in [0, 1] by chance.
                with torch.no_grad():
                    probes = generate_probe_images(images[0], RANGE_PROBE_COUNT)
                    probe_scores = getattr(self._run_forward(forward, probes), field)
                encoding = _detect_encoding(torch.cat([scores, probe_scores]))
            self._encodings[field] = encoding
        self._is_calibrated = True

    def _decode_scores(self, field: str, scores: Tensor, validate: bool) -> tuple[Tensor, Tensor]:
        """The logits, and the same with infinity where a saturated sigmoid hides their value."""
        encoding = self._encodings[field]
        if encoding == "logits":
            return scores, scores
        probabilities = scores / 100 if encoding == "percent" else scores
        if validate and (probabilities.min() < 0 or probabilities.max() > 1 + SUM_TOLERANCE):
            self._encodings[field] = "logits"
            return scores, scores
        limits = torch.finfo(scores.dtype)
        logits = probabilities.clamp_min(limits.tiny).log()
        if encoding == "sigmoid":
            logits = logits - (1 - probabilities).clamp_min(limits.eps / 4).log()
            return logits, logits.masked_fill(probabilities >= 1, torch.inf)
        logits = logits.masked_fill(probabilities < limits.tiny, -torch.inf)
        return logits, logits


def _detect_encoding(scores: Tensor, *, is_linear_output: bool = False) -> Encoding:
    if scores.min() < 0:
        return "logits"
    sums = scores.sum(1)
    if (sums - 1).abs().max() < SUM_TOLERANCE:
        return "softmax"
    if (sums / 100 - 1).abs().max() < SUM_TOLERANCE:
        return "percent"
    # A binary model may give the logits (0, z).
    has_zero_logit = scores.shape[1] == 2 and bool((scores == 0).all(0).any())
    if is_linear_output or has_zero_logit or not scores.max() <= 1:
        return "logits"
    return "sigmoid"


def _trace_single_score(forward: Forward, images: Tensor) -> tuple[Tensor, SingleScoreTracer]:
    with _disable_compilation(), SingleScoreTracer() as tracer:
        output = forward(images)
    return select_scores(output, images).float(), tracer


def _disable_compilation() -> AbstractContextManager[Any]:
    """`torch.compile` would hide the operations from the tracer. Without Dynamo, none is used."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch.compiler.set_stance("force_eager")
