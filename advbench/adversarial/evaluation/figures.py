"""Clean image, perturbation and adversarial image, side by side."""

from collections.abc import Sequence

from torch import Tensor

from advbench.adversarial.evaluation.records import AttackRecords
from advbench.images.class_mapping import ClassMapping
from advbench.images.conversion import to_pixels
from advbench.results import CaptionedImage, Gallery

EXAMPLE_COUNT = 8


def build_examples(
    files: Sequence[str],
    clean: Tensor,
    adversarial: Tensor,
    records: AttackRecords,
    classes: ClassMapping,
) -> Gallery:
    """One row for each of `files`, which name the first images of the (N, C, H, W) batches."""
    gallery = {}
    for index, file in enumerate(files):
        title = f"{file}: label {classes.format_class(records.labels[index])}"
        if records.target_labels is not None:
            title += f", target {classes.format_class(records.target_labels[index])}"
        clean_caption, adversarial_caption = _describe_predictions(records, index, classes)
        gallery[title] = [
            _add_caption(clean[index], "clean", clean_caption),
            _render_perturbation(adversarial[index] - clean[index]),
            _add_caption(adversarial[index], "adversarial", adversarial_caption),
        ]
    return gallery


def _describe_predictions(
    records: AttackRecords, index: int, classes: ClassMapping
) -> tuple[str, str]:
    """The captions of the clean and the adversarial image, with one line per model."""
    clean_lines = []
    adversarial_lines = []
    for name, model in {"source": records.source, **records.targets}.items():
        prefix = f"{name}: " if records.targets else ""
        clean_class = classes.format_class(model.clean_prediction[index])
        clean_lines.append(f"{prefix}{clean_class}, {model.clean_confidence[index]:.1%}")
        adversarial_class = classes.format_class(model.prediction[index])
        adversarial_lines.append(f"{prefix}{adversarial_class}, {model.confidence[index]:.1%}")
    return "\n".join(clean_lines), "\n".join(adversarial_lines)


def _render_perturbation(delta: Tensor) -> CaptionedImage:
    """Amplified to the full range, with zero as middle gray."""
    peak = float(delta.abs().max())
    caption = f"largest change {255 * peak:.3g}/255, shown ×{0.5 / peak:.0f}" if peak else "none"
    return _add_caption(0.5 + delta / (2 * peak or 1), "perturbation", caption)


def _add_caption(image: Tensor, title: str, caption: str) -> CaptionedImage:
    return CaptionedImage(to_pixels(image[None])[0], title, caption)
