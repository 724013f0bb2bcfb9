"""Notes on the preprocessing that applied to a model, and on likely causes of a low accuracy."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from advbench.adversarial.models.victim import Victim
from advbench.errors import InputError
from advbench.images import ImageSet
from advbench.models.classifier import Classifier
from advbench.results.statistics import compute_binomial_cdf

# The mean and the standard deviation, for RGB or for grayscale images.
COMMON_NORMALIZATIONS = (
    ((0.0,), (1.0,)),
    ((0.5,), (0.5,)),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),
    ((0.1307,), (0.3081,)),
    ((0.0,), (1 / 255,)),
)
# No cause is searched for at this clean accuracy or above.
HIGH_ACCURACY = 0.9
LOW_ACCURACY = 0.5
MAX_SEARCH_IMAGES = 256
SIGNIFICANCE_LEVEL = 0.05
# An accuracy is above chance if guessing is this unlikely to reach it, or by this margin.
CHANCE_TAIL_PROBABILITY = 1e-3
CHANCE_MARGIN = 0.25
# A trained model can misclassify most of a smaller set.
MIN_IMAGES = 10


def diagnose_model(
    model: Classifier,
    data: ImageSet,
    images: Tensor,
    labels: np.ndarray,
    predictions: np.ndarray,
    class_count: int,
) -> list[str]:
    """Notes on `model`, from its clean `predictions` for `data`, which starts with `images`."""
    has_labels = data.labels is not None
    # A spoof or watermark detector is attacked on one class, where chance has no meaning.
    is_detector = class_count == 2 and len(set(labels)) == 1 and model.weights_source == "module"
    if has_labels and is_detector:
        return []
    accuracy = float((predictions == labels).mean())
    # These sources do not store the preprocessing that the weights were trained with.
    is_preprocessing_assumed = model.weights_source in ("checkpoint", "constructor", "module")
    causes = []
    if has_labels and is_preprocessing_assumed and accuracy < HIGH_ACCURACY:
        causes += _search_normalizations(model, images, labels, predictions)
    if has_labels and not causes and accuracy < HIGH_ACCURACY:
        causes += _explain_low_accuracy(model, labels, predictions, class_count)
    if not (is_preprocessing_assumed or causes):
        return []
    return [" ".join([_describe_preprocessing(model, data, images), *causes])]


def _describe_preprocessing(model: Classifier, data: ImageSet, images: Tensor) -> str:
    size = model.preprocessing.size or tuple(images.shape[2:])
    original_size = next(iter(data.read(0, 1))).shape[:2]
    resizing = f"resized from {_format_size(original_size)} to {_format_size(size)}"
    if tuple(original_size) == tuple(size):
        resizing = f"of {_format_size(size)}"
    mean = model.mean.flatten().tolist()
    std = model.std.flatten().tolist()
    normalization = f"and normalized with {_format_normalization(mean, std)}"
    if set(mean) == {0} and set(std) == {1}:
        normalization = "with no normalization"
    kind = "grayscale images" if images.shape[1] == 1 else "images"
    text = f"Preprocessing: {model.name} got {kind} {resizing}, in [0, 1] {normalization}."
    if model.weights_source == "checkpoint":
        text += " A checkpoint does not store these settings, which must match its training."
    elif model.weights_source == "module":
        text += " It was evaluated with its current weights."
    elif model.weights_source == "constructor":
        text += " No checkpoint was loaded: it has the weights that its own code gave it."
    return text


def _search_normalizations(
    model: Classifier, images: Tensor, labels: np.ndarray, predictions: np.ndarray
) -> list[str]:
    """A sign test of each common normalization against the one that applied."""
    images = images[:MAX_SEARCH_IMAGES]
    labels = labels[: len(images)]
    was_correct = predictions[: len(images)] == labels
    significance_level = SIGNIFICANCE_LEVEL / len(COMMON_NORMALIZATIONS)
    # The smallest possible p-value is that of a normalization which corrects every error.
    if 0.5 ** int((~was_correct).sum()) >= significance_level:
        return []
    improvements = []
    for mean, std in COMMON_NORMALIZATIONS:
        if len(mean) > images.shape[1]:
            continue
        candidate = Classifier(model.network, preprocessing=model.preprocessing, mean=mean, std=std)
        try:
            is_correct = Victim(candidate).compute_logits(images).argmax(1).cpu().numpy() == labels
        # The model may reject inputs outside of the range that it expects.
        except InputError, ValueError, AssertionError, RuntimeError:
            continue
        loss_count = int((was_correct & ~is_correct).sum())
        change_count = int((was_correct != is_correct).sum())
        if compute_binomial_cdf(loss_count, change_count, 0.5) < significance_level:
            improvements.append((is_correct.mean(), mean, std))
    if not improvements:
        return []
    # Similar normalizations score alike, so the best one need not be that of the training.
    alternatives = ", ".join(
        f"{accuracy:.1%} with {_format_normalization(mean, std)}"
        for accuracy, mean, std in sorted(improvements, reverse=True)
    )
    return [
        f"The normalization is likely wrong: on the first {len(images)} images, the clean accuracy "
        f"rises from {was_correct.mean():.1%} to {alternatives}. Set the values that it was "
        f"trained with.{_describe_module_key(model)}"
    ]


def _explain_low_accuracy(
    model: Classifier, labels: np.ndarray, predictions: np.ndarray, class_count: int
) -> list[str]:
    if len(labels) < MIN_IMAGES and model.weights_source in ("pretrained", "advbench"):
        return []
    correct_count = int((predictions == labels).sum())
    accuracy = correct_count / len(labels)
    chance = 1 / class_count
    if len(set(labels)) > 1:
        # The accuracy of the same predictions, were they independent of the labels.
        label_frequencies = np.bincount(labels, minlength=class_count) / len(labels)
        chance = max(chance, float(label_frequencies[predictions].mean()))
    p_value = compute_binomial_cdf(len(labels) - correct_count, len(labels), 1 - chance)
    if p_value > CHANCE_TAIL_PROBABILITY and accuracy < chance + CHANCE_MARGIN:
        cause = "the labels do not match its class order, or the weights are untrained"
        if model.weights_source in ("constructor", "module"):
            cause = f"its weights are untrained; set model.checkpoint.{_describe_module_key(model)}"
        return [
            f"Its clean accuracy of {accuracy:.1%} is not significantly above chance. "
            f"Likely cause: {cause.removesuffix('.')}."
        ]
    if accuracy < LOW_ACCURACY and model.weights_source != "advbench":
        return [
            f"Its clean accuracy is only {accuracy:.1%}. If you expect more, the likely cause is "
            "that model.mean, model.std or model.size differs from its training."
        ]
    return []


def _describe_module_key(model: Classifier) -> str:
    if model.weights_source != "module":
        return ""
    return " For that, give the module as model.module={_target_:...}."


def _format_normalization(mean: Sequence[float], std: Sequence[float]) -> str:
    mean_text, std_text = (",".join(f"{value:.4g}" for value in values) for values in (mean, std))
    return f"model.mean=[{mean_text}] model.std=[{std_text}]"


def _format_size(size: Sequence[int]) -> str:
    return "×".join(map(str, size))
