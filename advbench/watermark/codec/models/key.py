"""The secret key of a tiled or article codec, and its file format."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom
from typing import Any, Self

import torch
from torch import Tensor

from advbench.errors import check_argument
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.kinds import (
    MAX_KEY_BYTES,
    TILED_KEY_FORMAT,
    UNSALTED_KEY_FORMAT,
    read_key_kind,
)
from advbench.watermark.common.commitment import SALT_BYTES, compute_commitment
from advbench.watermark.common.secret_files import (
    check_field,
    read_hex_field,
    read_secret,
    write_secret,
)

COMMITMENT_DOMAIN = "advbench watermark key"


@dataclass(frozen=True)
class Key:
    """The bits that a watermark encodes.

    Attributes:
        bits: A string of 0s and 1s. No error message or `repr` shows it.
        codec_sha256: The hash of the only codec that accepts this key.
        salt: The secret input of `commitment`. None for a key of format version 1.
    """

    bits: str = field(repr=False)
    codec_sha256: str
    salt: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_argument(_is_binary(self.bits), "key_file", "the key must be a string of 0s and 1s")
        is_salt_valid = self.salt is None or len(self.salt) == SALT_BYTES
        check_argument(is_salt_valid, "salt", f"it must be {SALT_BYTES} bytes")

    @classmethod
    def random(cls, codec: Codec, rng: Random | None = None) -> Self:
        """A new key. The default `rng` is the system's entropy, because a run's seed is public."""
        rng = rng or SystemRandom()
        bits = rng.getrandbits(codec.bits)
        return cls(f"{bits:0{codec.bits}b}", codec.sha256, rng.randbytes(SALT_BYTES))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a `key.json`."""

        def build_key(fields: dict[str, Any]) -> Any:
            check_field(_is_binary(fields["key"]), "key")
            check_field(fields["length"] == len(fields["key"]), "length")
            check_field(isinstance(fields["codec_sha256"], str), "codec_sha256")
            has_salt = fields["advbench"] == TILED_KEY_FORMAT
            salt = read_hex_field(fields, "salt", SALT_BYTES) if has_salt else None
            return cls(fields["key"], fields["codec_sha256"], salt)

        problem = f"{path} is a key of the photo watermark; this needs the key of a codec=tiled"
        check_argument(read_key_kind(path) == "tiled", "key_file", f"{problem} checkpoint")
        formats = [TILED_KEY_FORMAT, UNSALTED_KEY_FORMAT]
        return read_secret(path, formats, build_key, kind="key", max_bytes=MAX_KEY_BYTES)

    def save(self, path: Path | str) -> None:
        """Write a `key.json` with mode 0600. Never overwrites a file."""
        fields = {"codec_sha256": self.codec_sha256, "length": len(self.bits), "key": self.bits}
        if self.salt is None:
            write_secret(path, UNSALTED_KEY_FORMAT, fields)
        else:
            write_secret(path, TILED_KEY_FORMAT, fields | {"salt": self.salt.hex()})

    def check_codec(self, codec: Codec) -> None:
        """Raise a `ConfigError` unless this key was created for `codec`."""
        length = len(self.bits)
        sha256 = codec.sha256
        check_argument(
            length == codec.bits and self.codec_sha256 == sha256,
            "key_file",
            f"the key is for the {length}-bit codec {self.codec_sha256[:12]}, but the checkpoint "
            f"holds the {codec.bits}-bit codec {sha256[:12]}; use the key's own checkpoint",
        )

    @property
    def commitment(self) -> str | None:
        """64 hexadecimal digits that identify this key and its codec. None without a salt."""
        if self.salt is None:
            return None
        key_material = f"{self.codec_sha256}:{self.bits}".encode()
        return compute_commitment(COMMITMENT_DOMAIN, key_material, self.salt)

    @property
    def signs(self) -> Tensor:
        """(bits,), with +1 for a 1 and −1 for a 0."""
        return torch.tensor([1.0 if bit == "1" else -1.0 for bit in self.bits])


def _is_binary(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[01]+", value))
