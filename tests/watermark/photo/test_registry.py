"""The photo watermark's key file and registry."""

import hashlib
import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest

from advbench.errors import ConfigError, InputError
from advbench.io.fingerprint import Fingerprint
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Record, Registry
from tests.helpers import KEY_PATH

KEY = PhotoKey.random(Random(0))
OTHER_KEY = PhotoKey.random(Random(1))
# Adds records until it is killed, and prints each ID once `add` has returned it.
WRITER_SCRIPT = """
import itertools, sys
import numpy as np
from advbench.watermark.codec.models.photo.key import PhotoKey
from advbench.watermark.codec.models.photo.registry import Record, Registry
registry = Registry.open(PhotoKey.load("key.json"), "key.json")
print(flush=True)
sys.stdin.readline()
for payload in itertools.count():
    record = Record(payload, 9, 9, np.zeros((160, 160), np.uint8), sys.argv[1])
    print(registry.add(record), payload, flush=True)
"""


def build_record(payload=17, source="a.png"):
    thumbnail = np.random.default_rng(payload).integers(256, size=(120, 160), dtype=np.uint8)
    return Record(payload, 600, 800, thumbnail, source)


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute(statement)


@pytest.fixture
def registry():
    registry = Registry.create(KEY, "key.json")
    KEY.save("key.json")
    return registry


def test_key_and_registry_are_private_and_never_overwritten(registry):
    record_id = registry.add(build_record())
    assert {path.stat().st_mode & 0o777 for path in Path().iterdir()} == {0o600}
    with pytest.raises(FileExistsError):
        OTHER_KEY.save("key.json")
    with pytest.raises(FileExistsError):
        Registry.create(KEY, "key.json")
    assert PhotoKey.load("key.json") == KEY
    assert registry.list_ids().tolist() == [record_id]
    assert {path.name for path in Path().iterdir()} == {"key.json", registry.path.name}
    assert repr(KEY) == "PhotoKey()"


def test_commitment_is_the_documented_hash():
    KEY.save("key.json")
    fields = json.loads(Path("key.json").read_text())
    message = b"advbench photo watermark key\0" + bytes.fromhex(fields["key"] + fields["salt"])
    assert KEY.commitment == hashlib.sha256(message).hexdigest()


@pytest.mark.parametrize("name", ["key", "salt"])
def test_damaged_key_names_the_field_but_not_its_value(name):
    KEY.save("key.json")
    fields = json.loads(Path("key.json").read_text())
    Path("key.json").write_text(json.dumps(fields | {name: fields[name][:-2]}))
    with pytest.raises(ConfigError, match=f'"{name}" is invalid') as raised:
        PhotoKey.load("key.json")
    assert fields[name][:8] not in str(raised.value)


def test_tiled_key_is_not_a_photo_key():
    with pytest.raises(ConfigError, match="tiled"):
        PhotoKey.load(KEY_PATH)


@pytest.mark.parametrize("source", [None, "사진 'a'\n.png", os.fsdecode(b"\xff.png")])
def test_record_round_trip(registry, source):
    record = build_record(2**32 - 1, source)
    record_id = registry.add(record)
    stored = Registry.open(KEY, "key.json").get_record(np.uint32(record_id))
    assert np.array_equal(stored.thumbnail, record.thumbnail)
    assert replace(stored, thumbnail=None) == replace(record, thumbnail=None)
    assert Registry.in_memory(KEY).add(record) == record_id
    assert Registry.in_memory(OTHER_KEY).add(record) != record_id
    with pytest.raises(KeyError):
        registry.get_record(record_id ^ 1)


def test_colliding_records_get_distinct_stable_ids(monkeypatch):
    derive_bytes = PhotoKey.derive_bytes

    def derive_four_bit_id(key, purpose, message, byte_count):
        output = derive_bytes(key, purpose, message, byte_count)
        return (output[0] % 16).to_bytes(4) if purpose == "record id" else output

    monkeypatch.setattr(PhotoKey, "derive_bytes", derive_four_bit_id)
    registry = Registry.in_memory(KEY)
    ids = [registry.add(build_record(payload)) for payload in range(16)]
    assert sorted(ids) == [*range(16)]
    assert [registry.add(build_record(payload)) for payload in range(16)] == ids
    assert registry.list_ids().tolist() == ids
    assert [registry.get_record(record_id).payload for record_id in ids] == [*range(16)]


def test_list_ids_is_cached_until_another_handle_adds(registry):
    first_id = registry.add(build_record(1))
    assert registry.list_ids() is registry.list_ids()
    second_id = pickle.loads(pickle.dumps(registry)).add(build_record(2))
    assert registry.list_ids().dtype == np.uint32
    assert registry.list_ids().tolist() == [first_id, second_id]


