"""The plots and images of a report."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from advbench.antispoof.data.simulator import SIMULATED_PREFIX
from advbench.antispoof.evaluation.metrics import compute_roc
from advbench.antispoof.evaluation.records import SplitEvaluation
from advbench.results import CaptionedImage, Gallery, Heatmap, Lines

EXAMPLES_PER_CLASS = 4
HISTOGRAM_EDGES = np.linspace(0, 1, 26)
ROC_BPCER_GRID = np.geomspace(1e-3, 1, 61)
# The tree diagram. Lengths are in pixels.
LEAF_WIDTH = 130
LEVEL_HEIGHT = 60
LINE_HEIGHT = 20
MAX_CATEGORIES_PER_LEAF = 4


def plot_roc_curves(evaluations: dict[str, SplitEvaluation]) -> Lines:
    """One curve per entry, of the fraction of spoofs that are rejected at each BPCER."""
    curves = {}
    for name, evaluation in evaluations.items():
        _, apcer, bpcer = compute_roc(evaluation.scores)
        curves[name] = [1 - apcer[bpcer <= limit].min() for limit in ROC_BPCER_GRID]
    return Lines(
        "live files rejected (BPCER)", "spoofs rejected", ROC_BPCER_GRID, curves, log_x=True
    )


def plot_score_histograms(evaluation: SplitEvaluation) -> Lines:
    """The distribution of the file scores of each category."""
    scores = evaluation.scores
    curves = {}
    for category in np.unique(scores.category).tolist():
        counts, _ = np.histogram(scores.score[scores.category == category], HISTOGRAM_EDGES)
        curves[category] = counts / counts.sum()
    centers = (HISTOGRAM_EDGES[1:] + HISTOGRAM_EDGES[:-1]) / 2
    x_label = f"score (spoof above {evaluation.threshold:.3g})"
    return Lines(x_label, "fraction of files", centers, curves)


def plot_leaf_counts(evaluation: SplitEvaluation) -> Heatmap:
    """The number of frames of each category that reach each leaf."""
    categories, category_indices = np.unique(evaluation.faces.category, return_inverse=True)
    counts = np.zeros((len(categories), evaluation.leaf_count), int)
    np.add.at(counts, (category_indices, evaluation.predictions.leaf), 1)
    leaf_names = [*map(str, range(evaluation.leaf_count))]
    return Heatmap("leaf", "category", leaf_names, categories.tolist(), counts)


def render_tree_diagram(evaluation: SplitEvaluation) -> CaptionedImage:
    """Under each leaf, the categories that send the largest fraction of their frames to it."""
    heatmap = plot_leaf_counts(evaluation)
    counts = np.asarray(heatmap.values)
    fractions = counts / counts.sum(1, keepdims=True)
    leaf_count = evaluation.leaf_count
    width = max(leaf_count, 2) * LEAF_WIDTH
    height = leaf_count.bit_length() * LEVEL_HEIGHT + (MAX_CATEGORIES_PER_LEAF + 1) * LINE_HEIGHT
    image = Image.new("RGB", (width, height), "white")
    canvas = ImageDraw.Draw(image)
    font = ImageFont.load_default(15)

    def get_position(node: int) -> tuple[float, float]:
        level = (node + 1).bit_length() - 1
        return (node + 1.5 - 2**level) * width / 2**level, (level + 0.5) * LEVEL_HEIGHT

    for node in reversed(range(2 * leaf_count - 1)):
        if node:
            canvas.line([get_position(node), get_position((node - 1) // 2)], "gray", 2)
        canvas.circle(get_position(node), 13, "#2b62c9")
    for leaf, leaf_fractions in enumerate(fractions.T):
        x, y = get_position(leaf_count - 1 + leaf)
        canvas.text((x, y), str(leaf), "white", font, "mm")
        line_count = min(MAX_CATEGORIES_PER_LEAF, np.count_nonzero(leaf_fractions))
        for line, index in enumerate(np.argsort(-leaf_fractions)[:line_count]):
            category = heatmap.rows[index].removeprefix(SIMULATED_PREFIX)
            text = f"{category[-10:]} {leaf_fractions[index]:.0%}"
            canvas.text((x, y + 30 + line * LINE_HEIGHT), text, "black", font, "mm")
    caption = "the fraction of each category's test faces that reach a leaf"
    return CaptionedImage(np.asarray(image), "tree", caption)


def overlay_mask(face: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tint the uint8 (size, size, 3) `face` red where the (M, M) `mask` in [0, 1] is high."""
    resized_mask = Image.fromarray(mask).resize(face.shape[:2], Image.Resampling.BILINEAR)
    alpha = 0.6 * np.asarray(resized_mask)[..., None]
    return (face + alpha * (np.array([255, 0, 0]) - face)).round().astype(np.uint8)


def build_worst_files_gallery(evaluation: SplitEvaluation) -> Gallery:
    """The live files with the highest scores, and the spoofs with the lowest."""
    scores = evaluation.scores
    order = np.argsort(scores.score)
    live_indices = order[~scores.is_spoof[order]][::-1]
    spoof_indices = order[scores.is_spoof[order]]
    gallery = {}
    for index in (*live_indices[:EXAMPLES_PER_CLASS], *spoof_indices[:EXAMPLES_PER_CLASS]):
        frame = scores.first_frame[index]
        face = evaluation.faces.images[frame]
        overlay = overlay_mask(face, evaluation.predictions.mask[frame])
        outcome = "classified correctly" if evaluation.is_correct[index] else "misclassified"
        caption = f"score {scores.score[index]:.3f}, {outcome}"
        gallery[str(scores.file[index])] = [
            CaptionedImage(face, str(scores.category[index]), caption),
            CaptionedImage(overlay, "mask", f"leaf {evaluation.predictions.leaf[frame]}"),
        ]
    return gallery
