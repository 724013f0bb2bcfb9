"""An image that is moved to a temporary file while its memory is needed for another."""

import tempfile

import numpy as np


class SpilledImage:
    """uint8 (H, W, 3) in an unnamed file. Unlike a memory map, reading keeps no page resident."""

    def __init__(self, image: np.ndarray) -> None:
        self._shape = image.shape
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(np.ascontiguousarray(image).data)

    def __getitem__(self, rows: slice) -> np.ndarray:
        """A copy of consecutive rows."""
        height, width, channel_count = self._shape
        start, stop, _ = rows.indices(height)
        pixels = np.empty((stop - start, width, channel_count), np.uint8)
        self._file.seek(start * width * channel_count)
        self._file.readinto(pixels.data)
        return pixels

    def restore(self) -> np.ndarray:
        """Read the entire image, and delete the file."""
        with self._file:
            return self[:]