def test_registry_is_found_for_renamed_and_linked_keys(registry):
    record_id = registry.add(build_record())
    Registry.create(OTHER_KEY, "other.json")
    Path("key.json").rename("renamed.json")
    Path("links #1?").mkdir()
    Path("links #1?/key.json").symlink_to("../renamed.json")
    for key_file in ("renamed.json", "links #1?/key.json"):
        assert Registry.open(KEY, key_file).list_ids().tolist() == [record_id]
    shutil.move(registry.path, "links #1?")
    assert Registry.open(KEY, "links #1?/key.json").list_ids().tolist() == [record_id]
    assert not Registry.open(OTHER_KEY, "other.json").list_ids().size


@pytest.mark.skipif(os.geteuid() == 0, reason="root ignores permissions")
def test_read_only_directory_allows_reading_only():
    Path("keys").mkdir()
    record_id = Registry.create(KEY, "keys/key.json").add(build_record())
    Path("keys").chmod(0o500)
    try:
        registry = Registry.open(KEY, "keys/key.json")
        assert registry.get_record(record_id).payload == 17
        with pytest.raises(InputError, match=r"cannot write.*permissions"):
            registry.add(build_record(18))
    finally:
        Path("keys").chmod(0o700)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "is missing"),
        (lambda path: os.truncate(path, 0), "is damaged"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "is damaged"),
        (lambda path: path.write_bytes(bytes(range(256)) * 64), "is damaged"),
        (lambda path: Registry.create(OTHER_KEY, "other.json").path.replace(path), "another key"),
        (lambda path: execute_sql(path, "PRAGMA user_version = 2"), "format version 2"),
        (lambda path: execute_sql(path, "DELETE FROM ids"), "checksum"),
        (lambda path: execute_sql(path, "UPDATE ids SET id = 5"), "checksum"),
        (lambda path: execute_sql(path, "UPDATE ids SET id = 'x'"), "is damaged"),
        (lambda path: execute_sql(path, "DROP TABLE ids"), "is damaged"),
    ],
)
def test_unusable_registry_is_an_error(registry, damage, message):
    registry.add(build_record())
    damage(registry.path)
    paths = {*Path().iterdir()}
    with pytest.raises(InputError, match=message):
        Registry.open(KEY, "key.json")
    assert {*Path().iterdir()} == paths


def test_altered_record_is_rejected(registry):
    record_id = registry.add(build_record(17))
    registry.path.write_bytes(registry.path.read_bytes().replace(b"[17, 600", b"[18, 600"))
    with pytest.raises(InputError, match="altered"):
        registry.get_record(record_id)
    with pytest.raises(InputError, match="altered"):
        registry.add(build_record(17))


def test_merge_adds_missing_records_once(registry):
    other = Registry.in_memory(KEY)
    ids = [registry.add(build_record(0)), other.add(build_record(1))]
    other.add(build_record(0))
    registry.merge(other)
    assert registry.list_ids().tolist() == ids
    assert registry.get_record(ids[1]).payload == 1
    with pytest.raises(InputError, match="keys differ"):
        registry.merge(Registry.in_memory(OTHER_KEY))


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_threads_share_a_registry(registry, is_in_memory):
    registry = Registry.in_memory(KEY) if is_in_memory else registry
    with ThreadPoolExecutor(4) as executor:
        ids = [*executor.map(lambda index: registry.add(build_record(index // 2)), range(24))]
    assert ids[::2] == ids[1::2]
    assert sorted(registry.list_ids()) == sorted(ids[::2])


@pytest.mark.slow
def test_killed_concurrent_writers_lose_no_acknowledged_record(registry):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, "a"], **options) as first,
        subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, "b"], **options) as second,
    ):
        writers = {"a": first, "b": second}
        for process in writers.values():
            process.stdout.readline()
        for process in writers.values():
            print(file=process.stdin, flush=True)
        lines = {}
        for source, process in writers.items():
            lines[source] = [process.stdout.readline() for _ in range(30)]
            process.kill()
            lines[source] += [line for line in process.stdout if line.endswith("\n")]
    for source in writers:
        for record_id, payload in (map(int, line.split()) for line in lines[source]):
            assert record_id in registry.list_ids()
            record = registry.get_record(record_id)
            assert (record.payload, record.source) == (payload, source)


def test_extending_a_registry_changes_no_fingerprint(registry):
    fingerprint = Fingerprint()
    fingerprint.declare_path(Path.cwd())
    fingerprint.declare_path(registry.path)
    with fingerprint.record():
        registry.path.read_bytes()
    state = fingerprint.state_dict()
    registry.add(build_record())
    assert not fingerprint.find_changes(state)
    Path("key.json").write_text("{}")
    assert [*fingerprint.find_changes(state).values()] == ["changed"]
