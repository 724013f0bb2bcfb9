"""Checking that a watermark lies on the image that it was embedded in, and finding that region.

Positions in the original count tile pixels from its top left corner.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.watermark.codec.models.photo.carriers import TILE_SIZE, Carriers, get_block_size
from advbench.watermark.codec.models.photo.decoding import Match
from advbench.watermark.codec.models.photo.filters import average_blocks, average_neighbors
from advbench.watermark.codec.models.photo.networks import estimate_pattern
from advbench.watermark.codec.models.photo.registry import Record

# A thumbnail has one cell per square of this many tile pixels.
CELL_SIZE = 8
CELLS_PER_TILE = TILE_SIZE // CELL_SIZE
# Cells are compared by the correlation of their detail, in neighborhoods of this many per axis.
NEIGHBORHOOD_SIZE = 5
MIN_CORRELATION = 0.8
# In 8-bit steps: the RMS of detail that can agree, and that which can disagree. Weaker detail may
# be the watermark's own, or come from compression.
MIN_AGREEING_DETAIL = 0.8
MIN_DETAIL = 1.5
# Detail is clipped to this, so that an outline that two photos share does not outweigh the rest.
MAX_DETAIL = 5.0
# Unrelated photos agree in a few percent of their cells.
MIN_AGREEING_CELLS = 48
MIN_AGREEMENT = 0.15
SUFFICIENT_AGREEMENT = 0.6
# Lettering leaves the watermark between its strokes. It may replace a third of the area retained.
MIN_RETAINED_RATIO = 3
# The median correlation in the disagreeing cells of a noisy copy, and the cells that it needs.
MIN_NOISY_CELLS = 256
MIN_NOISY_CORRELATION = 0.35
# The z-score above which the watermark counts as present in a set of cells.
MIN_PRESENCE_Z_SCORE = 3.0
# Where detail does not decide, luma is compared directly, within this many 8-bit steps.
MAX_UNIFORM_ERROR = 4.0
MIN_CLOSE_FRACTION = 0.99
MIN_VISIBLE_FRACTION = 0.9
MAX_CHANGED_CELLS = 4
# In cells, the width of the surroundings of a uniform copy, which must not have its watermark.
SURROUNDING_WIDTH = CELLS_PER_TILE // 2


@dataclass(frozen=True)
class _Placement:
    """The comparison with the original at one position. Masks have the thumbnail's shape.

    Attributes:
        origin: (2,), the position of the original's corner in the luma plane.
        is_visible: The cells that lie inside the plane.
        is_agreeing: The cells in which both images have the same detail.
        is_disagreeing: The other visible cells in which either image has detail.
        is_changed: The disagreeing cells that differ themselves, and not only in a neighbor.
        is_close: The visible cells whose luma is within MAX_UNIFORM_ERROR.
        correlations: (2, rows, columns), along each axis. NaN where the original has no detail.
    """

    origin: np.ndarray
    is_visible: Tensor
    is_agreeing: Tensor
    is_disagreeing: Tensor
    is_changed: Tensor
    is_close: Tensor
    correlations: Tensor


# `_measure_presence` for one suspect and one match.
_PresenceTest = Callable[[_Placement, Tensor], float]


def compute_thumbnail(luma: Tensor) -> np.ndarray:
    """The uint8 mean of each complete cell of `luma` (H, W), whose pixels are tile pixels."""
    means = average_blocks(luma, CELL_SIZE)[: len(luma) // CELL_SIZE, : luma.shape[1] // CELL_SIZE]
    return means.round().byte().numpy()


def locate_content(
    luma: Tensor, match: Match, record: Record, carriers: Carriers
) -> np.ndarray | None:
    """The corners (4, 2) of the part of `luma` (H, W) that shows the original, or None."""
    to_plane = np.linalg.inv(match.alignment.matrix)
    placements = _compare_placements(luma, match, record, carriers.derive_offset(match.record_id))
    placement = max(placements, key=lambda entry: int(entry.is_agreeing.sum()))
    block_size = get_block_size(record.height, record.width)
    size = np.array([record.width, record.height]) / block_size
    measure_presence = partial(_measure_presence, luma, match, carriers)
    if _has_same_detail(placement, measure_presence):
        start, stop = _find_agreeing_cells(placement)
        is_at_end = stop == placement.is_visible.shape[::-1]
        bounds = np.stack([CELL_SIZE * start, np.where(is_at_end, size, CELL_SIZE * stop)])
    elif whole := _find_noisy_copy(placements) or _find_uniform_copy(placements, measure_presence):
        placement = whole
        bounds = np.stack([np.zeros(2), size])
    else:
        return None
    return placement.origin + np.array([*product(*bounds.T)]) @ to_plane.T


def _find_noisy_copy(placements: list[_Placement]) -> _Placement | None:
    """Noise lowers the correlation where images disagree, while other content takes it to zero."""
    placement = max(placements, key=lambda entry: float(entry.correlations.nansum()))
    correlations = placement.correlations[:, placement.is_disagreeing]
    if correlations.isfinite().sum(1).min() < MIN_NOISY_CELLS:
        return None
    is_noisy_copy = correlations.nanmedian(1).values.min() >= MIN_NOISY_CORRELATION
    return placement if is_noisy_copy else None


def _find_uniform_copy(
    placements: list[_Placement], measure_presence: _PresenceTest
) -> _Placement | None:
    """Compare luma directly, for an original without detail.

    A uniform area of an unrelated photo would be close too. So all that can be visible of the
    original must be close, and the watermark must end where the original does.
    """
    placement = max(placements, key=lambda entry: int(entry.is_close.sum()))
    min_count = max(
        MIN_CLOSE_FRACTION * int(placement.is_visible.sum()),
        MIN_VISIBLE_FRACTION * max(int(entry.is_visible.sum()) for entry in placements),
    )
    changed_count = (placement.is_changed & ~placement.is_close).sum()
    if placement.is_close.sum() < min_count or changed_count > MAX_CHANGED_CELLS:
        return None
    # The two nearest cells are left out, since the original may end anywhere within a cell.
    interior = F.pad(torch.zeros_like(placement.is_visible), [2] * 4)
    is_surrounding = F.pad(interior, [SURROUNDING_WIDTH - 2] * 4, value=True)
    is_bounded = measure_presence(placement, is_surrounding) < 2 * MIN_PRESENCE_Z_SCORE
    return placement if is_bounded else None


def _compare_placements(
    luma: Tensor, match: Match, record: Record, offset: np.ndarray
) -> list[_Placement]:
    """The tile repeats, so each position at which the original overlaps the window is compared."""
    alignment = match.alignment
    thumbnail = torch.tensor(record.thumbnail, dtype=torch.float32)
    cell_counts = np.array(thumbnail.shape[::-1])
    to_plane = np.linalg.inv(alignment.matrix)
    # The anchor's position in the original is this plus a multiple of TILE_SIZE.
    position = (alignment.tile_position + 0.5 - offset) % TILE_SIZE
    radius = min(alignment.radius * float(np.linalg.norm(alignment.matrix[0])), TILE_SIZE)
    first = np.ceil((-radius - position) / TILE_SIZE).astype(int)
    last = np.floor((CELL_SIZE * cell_counts + radius - position) / TILE_SIZE).astype(int)

    # One resampling covers all placements, which are whole tiles apart.
    corner = alignment.anchor - to_plane @ (position + TILE_SIZE * last)
    canvas_counts = cell_counts + CELLS_PER_TILE * (last - first)
    cells, is_inside = _sample_cells(luma, corner, to_plane, canvas_counts)
    windows = [
        plane.unfold(0, len(thumbnail), CELLS_PER_TILE).unfold(1, cell_counts[0], CELLS_PER_TILE)
        for plane in (cells, is_inside)
    ]
    row_count, column_count = windows[0].shape[:2]
    shifts = np.array([(x, y) for y in range(row_count) for x in range(column_count)])
    origins = corner + TILE_SIZE * shifts @ to_plane.T
    cells, is_visible = (window.flatten(0, 1) for window in windows)

    columns = (origins, is_visible, *_compare_cells(cells, thumbnail, is_visible))
    return [_Placement(*fields) for fields in zip(*columns, strict=True)]


def _compare_cells(cells: Tensor, thumbnail: Tensor, is_visible: Tensor) -> list[Tensor]:
    """The fields of `_Placement` that follow `is_visible`, for `cells` (N, rows, columns)."""
    is_agreeing = torch.zeros_like(is_visible)
    is_disagreeing = torch.zeros_like(is_visible)
    is_changed = torch.zeros_like(is_visible)
    correlations = []
    # Each axis must agree by itself. Otherwise lines of text would match any with that spacing.
    for dim in (-1, -2):
        is_valid = is_visible & is_visible.roll(1, dim) & is_visible.roll(-1, dim)
        is_valid.narrow(dim, 0, 1).fill_(False)
        is_valid.narrow(dim, -1, 1).fill_(False)
        suspect, original = (
            is_valid * (2 * plane - plane.roll(1, dim) - plane.roll(-1, dim)) / 3
            for plane in (cells, thumbnail)
        )
        suspect.clamp_(-MAX_DETAIL, MAX_DETAIL)
        original.clamp_(-MAX_DETAIL, MAX_DETAIL)
        suspect_power = average_neighbors(suspect.square(), NEIGHBORHOOD_SIZE)
        original_power = average_neighbors(original.square(), NEIGHBORHOOD_SIZE)
        covariance = average_neighbors(suspect * original, NEIGHBORHOOD_SIZE)
        correlation = covariance / (suspect_power * original_power).sqrt().clamp_min(1e-6)
        is_correlated = correlation > MIN_CORRELATION
        has_detail = is_visible & (original_power > MIN_DETAIL**2)
        correlations.append(correlation.where(has_detail, math.nan))
        is_agreeing |= is_correlated & (original_power > MIN_AGREEING_DETAIL**2)
        is_disagreeing |= ~is_correlated & (suspect_power.maximum(original_power) > MIN_DETAIL**2)
        is_changed |= (suspect - original).abs() > MIN_DETAIL
    is_disagreeing &= is_visible
    is_agreeing &= is_visible & ~is_disagreeing
    # The outermost cells are not compared, since resampling mixes them with their surroundings.
    errors = F.pad((cells - thumbnail)[:, 1:-1, 1:-1].abs(), [1] * 4)
    is_close = is_visible & (errors <= MAX_UNIFORM_ERROR)
    return [
        is_agreeing,
        is_disagreeing,
        is_disagreeing & is_changed,
        is_close,
        torch.stack(correlations, 1),
    ]


def _has_same_detail(placement: _Placement, measure_presence: _PresenceTest) -> bool:
    """Whether the images agree. Where only a minor part does, the watermark must lie on it alone.

    A collage or a sticker hides the watermark with the content, while a copied one extends over
    the content that differs.
    """
    agreeing_count = int(placement.is_agreeing.sum())
    agreement = agreeing_count / max(agreeing_count + int(placement.is_disagreeing.sum()), 1)
    if agreeing_count < MIN_AGREEING_CELLS or agreement < MIN_AGREEMENT:
        return False
    if agreement >= SUFFICIENT_AGREEMENT:
        return True
    # Chance agreement is scattered. Near a boundary, disagreeing cells still show the original.
    retained_count = _erode_mask(placement.is_agreeing, NEIGHBORHOOD_SIZE).sum()
    is_replaced = _erode_mask(placement.is_disagreeing, 2 * NEIGHBORHOOD_SIZE - 1)
    if retained_count < MIN_AGREEING_CELLS:
        return False
    if retained_count >= MIN_RETAINED_RATIO * is_replaced.sum():
        return True
    return measure_presence(placement, is_replaced) < MIN_PRESENCE_Z_SCORE


def _erode_mask(mask: Tensor, size: int) -> Tensor:
    """The cells whose `size`×`size` neighborhood is entirely in `mask`."""
    return average_neighbors((~mask).float(), size) == 0


def _measure_presence(
    luma: Tensor, match: Match, carriers: Carriers, placement: _Placement, mask: Tensor
) -> float:
    """The watermark's z-score in the cells of `mask`, which is centered on the thumbnail."""
    height, width = (CELL_SIZE * length for length in mask.shape)
    margin = (height - CELL_SIZE * len(placement.is_visible)) // 2
    to_plane = np.linalg.inv(match.alignment.matrix)
    corner = placement.origin - to_plane @ (margin, margin)
    aligned, is_inside = _resample(luma, corner, to_plane, np.array([width, height]))
    start = -margin % TILE_SIZE
    pattern = carriers.render_pattern(match.record_id, start + height, start + width)
    estimate = estimate_pattern(aligned[None, None])[0, 0] * is_inside
    products = average_blocks(estimate * torch.from_numpy(pattern[start:, start:]), CELL_SIZE)[mask]
    return float(products.sum() / products.norm().clamp_min(1e-9))


