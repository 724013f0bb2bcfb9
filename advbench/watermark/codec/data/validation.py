"""The size check for images that are to be watermarked."""

from advbench.errors import InputError


def check_image_size(name: str, height: int, width: int, min_size: int, hint: str = "") -> None:
    """Raise an `InputError` about the image `name` if it is smaller than the codec's input."""
    if min(height, width) < min_size:
        raise InputError(
            f"{name} has {width}×{height} pixels; the codec needs at least {min_size}×{min_size}"
            f"{hint}"
        )
