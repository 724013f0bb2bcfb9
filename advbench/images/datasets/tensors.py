"""An `ImageSet` from tensors, a `Dataset` or a `DataLoader`."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from advbench.errors import check_argument
from advbench.images.datasets.base import ImageSet
from advbench.images.datasets.sample_streams import open_sample_stream
from advbench.images.datasets.tensor_decoding import PixelDecoder, decode_label, to_channels_last
from advbench.images.preprocessing import InputPreprocessing

# The number of images that determine whether the data is normalized.
NORMALIZATION_PROBE_COUNT = 32


class TensorImageSet(ImageSet):
    """The images of one pass over `data`, kept as uint8. Each is named by its index in `data`.

    Args:
        data: See `open_sample_stream`.
        labels: One per image, if `data` holds only images.
        limit: The maximum number of images to read.
        preprocessing: The model's. It is applied at once where that saves memory.
        mean: With `std`, the normalization to undo if the images are normalized.
        std: One value, or one per channel.
    """

    def __init__(
        self,
        data: Any,
        labels: Any = None,
        *,
        limit: int | None = None,
        preprocessing: InputPreprocessing | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        stream = open_sample_stream(data, labels, limit)
        samples = (
            (to_channels_last(image), None if label is None else decode_label(label))
            for image, label in stream.samples
        )
        first_samples = [
            (image.copy(), label) for image, label in islice(samples, NORMALIZATION_PROBE_COUNT)
        ]
        check_argument(first_samples, "data", "it has no images, or is an exhausted iterator")
        first_images = [image for image, _ in first_samples]
        decoder = PixelDecoder(first_images, mean, std)
        self._images: list[np.ndarray] = []
        decoded_labels = []
        for image, label in chain(first_samples, samples):
            pixels = decoder.decode_image(image)
            # The first image keeps its size, which the note on preprocessing reports.
            if self._images and preprocessing and preprocessing.size:
                pixels = min(pixels, preprocessing.resize_and_crop(pixels), key=np.size)
            self._images.append(pixels)
            if label is not None:
                decoded_labels.append(label)

        super().__init__(
            [*map(str, stream.indices or range(len(self._images)))],
            source=f"the given {type(data).__name__}",
            labels=decoded_labels or None,
            class_names=stream.class_names,
        )
        check_argument(
            len(self.files) == len(self._images),
            "data",
            f"collate_fn returned {len(self._images)} images for {len(self.files)} samples",
        )
        self.notes = [*stream.notes, *decoder.build_notes()]
        repeated_images = (to_channels_last(image) for image, _ in stream.repeated_samples)
        if not all(map(np.array_equal, first_images, repeated_images, strict=False)):
            self.notes.append(
                "The data has random augmentation: its images differ between passes. All metrics "
                "are for one pass; remove random transforms to evaluate the original images."
            )

    def read(self, start: int, stop: int) -> list[np.ndarray]:
        return self._images[start:stop]