def _find_agreeing_cells(placement: _Placement) -> tuple[np.ndarray, np.ndarray]:
    """The (x, y) start and stop of the rectangle with the most agreement, by coordinate ascent."""
    is_different = placement.is_disagreeing & ~placement.is_close
    scores = placement.is_agreeing.numpy() - 0.5 * is_different.numpy()
    scores += 0.01 * placement.is_visible.numpy()
    columns = slice(0, scores.shape[1])
    for _ in range(3):
        rows = _find_maximum_subarray(np.maximum(scores[:, columns], -0.1).sum(1))
        columns = _find_maximum_subarray(scores[rows].sum(0))
    # Neighborhoods that cross the region's boundary disagree.
    margin = NEIGHBORHOOD_SIZE // 2
    start = np.maximum(np.array([columns.start, rows.start]) - margin, 0)
    stop = np.minimum(np.array([columns.stop, rows.stop]) + margin, scores.shape[::-1])
    return start, stop


def _find_maximum_subarray(values: np.ndarray) -> slice:
    totals = np.concatenate([[0], values.cumsum()])
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    return slice(stop - int(totals[stop::-1].argmin()), stop)


def _sample_cells(
    luma: Tensor, corner: np.ndarray, to_plane: np.ndarray, counts: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The mean luma of each cell, and whether the cell is inside the plane."""
    # Every tile pixel is sampled, because with fewer samples a fine fabric would alias.
    samples, is_inside = _resample(luma, corner, to_plane, CELL_SIZE * counts)
    coverage = average_blocks(is_inside.float(), CELL_SIZE)
    return average_blocks(samples, CELL_SIZE), coverage == 1


def _resample(
    luma: Tensor, corner: np.ndarray, step: np.ndarray, counts: np.ndarray
) -> tuple[Tensor, Tensor]:
    """`luma` at corner + step @ (index + 0.5) for `counts` (x, y) indices, and which are inside."""
    factor = max(math.floor(np.linalg.norm(step[0]) + 0.25), 1)
    reduced = average_blocks(luma, factor) if factor > 1 else luma
    x = torch.arange(counts[0])[:, None] + 0.5
    y = torch.arange(counts[1])[:, None, None] + 0.5
    x_step, y_step = torch.from_numpy(step.T).float()
    positions = (torch.from_numpy(corner).float() + x * x_step) + y * y_step
    is_inside = positions[..., 0].ge(0) & positions[..., 0].le(luma.shape[1])
    is_inside &= positions[..., 1].ge(0) & positions[..., 1].le(luma.shape[0])
    grid = positions.mul_(2 / (factor * torch.tensor(reduced.shape[::-1]))).sub_(1)
    samples = F.grid_sample(reduced[None, None], grid[None], "bilinear", "border", False)
    return samples[0, 0], is_inside
