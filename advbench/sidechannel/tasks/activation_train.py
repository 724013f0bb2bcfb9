"""`activation_train`: train a classifier that identifies the activation function from one trace."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import MinLen

from advbench.errors import InputError, check_argument
from advbench.results import Result
from advbench.runs import Run
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.data.splits import read_label_names, split_traces
from advbench.sidechannel.evaluation.class_validation import find_unsupported_classes
from advbench.sidechannel.evaluation.records import ActivationTrainingRecords
from advbench.sidechannel.evaluation.results.activation import build_training_result
from advbench.sidechannel.models.activation_classifier import UNKNOWN, ActivationClassifier
from advbench.sidechannel.models.novelty import NOISE_MULTIPLES, add_noise, estimate_noise_std
from advbench.sidechannel.models.trace_cnn import POOL_SIZE, compress_traces
from advbench.sidechannel.training.module import ActivationModule
from advbench.training.trainer import Training
from advbench.validation import PositiveFloat, PositiveInt, validate_ranges

# Samples per trace after the default compression. Park, Lee and Kim (2022) reduce 220,000 to this.
MAX_COMPRESSED_LENGTH = 4400
MAX_CLASSES = 32


@validate_ranges
def train_activation_classifier(
    *,
    run: Run,
    trainer: Training,
    data: TraceSet,
    widths: Annotated[list[PositiveInt], MinLen(1)],
    compression: PositiveInt | None = None,
    learning_rate: PositiveFloat = 1e-3,
    anneal: bool = True,
    augment: bool = True,
) -> Result:
    """Train the CNN, calibrate its rejection on the validation split, and test it.

    Args:
        data: Traces with labels.
        widths: The output channels of each block of the CNN.
        compression: The number of samples that are averaged into one. None leaves at most 4,400.
        learning_rate: Adam's, or the peak of the schedule.
        anneal: Whether to use a one-cycle schedule.
        augment: Whether to add noise to half of the training traces.
    """
    compression = compression or math.ceil(data.sample_count / MAX_COMPRESSED_LENGTH)
    length = data.sample_count // compression
    min_length = 2 * POOL_SIZE ** len(widths)
    check_argument(
        length >= min_length,
        "widths",
        f"{len(widths)} blocks need {min_length} samples, not {length}",
    )
    label_names = read_label_names(data)
    classes, labels = np.unique(label_names, return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES or UNKNOWN in classes:
        raise InputError(
            f"{data.source} has {len(classes)} classes; it needs 2 to {MAX_CLASSES}, and none "
            f"may be named {UNKNOWN}"
        )
    traces = torch.cat([compress_traces(batch, compression) for _, batch in data.batches()])
    splits = split_traces(traces.numpy(), label_names, run.seed)
    training_traces, validation_traces, test_traces = (traces[indices] for indices in splits)
    training_labels, validation_labels, test_labels = (labels[indices] for indices in splits)
    noise_std = estimate_noise_std(training_traces)

    options: dict[str, Any] = {
        "max_noise": NOISE_MULTIPLES[-1] * noise_std if augment else 0.0,
        "learning_rate": learning_rate,
        "anneal": anneal,
    }
    model = ActivationClassifier(
        classes.tolist(),
        widths,
        length,
        compression,
        **options,
        data_sha256=data.describe()["sha256"],
    )
    trainer.fit(
        run,
        ActivationModule(model.cnn, **options),
        trainer.build_train_loader(training_traces, torch.from_numpy(training_labels)),
        trainer.build_validation_loader(validation_traces, torch.from_numpy(validation_labels)),
    )

    # A trace is "unknown" if it is novel, or if its class is not recognized better than chance.
    model.to(run.device).novelty.fit(
        [training_traces[training_labels == label] for label in range(len(classes))],
        [validation_traces[validation_labels == label] for label in range(len(classes))],
        noise_std,
    )
    predicted_labels = model.predict(validation_traces).labels.numpy()
    unsupported_labels = find_unsupported_classes(predicted_labels, validation_labels, len(classes))
    for label in unsupported_labels:
        model.novelty.reject_class(label)
    model.save(run.artefact("model.ckpt"))

    # The multiple 0 is the clean test set.
    by_noise = {
        multiple: model.predict(add_noise(test_traces, multiple * noise_std))
        for multiple in NOISE_MULTIPLES
    }
    pure_noise = model.predict(torch.randn_like(test_traces))
    records = ActivationTrainingRecords(
        splits, test_labels, by_noise, pure_noise, noise_std, unsupported_labels
    )
    return build_training_result(records, model, data)
