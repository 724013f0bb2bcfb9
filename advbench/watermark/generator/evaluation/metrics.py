"""The Fréchet and kernel distances between generated images and reference images."""

from typing import Annotated

import numpy as np
import torch
from annotated_types import Ge
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

from advbench.errors import check_argument
from advbench.results import Metric
from advbench.runtime.context import RuntimeContext
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.kernel_distance import MAX_KID_IMAGES, KernelDistance
from advbench.watermark.generator.evaluation.records import Distances

MIN_IMAGE_COUNT = 4
# A number of images that is enough for both distances.
ImageCount = Annotated[int, Ge(MIN_IMAGE_COUNT)]


class ReferenceFeatures:
    """The (M, D) `features` of the reference `images`, extracted once for several generators."""

    def __init__(
        self, context: RuntimeContext, extractor: FeatureExtractor, images: ImageDataset
    ) -> None:
        problem = f"{images.source} has {len(images)} images; the distances need {MIN_IMAGE_COUNT}"
        check_argument(len(images) >= MIN_IMAGE_COUNT, "reference", problem)
        self.extractor = extractor
        self.features = extractor.extract_features(context, images.images_uint8)
        self._context = context
        self._source = images.source

    def compute_distances(self, images_uint8: np.ndarray) -> Distances:
        """The distances from the (N, H, W, 3) `images_uint8` to the reference."""
        features = self.extractor.extract_features(self._context, images_uint8)
        return Distances(
            compute_frechet_distance(features, self.features),
            KernelDistance.from_features(features, self.features),
        )

    def describe(self) -> str:
        """A note on how to interpret the distances."""
        note = (
            f"Distances are to {len(self.features):,} images ({self._source}), in the features of "
            f"{self.extractor.name}. "
        )
        if self.extractor.is_standard:
            note += "Published FIDs use 50,000 samples; fewer samples give a higher value."
        else:
            note += (
                "They apply the formulas of FID and KID to another network, so they are not "
                "comparable with published values."
            )
        if len(self.features) > MAX_KID_IMAGES:
            note += f" The kernel distance uses a random {MAX_KID_IMAGES:,} of the images."
        return note


def compute_frechet_distance(features: np.ndarray, reference: np.ndarray) -> Metric:
    """The formula of FID. It has no interval, as its finite-sample bias far exceeds its noise."""
    stacked = np.concatenate([features, reference])
    if len(stacked) < stacked.shape[1]:
        # Project onto the span of the points: the distance is the same, and the matrices smaller.
        stacked = np.ascontiguousarray(np.transpose(np.linalg.qr(stacked.T, mode="r")))
    statistics = [
        fid_features_to_statistics(torch.from_numpy(feature_set))
        for feature_set in np.split(stacked, [len(features)])
    ]
    (distance,) = fid_statistics_to_metric(*statistics, verbose=False).values()
    return Metric(distance, len(features), better="lower")


def build_distance_metrics(distances: Distances, extractor: FeatureExtractor) -> dict[str, Metric]:
    """Both distances as metrics, under the names that `extractor` allows."""
    return {
        extractor.frechet_name: distances.frechet,
        extractor.kernel_name: distances.kernel.to_metric(),
    }


def add_prefix(prefix: str, metrics: dict[str, Metric]) -> dict[str, Metric]:
    """`metrics` under the names `PREFIX/NAME`."""
    return {f"{prefix}/{name}": metric for name, metric in metrics.items()}
