"""Read a suspect model's images with no file name in any error: a name often holds the prompt."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from advbench.errors import ConfigError, InputError
from advbench.images import ImageSet
from advbench.watermark.trigger.data.triggers import Trigger

ImageSetFactory = Callable[[], ImageSet | None]


def open_suspect_images(
    group: str, open_images: ImageSetFactory, trigger: Trigger
) -> Iterator[np.ndarray] | None:
    """Lazy uint8 (N, H, W, C) batches, or None if the config `group` names no images.

    `open_images` is a `functools.partial`, so that its errors are raised, and redacted, here.
    """
    path = getattr(open_images, "keywords", {}).get("path")

    def iter_batches(image_set: ImageSet) -> Iterator[np.ndarray]:
        with _redact_errors(group, path, trigger):
            for _, images in image_set.iter_same_size_batches():
                yield images

    with _redact_errors(group, path, trigger):
        image_set = open_images()
    return None if image_set is None else iter_batches(image_set)


@contextmanager
def _redact_errors(group: str, path: Path | str | None, trigger: Trigger) -> Iterator[None]:
    """Reraise an input error without `trigger`, and without any name at or below `path`."""

    def redact_message(message: str) -> str:
        replacements = {} if path is None else _map_names(f"{group}.path", Path(path).expanduser())
        patterns = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in replacements if name in message]
        patterns.sort(key=len, reverse=True)
        # A label table can name files that do not exist, and so have no replacement.
        trigger_pattern = ".?".join(map(re.escape, trigger.prompt.split()))
        patterns.append(rf"(?i:[^\s:]*{trigger_pattern}\S*)")
        return re.sub("|".join(patterns), lambda match: replacements.get(match[0], "…"), message)

    try:
        yield
    except ConfigError as error:
        # The launcher prefixes a key with its group only for the calls that it makes itself.
        raise ConfigError(f"{group}.{error.key}", redact_message(error.problem)) from None
    except (InputError, OSError) as error:
        raise InputError(redact_message(str(error))) from None


def _map_names(key: str, path: Path) -> dict[str, str]:
    """Each spelling of `path` and of the entries below it, with the text that replaces it."""
    root = path.absolute()
    replacements = {str(root): key}
    if not root.is_dir():
        return replacements | {str(root.parent): f"the directory of {key}", root.name: key}
    entries = sorted(root.rglob("*"))
    for directory in filter(Path.is_dir, entries):
        replacements[str(directory)] = f"a subdirectory of {key}"
    files = [entry for entry in entries if not entry.is_dir()]
    for number, file in enumerate(files, 1):
        spellings = (str(file), str(file.relative_to(root)), file.name)
        replacements |= dict.fromkeys(spellings, f"file {number} of {key} (in sorted order)")
    return replacements
