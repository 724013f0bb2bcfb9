"""Tells the keys and checkpoints of the photo watermark from those of the tiled codec."""

from pathlib import Path
from typing import Any, Literal

from advbench.errors import ConfigError, check_argument
from advbench.io.checkpoints import read_checkpoint
from advbench.watermark.common.secret_files import read_secret

# "tiled" includes `codec=article`, which has the same file formats.
Kind = Literal["photo", "tiled"]

PHOTO_KEY_FORMAT = {"kind": "photo watermark key", "format_version": 1}
TILED_KEY_FORMAT = {"kind": "watermark key", "format_version": 2}
UNSALTED_KEY_FORMAT = TILED_KEY_FORMAT | {"format_version": 1}
PHOTO_CHECKPOINT_KIND = "photo watermark codec"
MAX_KEY_BYTES = 4096


def read_key_kind(key_file: Path | str) -> Kind:
    """Raises a `ConfigError` if `key_file` is neither kind of key."""

    def get_kind(fields: dict[str, Any]) -> Kind:
        return "photo" if fields["advbench"] == PHOTO_KEY_FORMAT else "tiled"

    formats = [PHOTO_KEY_FORMAT, TILED_KEY_FORMAT, UNSALTED_KEY_FORMAT]
    return read_secret(key_file, formats, get_kind, kind="key", max_bytes=MAX_KEY_BYTES)


def read_checkpoint_kind(checkpoint: Path | str) -> Kind:
    """Any other readable checkpoint counts as "tiled", and `Codec.load` rejects it."""
    hint = "give the model.ckpt that watermark_train wrote"
    content = read_checkpoint(Path(checkpoint).expanduser(), hint=hint)
    header = content.get("advbench") if isinstance(content, dict) else None
    is_photo = isinstance(header, dict) and header.get("kind") == PHOTO_CHECKPOINT_KIND
    return "photo" if is_photo else "tiled"


def select_kind(key_file: Path | None, checkpoint: Path | None) -> Kind:
    """The kind that both files have, or "photo" without either. Raises if they do not match."""
    checkpoint_kind = read_checkpoint_kind(checkpoint) if checkpoint else "photo"
    key_kind = read_key_kind(key_file) if key_file else checkpoint_kind
    if key_kind == checkpoint_kind:
        return key_kind
    check_argument(
        checkpoint,
        "checkpoint",
        f"{key_file} is the key of a tiled or article codec; add checkpoint= with its model.ckpt",
    )
    check_argument(
        key_kind == "photo",
        "checkpoint",
        f"{checkpoint} is a photo codec, but {key_file} is the key of a tiled or article codec; "
        "use the key's own checkpoint",
    )
    raise ConfigError(
        "checkpoint",
        f"{checkpoint} is not a photo codec, but {key_file} is a key of the photo watermark; "
        "remove checkpoint=",
    )
