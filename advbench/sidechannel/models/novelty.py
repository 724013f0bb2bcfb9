"""Open-set rejection by template matching: whether a trace runs the same code as its class.

Neither the CNN's softmax nor its features separate unseen activation functions from known ones.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from advbench.sidechannel.distinguishers.matmul import multiply_matrices
from advbench.sidechannel.models.trace_cnn import standardize_traces

# Samples per window, and the approximate number of windows that are matched per trace.
WINDOW_SIZE = 96
MAX_WINDOWS = 32
# Per class: the samples that are stored as templates, and the traces that calibrate the threshold.
TEMPLATE_SAMPLES = 60_000
CALIBRATION_TRACES = 64
# The threshold is calibrated with these multiples of the training noise added, and interpolated.
NOISE_MULTIPLES = (0, 1, 2, 3, 5, 7, 10)
# The tolerance at each multiple, in standard deviations of the calibration traces' mismatch. Rare
# code branches give clean traces a long tail, which noise masks.
TOLERANCE_STDS = np.array([12, 11, 10, 8, 6, 5, 4])
# The least tolerance, as a fraction of the mean mismatch or of its distance from 1.
MIN_RELATIVE_TOLERANCE = 0.05


def estimate_noise_std(traces: Tensor) -> float:
    """The standard deviation of white noise, from the weakest of 50 bands of the spectrum."""
    power = _compute_spectrum(traces - traces.mean(1, keepdim=True)).mean(0)
    return min(float(band.mean().sqrt()) for band in power.chunk(50))


def add_noise(traces: Tensor, std: float | Tensor) -> Tensor:
    """`traces` plus Gaussian noise from torch's global generator."""
    return traces + std * torch.randn_like(traces)


def _compute_spectrum(traces: Tensor) -> Tensor:
    """The power at each non-zero frequency. For white noise it equals the variance."""
    return torch.fft.rfft(traces, norm="ortho").abs().square()[:, 1:]


class TemplateNoveltyDetector(nn.Module):
    """Each window of a trace should correlate with some window of a template of its class.

    A trace's *mismatch* is 1 minus the mean of these best correlations. The buffers' names are
    checkpoint keys.

    Attributes:
        kept: The templates: (classes, templates, length) standardized training traces.
        quiet: The mask of the frequencies with the least signal, which measure a trace's noise.
        limits: (classes, 3, noise multiples): the noise power, mean mismatch and tolerance.
    """

    kept: Tensor
    quiet: Tensor
    limits: Tensor

    def __init__(self, class_count: int, length: int) -> None:
        super().__init__()
        self.window_size = min(WINDOW_SIZE, length // 2)
        template_count = math.ceil(TEMPLATE_SAMPLES / length)
        self.register_buffer("kept", torch.zeros(class_count, template_count, length))
        self.register_buffer("quiet", torch.zeros(length // 2, dtype=torch.bool))
        self.register_buffer("limits", torch.zeros(class_count, 3, len(NOISE_MULTIPLES)))

    def fit(self, training: list[Tensor], validation: list[Tensor], noise_std: float) -> None:
        """Store templates and calibrate the thresholds, from one (N, length) tensor per class."""
        spectra = [_compute_spectrum(standardize_traces(traces)).mean(0) for traces in training]
        power = torch.stack(spectra).mean(0)
        self.quiet.copy_(power <= power.quantile(0.2))
        for label, traces in enumerate(training):
            template_indices = torch.arange(self.kept.shape[1]) % len(traces)
            self.kept[label] = standardize_traces(traces[template_indices])
            clean = validation[label][:CALIBRATION_TRACES]
            noisy_sets = [add_noise(clean, multiple * noise_std) for multiple in NOISE_MULTIPLES]
            measurements = [self._measure_mismatch(noisy, label) for noisy in noisy_sets]
            noise_powers, mismatches = np.stack(measurements, axis=1)
            knots = np.maximum.accumulate(noise_powers.mean(1))
            mean = mismatches.mean(1)
            std = (mismatches - np.interp(noise_powers, knots, mean)).std(1, ddof=1)
            min_tolerance = MIN_RELATIVE_TOLERANCE * np.minimum(mean, 1 - mean)
            tolerance = np.maximum(TOLERANCE_STDS * std, min_tolerance) + 1e-6
            self.limits[label] = torch.from_numpy(np.stack([knots, mean, tolerance]))

    def reject_class(self, label: int) -> None:
        """Put every trace at a distance above 1 from class `label`, so it is never predicted."""
        self.limits[label, 1] = -2
        self.limits[label, 2] = 1

    def forward(self, traces: Tensor, labels: Tensor) -> Tensor:
        """Each trace's distance from its class in `labels`: 0 is typical, and above 1 is novel."""
        distances = torch.empty(len(traces))
        for label in labels.unique().tolist():
            noise_power, mismatch = self._measure_mismatch(traces[labels == label], label)
            knots, *curves = self.limits[label].cpu().numpy()
            mean, tolerance = (np.interp(noise_power, knots, curve) for curve in curves)
            distances[labels == label] = torch.from_numpy((mismatch - mean) / tolerance).float()
        return distances

    def _measure_mismatch(self, traces: Tensor, label: int) -> np.ndarray:
        """(2, N): each trace's noise power, and its mismatch with class `label`."""
        traces = standardize_traces(traces.to(self.kept.device))
        stride = max(self.window_size // 2, traces.shape[1] // MAX_WINDOWS)
        windows = standardize_traces(traces.unfold(1, self.window_size, stride)).flatten(0, 1)
        templates = standardize_traces(self.kept[label].unfold(1, self.window_size, 1))
        best = torch.full_like(windows[:, 0], -torch.inf)
        for chunk in templates.flatten(0, 1).split(2048):
            matches = [multiply_matrices(batch, chunk.T).amax(1) for batch in windows.split(512)]
            best = best.maximum(torch.cat(matches))
        mismatch = 1 - best.view(len(traces), -1).mean(1) / (self.window_size - 1)
        noise_power = _compute_spectrum(traces)[:, self.quiet].mean(1)
        return torch.stack([noise_power, mismatch]).cpu().numpy()
