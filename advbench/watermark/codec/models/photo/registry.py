"""The records of the images that were watermarked with one key, in an SQLite database.

The database uses a rollback journal. Unlike a write-ahead log, that keeps every committed record
in the one file, and works in a read-only directory and on a network file system.
"""

import hashlib
import hmac
import itertools
import json
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from advbench.errors import InputError
from advbench.io.fingerprint import REGISTRY_SUFFIX
from advbench.io.secrecy import write_secret_file
from advbench.watermark.codec.models.photo.key import PhotoKey

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"advb")
LOCK_TIMEOUT_SECONDS = 300
ID_DTYPE = np.dtype("<u4")
# `ids` is separate from `records`, so that listing the IDs reads no thumbnail. `checksum` is the
# CRC-32 of all IDs in order: a lost or changed ID would otherwise be a silent miss.
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE header (key_tag BLOB NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE ids (position INTEGER PRIMARY KEY, id INTEGER NOT NULL);
CREATE TABLE records (id INTEGER PRIMARY KEY, tag BLOB NOT NULL, content BLOB NOT NULL);
"""
RESTORE_HINT = "restore it from a backup"


@dataclass(frozen=True)
class Record:
    """One watermarked image.

    Attributes:
        payload: From 0 to 2³² − 1.
        height: Of the original, in pixels.
        width: Of the original, in pixels.
        thumbnail: The original's luma as uint8 (rows, columns), at most about 160×160 in area.
        source: The original's name, or None.
    """

    payload: int
    height: int
    width: int
    thumbnail: np.ndarray = field(repr=False)
    source: str | None

    def to_bytes(self) -> bytes:
        """A line of JSON, then the thumbnail. IDs depend on it, so it must never change."""
        if self.thumbnail.dtype != np.uint8:
            raise ValueError(f"thumbnail must be uint8, got {self.thumbnail.dtype}")
        numbers = [int(self.payload), int(self.height), int(self.width)]
        header = json.dumps([*numbers, self.thumbnail.shape, self.source])
        return header.encode() + b"\n" + self.thumbnail.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        header, _, pixels = content.partition(b"\n")
        payload, height, width, shape, source = json.loads(header)
        thumbnail = np.frombuffer(pixels, np.uint8).reshape(shape).copy()
        return cls(payload, height, width, thumbnail, source)


class Registry:
    """Maps the 32-bit ID that a watermark encodes to its record.

    Use `create`, `open` or `in_memory`. Several threads and processes may share a registry. Each
    call opens the file anew, so there is nothing to close. Every method raises an `InputError` if
    the file is missing or damaged.

    Attributes:
        path: None for a registry in memory.
    """

    def __init__(self, key: PhotoKey, path: Path | None) -> None:
        self.path = path
        self._key = key
        self._lock = threading.Lock()
        self._ids = np.empty(0, ID_DTYPE)
        self._checksum = 0
        self._memory_connection = None
        if path is None:
            connection = sqlite3.connect(":memory:", autocommit=True, check_same_thread=False)
            weakref.finalize(self, connection.close)
            _create_tables(connection, key)
            self._memory_connection = connection
        self.list_ids()

    @classmethod
    def create(cls, key: PhotoKey, key_file: Path | str) -> Self:
        """A new, empty registry with mode 0600. Never overwrites one.

        `key_file` need not exist yet. Save it afterwards, so that no key is without a registry.
        """
        path = _list_candidate_paths(key, key_file)[0]
        with (
            write_secret_file(path, overwrite=False) as temporary_path,
            closing(sqlite3.connect(temporary_path, autocommit=True)) as connection,
        ):
            _create_tables(connection, key)
        return cls(key, path)

    @classmethod
    def open(cls, key: PhotoKey, key_file: Path | str) -> Self:
        """The registry beside `key_file`, or beside its target if it is a symbolic link."""
        paths = _list_candidate_paths(key, key_file)
        return cls(key, next(filter(Path.exists, paths), paths[0]))

    @classmethod
    def in_memory(cls, key: PhotoKey) -> Self:
        """An empty registry that is never stored, for tests and measurements."""
        return cls(key, None)

    @staticmethod
    def get_file_name(key: PhotoKey) -> str:
        """It depends on `key` alone, so key files can be renamed and can share a directory."""
        return f"watermark-{key.derive_bytes('registry name', b'', 8).hex()}{REGISTRY_SUFFIX}"

    def add(self, record: Record) -> int:
        """Store `record` durably unless it is present, and return its ID."""
        content = record.to_bytes()
        digest = hashlib.sha256(content).digest()
        with self._transact(is_write=True) as connection:
            for collision_count in itertools.count():
                message = digest + collision_count.to_bytes(4)
                record_id = int.from_bytes(self._key.derive_bytes("record id", message, 4))
                if self._insert_content(connection, record_id, content):
                    break
        return record_id

    def merge(self, other: Registry) -> None:
        """Add the records of `other`, another registry of the same key, under their own IDs."""
        if other._key.secret != self._key.secret:
            raise InputError(f"cannot merge {other.path} into {self.path}: their keys differ")
        other_ids = other.list_ids()
        missing_ids = other_ids[~np.isin(other_ids, self.list_ids())]
        for batch in itertools.batched(missing_ids.tolist(), 256, strict=False):
            contents = [other.get_record(record_id).to_bytes() for record_id in batch]
            with self._transact(is_write=True) as connection:
                for record_id, content in zip(batch, contents, strict=True):
                    self._insert_content(connection, record_id, content)

    def list_ids(self) -> np.ndarray:
        """uint32 (N,), in the order of insertion, including those that other processes added.

        The array is read-only, and is the same object for as long as nothing is added.
        """
        with self._transact() as connection:
            query = "SELECT id FROM ids WHERE position > ? ORDER BY position"
            rows = connection.execute(query, (len(self._ids),))
            try:
                new_ids = np.fromiter((record_id for (record_id,) in rows), ID_DTYPE)
            except OverflowError, TypeError, ValueError:
                self._raise_damaged("an ID is not a 32-bit integer")
            checksum = zlib.crc32(new_ids.tobytes(), self._checksum)
            if checksum != _read_checksum(connection):
                self._raise_damaged("the list of IDs does not match its checksum")
            if len(new_ids):
                self._ids = np.concatenate([self._ids, new_ids])
                self._ids.flags.writeable = False
                self._checksum = checksum
            return self._ids

    def get_record(self, record_id: int) -> Record:
        """The record of an ID from `list_ids`. Raises a `KeyError` for any other ID."""
        with self._transact() as connection:
            content = self._read_content(connection, int(record_id))
        if content is not None:
            return Record.from_bytes(content)
        if record_id in self.list_ids():
            self._raise_damaged("a record is missing")
        raise KeyError(record_id)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file."""
        if self.path is None:
            raise TypeError("a registry in memory cannot be copied or pickled")
        return type(self), (self._key, self.path)

    def _insert_content(
        self, connection: sqlite3.Connection, record_id: int, content: bytes
    ) -> bool:
        """Store `content` if `record_id` is free. Returns whether that ID now has `content`."""
        if (stored_content := self._read_content(connection, record_id)) is not None:
            return stored_content == content
        row = (record_id, self._compute_tag(record_id, content), content)
        id_bytes = np.array(record_id, ID_DTYPE).tobytes()
        checksum = zlib.crc32(id_bytes, _read_checksum(connection))
        connection.execute("INSERT INTO records VALUES (?, ?, ?)", row)
        connection.execute("INSERT INTO ids (id) VALUES (?)", (record_id,))
        connection.execute("UPDATE header SET checksum = ?", (checksum,))
        return True

    def _read_content(self, connection: sqlite3.Connection, record_id: int) -> bytes | None:
        """The authenticated content of a record, or None if `record_id` is free."""
        query = "SELECT CAST(tag AS BLOB), CAST(content AS BLOB) FROM records WHERE id = ?"
        if not (row := connection.execute(query, (record_id,)).fetchone()):
            return None
        tag, content = (value or b"" for value in row)
        if not hmac.compare_digest(tag, self._compute_tag(record_id, content)):
            self._raise_damaged("a record was altered")
        return content

    def _compute_tag(self, record_id: int, content: bytes) -> bytes:
        """The message authentication code that binds `content` to `record_id`."""
        message = record_id.to_bytes(4) + hashlib.sha256(content).digest()
        return self._key.derive_bytes("record tag", message, 16)

    @contextmanager
    def _transact(self, *, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction on a database whose header is valid. An exception rolls it back."""
        try:
            with self._lock, self._connect() as connection:
                if is_write:
                    # EXTRA also syncs the deletion of the journal, which is the commit.
                    connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
                try:
                    self._check_header(connection)
                    yield connection
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._raise_damaged(str(error))
            action = "write to" if is_write else "read"
            hint = ""
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                hint = "; check the permissions of the file and of its directory"
            raise InputError(f"cannot {action} the registry {self.path}: {error}{hint}") from error

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        if self._memory_connection:
            yield self._memory_connection
            return
        assert self.path is not None
        if not self.path.is_file():
            raise InputError(
                f"the registry {self.path} is missing; it must be beside the key file, so copy "
                f"it from where the key was created, or {RESTORE_HINT}"
            )
        # This mode never creates a file, and opens a write-protected one for reading.
        uri = f"{self.path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, autocommit=True)
        with closing(connection):
            yield connection

    def _check_header(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            self._raise_damaged("it is not a registry")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise InputError(
                f"the registry {self.path} has format version {version}, but this advbench reads "
                f"version {FORMAT_VERSION}; upgrade advbench"
            )
        key_tags = connection.execute("SELECT key_tag FROM header").fetchall()
        if key_tags != [(_compute_key_tag(self._key),)]:
            raise InputError(f"the registry {self.path} belongs to another key; {RESTORE_HINT}")

    def _raise_damaged(self, cause: str) -> NoReturn:
        raise InputError(f"the registry {self.path} is damaged ({cause}); {RESTORE_HINT}")


def _list_candidate_paths(key: PhotoKey, key_file: Path | str) -> list[Path]:
    """Beside the target of `key_file`, then beside `key_file` itself."""
    key_path = Path(key_file).expanduser().absolute()
    directories = (Path(os.path.realpath(key_path)).parent, key_path.parent)
    return [directory / Registry.get_file_name(key) for directory in directories]


def _create_tables(connection: sqlite3.Connection, key: PhotoKey) -> None:
    connection.executescript(f"BEGIN; {SCHEMA}")
    connection.execute("INSERT INTO header VALUES (?, 0)", (_compute_key_tag(key),))
    connection.execute("COMMIT")


def _compute_key_tag(key: PhotoKey) -> bytes:
    return key.derive_bytes("registry key tag", b"", 16)


def _read_checksum(connection: sqlite3.Connection) -> int:
    return connection.execute("SELECT CAST(checksum AS INTEGER) FROM header").fetchone()[0]
