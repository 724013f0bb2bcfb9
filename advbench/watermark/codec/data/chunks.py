"""Reading images of any size with bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np

from advbench.images import ImageSet
from advbench.images.datasets.directory import ImageFileSet
from advbench.images.decoding import open_image

# The images of a chunk are decoded and encoded in parallel. A larger image is a chunk of its own.
MAX_CHUNK_PIXELS = 26_000_000
MAX_CHUNK_LENGTH = 32


def read_image_sizes(data: ImageSet) -> np.ndarray:
    """Integers (N, 2): each height and width, before any EXIF rotation. No file is decoded."""
    if not isinstance(data, ImageFileSet):
        batches = data.iter_same_size_batches()
        return np.array([image.shape[:2] for _, pixels in batches for image in pixels])
    sizes = []
    for file in data.files[: len(data)]:
        with open_image(data.root / file) as image:
            sizes.append((image.height, image.width))
    return np.array(sizes)


def iter_chunks(sizes: np.ndarray) -> Iterator[range]:
    """Consecutive ranges of indices that cover the images with `sizes` (N, 2)."""
    start = 0
    pixel_count = 0
    for index, (height, width) in enumerate(sizes.tolist()):
        pixel_count += height * width
        if index > start and (pixel_count > MAX_CHUNK_PIXELS or index - start == MAX_CHUNK_LENGTH):
            yield range(start, index)
            start = index
            pixel_count = height * width
    yield range(start, len(sizes))


def read_chunk(
    data: ImageSet, chunk: range, update_hash: Callable[[memoryview], None]
) -> list[np.ndarray]:
    """The images of `chunk` as uint8 (H, W, 3). `update_hash` receives their decoded pixels."""
    images = []
    for image in data.read(chunk.start, chunk.stop):
        update_hash(np.ascontiguousarray(image).data)
        images.append(expand_to_rgb(image))
    return images


def expand_to_rgb(image: np.ndarray) -> np.ndarray:
    """uint8 (H, W, 1) or (H, W, 3) as (H, W, 3). An RGB image is not copied."""
    return image if image.shape[2] == 3 else image.repeat(3, 2)
