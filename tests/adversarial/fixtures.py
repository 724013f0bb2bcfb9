"""Models, datasets and a task runner for the adversarial suite's tests."""

from itertools import count

import numpy as np
import torch
from torch import nn

from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.runs import Run
from tests import helpers

RUN_NUMBERS = count()


def build_linear_model(class_count=10, scale=30.0, offset=-6.0, seed=0):
    """For 8×8 images. Its logits have a trained model's standard deviation, around `offset`."""
    model = helpers.build_linear_model(class_count, seed)
    with torch.no_grad():
        model[1].weight *= scale
        model[1].bias.copy_(offset - model[1].weight.sum(1) / 2)
    return model


def build_constant_model():
    model = helpers.build_linear_model(4)
    nn.init.constant_(model[1].bias[2:3], 100)
    return model


def build_dataset(model, image_count, *, has_labels=True, pixels=None):
    """Random 8×8 images, labeled by `model`."""
    if pixels is None:
        pixels = helpers.make_random_images(image_count, 8, low=30, high=226)
    labels = model(helpers.to_float_images(pixels)).argmax(1).numpy()
    files = [f"person{index}.png" for index in range(len(pixels))]
    dataset = InMemoryImageSet(pixels, labels, files, "random images")
    return dataset.select(limit=None, labels=has_labels, batch_size=None)


def compute_boundary_distances(model, images, norm="linf"):
    """The closed form for a linear model, where the range [0, 1] does not constrain the attack."""
    weight = model[1].weight.detach()
    logits = model(images).detach()
    slopes = (weight[logits.argmax(1)][:, None] - weight).norm(1 if norm == "linf" else 2, dim=2)
    gaps = logits.amax(1, keepdim=True) - logits
    return np.asarray((gaps / slopes).nan_to_num(torch.inf).amin(1))


def run_task(task, **arguments):
    """Return the result and the run directory."""
    with Run(f"run{next(RUN_NUMBERS)}", precision="float32") as run:
        result = task(run=run, **arguments)
        run.finish(result)
    return result, run.output_directory
