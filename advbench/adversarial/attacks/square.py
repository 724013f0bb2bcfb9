"""Square Attack: a score-based random search, which gradient masking does not affect."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.attacks.early_exit import ActiveSamples, search_and_verify
from advbench.adversarial.attacks.losses import has_censored_scores
from advbench.adversarial.attacks.state import AttackState
from advbench.runtime.sample_generator import SampleGenerator
from advbench.validation import PositiveInt, validate_ranges

# The fraction of the image that the last square covers.
FINAL_AREA = 0.003
# Random numbers are sampled for this many queries at a time.
RANDOM_BLOCK_SIZE = 100
# Scores are too coarse to search on if most changes of the image leave the margin as it is, and
# the queries return few distinct margins.
MAX_TIE_FRACTION = 0.5
MIN_DISTINCT_FRACTION = 0.1


class Square(Attack):
    """A variant of Square Attack (Andriushchenko et al., 2020).

    It starts from vertical stripes, perturbs random squares of decreasing size, and accepts each
    change that does not lower the margin loss. In L2, it adds a square and then rescales the whole
    perturbation into the ball.

    Args:
        steps: The number of queries per sample.
        **options: See `Attack`.
    """

    is_score_based = True
    # The fraction of the image that the first square covers.
    initial_area = 0.3

    @validate_ranges
    def __init__(
        self, *, steps: PositiveInt = 5000, early_exit: bool = True, **options: Any
    ) -> None:
        super().__init__(early_exit=early_exit, **options)
        self.steps = steps

    def search(self, trial: AttackState) -> None:
        search_and_verify(trial, trial.rows, partial(self._run_queries, trial))

    def _run_queries(self, trial: AttackState, samples: ActiveSamples) -> None:
        """The loop. Its only host transfer in a query is the read for early exit."""
        clean = trial.clean[samples.rows]
        squares = _SquareSampler(clean, self.seed, self.steps, self.initial_area)
        best_margins = clean.new_full((len(clean),), -torch.inf)
        monitor = _ScoreMonitor(clean, self.steps)
        # Twice the budget, so that the sign of a pixel's perturbation can flip.
        step_size = 2 * self.ball.compute_pixel_budget(clean)
        images = self._create_start(samples.rows, clean + step_size * squares.sample_stripes())

        for query in range(self.steps):
            candidates = images
            if query > 0:
                candidates = images.addcmul(*squares.get_factors(query), value=step_size)
            candidates = self.ball.project(candidates, clean)
            logits = trial.victim.compute_differentiable_logits(candidates, low_precision=False)
            if query == 0:
                trial.validate_labels(logits.shape[1])
                is_censored = has_censored_scores(logits, trial.labels[samples.rows], self.targeted)
            margins = trial.compute_margins(logits, samples.rows)
            monitor.update(query, margins, best_margins, (candidates != images).any((1, 2, 3)))
            images = candidates.where((margins >= best_margins).view(-1, 1, 1, 1), images)
            best_margins = best_margins.fmax(margins)
            if not self.early_exit:
                continue
            remaining = samples.remove_successes(candidates, logits, query + 1)
            if not samples.positions:
                return
            if remaining is not None:
                clean, images, best_margins, is_censored = (
                    tensor[remaining] for tensor in (clean, images, best_margins, is_censored)
                )
                squares.select_samples(remaining)
                monitor.select_samples(remaining)

        trial.submit(samples.rows, images)
        trial.steps.index_fill_(0, samples.rows, self.steps)
        rows = samples.rows[is_censored | monitor.compute_is_coarse()]
        if len(rows):
            trial.no_gradient_steps.index_fill_(0, rows[~trial.compute_success(rows)], self.steps)

    def _create_start(self, rows: Tensor, striped_images: Tensor) -> Tensor:
        return striped_images


class RefiningSquare(Square):
    """Square Attack with small squares, from the (N, C, H, W) images `start` of one `search`."""

    initial_area = 0.05

    def __init__(self, *, start: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self._start = start

    def _create_start(self, rows: Tensor, striped_images: Tensor) -> Tensor:
        return self._start[rows]


class _SquareSampler:
    """The random change of each query, as the product of a column and a row of pixels."""

    def __init__(self, images: Tensor, seed: int, query_count: int, initial_area: float) -> None:
        self._initial_area = initial_area
        self._generator = SampleGenerator.from_samples(images, seed, "square")
        self._shape = images.shape[1:]
        self._query_count = query_count
        self._columns = self._rows = images[:, :0]

    def select_samples(self, indices: Tensor) -> None:
        self._generator = self._generator.select_samples(indices)
        self._columns = self._columns[indices]
        self._rows = self._rows[indices]

    def sample_stripes(self) -> Tensor:
        """(N, C, 1, W) random signs."""
        channel_count, _, width = self._shape
        return self._sample_signs(channel_count, 1, width)

    def get_factors(self, query: int) -> tuple[Tensor, Tensor]:
        """Two tensors whose product is ±1 per channel in one square, and 0 elsewhere.

        `query` must count up from 1.
        """
        index = (query - 1) % RANDOM_BLOCK_SIZE
        if index == 0:
            self._sample_block(query)
        return self._columns[:, index], self._rows[:, index]

    def _sample_block(self, first_query: int) -> None:
        channel_count, height, width = self._shape
        device = self._generator.states.device
        queries = torch.arange(first_query, first_query + RANDOM_BLOCK_SIZE, device=device)
        progress = (queries / self._query_count).sqrt()
        areas = self._initial_area * (FINAL_AREA / self._initial_area) ** progress
        sizes = (areas * height * width).sqrt().round().clamp_min(1)[:, None]

        def sample_mask(length: int) -> Tensor:
            fractions = self._generator.sample_uniform(RANDOM_BLOCK_SIZE, 1)
            starts = (fractions * (length - sizes + 1).clamp_min(1)).floor()
            offsets = torch.arange(length, device=device) - starts
            return ((offsets >= 0) & (offsets < sizes)).float()

        signs = self._sample_signs(RANDOM_BLOCK_SIZE, channel_count, 1, 1)
        self._columns = signs * sample_mask(height)[:, :, None, :, None]
        self._rows = sample_mask(width)[:, :, None, None]

    def _sample_signs(self, *shape: int) -> Tensor:
        return self._generator.sample_uniform(*shape).round_().mul_(2).sub_(1)


class _ScoreMonitor:
    """Detects scores that give the search no signal, such as one-hot or rounded ones."""

    def __init__(self, images: Tensor, query_count: int) -> None:
        self._margins = images.new_zeros(len(images), query_count)
        self._change_counts = images.new_zeros(len(images))
        self._tie_counts = images.new_zeros(len(images))

    def select_samples(self, indices: Tensor) -> None:
        self._margins = self._margins[indices]
        self._change_counts = self._change_counts[indices]
        self._tie_counts = self._tie_counts[indices]

    def update(self, query: int, margins: Tensor, best_margins: Tensor, is_changed: Tensor) -> None:
        self._margins[:, query] = margins
        if query > 0:
            self._change_counts += is_changed
            self._tie_counts += is_changed & (margins == best_margins)

    def compute_is_coarse(self) -> Tensor:
        margins = self._margins.sort(1).values
        transition_counts = (margins[:, 1:] != margins[:, :-1]).sum(1)
        has_ties = self._tie_counts > MAX_TIE_FRACTION * self._change_counts
        return has_ties & (transition_counts < MIN_DISTINCT_FRACTION * self._change_counts)
