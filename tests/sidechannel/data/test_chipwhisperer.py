"""ChipWhisperer projects: Zarr groups and .cwp files."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from advbench.errors import InputError
from advbench.sidechannel import open_traces
from advbench.sidechannel.data import dataset
from tests.sidechannel.data.trace_files import (
    INPUTS,
    KEYS,
    TRACES,
    save_cwp_project,
    save_zarr_project,
)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def list_containers(project):
    return [
        project,
        project.parent,
        shutil.make_archive("flat", "zip", project),
        shutil.make_archive("nested", "zip", project.parent),
    ]


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_only_the_valid_rows_of_a_zarr_project_are_read(compressors, monkeypatch):
    monkeypatch.setattr(dataset, "VALUES_PER_BATCH", 160)
    for path in list_containers(save_zarr_project(compressors=compressors)):
        data = open_traces(path)
        assert np.array_equal(data.load(), TRACES)
        assert np.array_equal(data.field("inputs"), INPUTS)
        assert np.array_equal(data.field("keys"), KEYS)


def test_a_zarr_project_without_a_key_has_no_keys():
    for path in list_containers(save_zarr_project(keys=None)):
        assert not open_traces(path).has_field("keys")


def test_a_key_of_zeros_needs_no_chunks():
    assert open_traces(save_zarr_project(KEYS * 0)).field("keys").tolist() == [[0] * 16] * 12


@pytest.mark.parametrize("name", ["traces", "plaintexts"])
def test_missing_chunk_is_rejected(name):
    project = save_zarr_project()
    (project / name / "c/1/0").unlink()
    for path in list_containers(project):
        with pytest.raises(InputError, match="c/1/0"):
            open_traces(path).field("inputs")


def make_grid(*chunk_shape):
    return {"name": "regular", "configuration": {"chunk_shape": chunk_shape}}


PICKLE = {"name": "numcodecs.pickle", "configuration": {}}


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"codecs": [PICKLE]}, r"\(codecs"),
        (
            {"codecs": [{"name": "sharding_indexed", "configuration": {"codecs": [PICKLE]}}]},
            r"\(codecs",
        ),
        ({"shape": [5, 40]}, "5 rows.*12"),
        ({"shape": [20, 10**12]}, "4,194,304"),
        ({"chunk_grid": make_grid(10**10, 40)}, "400,000,000,000"),
    ],
)
def test_invalid_zarr_metadata_is_rejected(changes, pattern):
    project = save_zarr_project()
    update_json(project / "traces/zarr.json", **changes)
    with pytest.raises(InputError, match=pattern):
        open_traces(project)


def test_a_missing_extra_is_named(monkeypatch):
    project = save_zarr_project()
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(InputError, match="extra `sidechannel`"):
        open_traces(project)


class MaliciousPickle:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize("keylist", [[None] * 7, [], [MaliciousPickle()] * 7])
def test_cwp_project_without_a_key_has_no_keys(keylist):
    project = save_cwp_project()
    for prefix in "ab":
        np.save(f"cw/data/{prefix}_keylist.npy", keylist)
    for path in (project, shutil.make_archive("project", "zip", "cw")):
        data = open_traces(path)
        assert not data.has_field("keys")
        assert np.array_equal(data.field("inputs"), INPUTS)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "pattern"),
    [
        ("cw/my.cwp", "data\\a.cfg", "..\\cw\\data\\a.cfg", r"\.\..cw.data.a.cfg"),
        ("cw/data/a.cfg", "a_", "../data/a_", r"\.\./data/a_traces"),
        ("cw/data/a.cfg", "a_", "{directory}/cw/data/a_", "a.cfg .*/cw/data/a_traces"),
        ("cw/data/a.cfg", "= 5", "= -5", "numTraces"),
        ("cw/my.cwp", "b.cfg", "a.cfg", "my.cwp .*a_traces"),
    ],
)
def test_invalid_segment_entries_are_rejected(file, old, new, pattern):
    project = save_cwp_project()
    Path(file).write_text(Path(file).read_text().replace(old, new.format(directory=Path.cwd())))
    for path in (project, shutil.make_archive("project", "zip", ".", "cw")):
        with pytest.raises(InputError, match=pattern):
            open_traces(path)
