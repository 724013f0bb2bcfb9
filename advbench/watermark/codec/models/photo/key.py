"""The secret key of the photo watermark, and its file format."""

import hashlib
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom
from typing import Any, Self

from advbench.errors import check_argument
from advbench.watermark.codec.models.kinds import MAX_KEY_BYTES, PHOTO_KEY_FORMAT, read_key_kind
from advbench.watermark.common.commitment import SALT_BYTES, compute_commitment
from advbench.watermark.common.secret_files import read_hex_field, read_secret, write_secret

SECRET_BYTES = 32
COMMITMENT_DOMAIN = "advbench photo watermark key"


@dataclass(frozen=True)
class PhotoKey:
    """Determines the carriers and all codewords. It is independent of the codec's weights.

    No error message or `repr` shows an attribute.

    Attributes:
        secret: The input of `derive_bytes`.
        salt: Affects only `commitment`.
    """

    secret: bytes = field(repr=False)
    salt: bytes = field(repr=False, default_factory=lambda: secrets.token_bytes(SALT_BYTES))

    def __post_init__(self) -> None:
        for name, byte_count in (("secret", SECRET_BYTES), ("salt", SALT_BYTES)):
            value = getattr(self, name)
            is_valid = isinstance(value, bytes) and len(value) == byte_count
            check_argument(is_valid, name, f"it must be {byte_count} bytes")

    @classmethod
    def random(cls, rng: Random | None = None) -> Self:
        """A new key. The default `rng` is the system's entropy, because a run's seed is public."""
        rng = rng or SystemRandom()
        return cls(rng.randbytes(SECRET_BYTES), rng.randbytes(SALT_BYTES))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a `key.json`."""

        def build_key(fields: dict[str, Any]) -> Any:
            secret = read_hex_field(fields, "key", SECRET_BYTES)
            return cls(secret, read_hex_field(fields, "salt", SALT_BYTES))

        problem = f"{path} is the key of a tiled or article codec, not of the photo watermark"
        check_argument(read_key_kind(path) == "photo", "key_file", problem)
        return read_secret(path, [PHOTO_KEY_FORMAT], build_key, kind="key", max_bytes=MAX_KEY_BYTES)

    def save(self, path: Path | str) -> None:
        """Write a `key.json` with mode 0600. Never overwrites a file."""
        write_secret(path, PHOTO_KEY_FORMAT, {"key": self.secret.hex(), "salt": self.salt.hex()})

    @property
    def commitment(self) -> str:
        """64 hexadecimal digits that identify this key, and reveal nothing about it."""
        return compute_commitment(COMMITMENT_DOMAIN, self.secret, self.salt)

    def derive_bytes(self, purpose: str, message: bytes, byte_count: int) -> bytes:
        """A pseudorandom function. Stored watermarks depend on it, so it must never change."""
        prefix = self.secret + purpose.encode() + b"\0"
        return hashlib.shake_256(prefix + message).digest(byte_count)
