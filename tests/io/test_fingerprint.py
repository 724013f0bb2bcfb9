import importlib
import json
import sys
from pathlib import Path

from advbench.io.fingerprint import Fingerprint, record_directory, record_input


def write_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Path(name).open("a") as file:
            file.write("content")


def find_changes(fingerprint, stored):
    changes = fingerprint.find_changes(json.loads(json.dumps(stored)))
    return {name.removeprefix(f"{Path.cwd()}/"): change for name, change in changes.items()}


def test_files_that_are_read_or_probed_are_inputs_and_written_ones_are_not():
    write_files("read.npy", "removed.npy", "unread.npy", "log.txt")
    fingerprint = Fingerprint()
    with fingerprint.record():
        for name in ("read.npy", "removed.npy", "log.txt"):
            Path(name).read_bytes()
        write_files("log.txt")
        record_input("absent.npy")
    stored = fingerprint.state_dict()
    assert find_changes(Fingerprint(), stored) == {}

    write_files("read.npy", "unread.npy", "log.txt", "absent.npy")
    Path("removed.npy").unlink()
    expected = {"read.npy": "changed", "absent.npy": "added", "removed.npy": "removed"}
    assert find_changes(Fingerprint(), stored) == expected


def test_a_reader_narrows_a_directory_to_its_suffixes():
    write_files("data/a.png", "data/notes.txt")
    fingerprint = Fingerprint()
    fingerprint.declare_path("data")
    all_files = fingerprint.state_dict()
    with fingerprint.record():
        record_directory("data", [".png"])
    write_files("data/notes.txt", "data/Thumbs.db", "data/.DS_Store", "data/cats/B.PNG")
    assert find_changes(fingerprint, fingerprint.state_dict()) == {"data/cats/B.PNG": "added"}
    expected = {"data/cats/B.PNG": "added", "data/notes.txt": "changed"}
    assert find_changes(fingerprint, all_files) == expected


def test_a_secret_path_is_covered_but_not_stored():
    def build_fingerprint():
        fingerprint = Fingerprint()
        fingerprint.add_secret_path("data.path", "samples")
        return fingerprint

    write_files("samples/hidden-prompt.png")
    fingerprint = build_fingerprint()
    with fingerprint.record():
        record_directory("samples", [".png"])
        Path("samples/hidden-prompt.png").read_bytes()
    stored = fingerprint.state_dict()
    assert "hidden-prompt" not in json.dumps(stored)
    assert find_changes(build_fingerprint(), stored) == {}
    write_files("samples/hidden-prompt.png")
    assert find_changes(build_fingerprint(), stored) == {"data.path": "changed"}


def test_an_edited_module_is_a_change_once_it_is_reloaded(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("edited_module.py").write_text("SCALE = 1")
    monkeypatch.setitem(sys.modules, "edited_module", importlib.import_module("edited_module"))
    fingerprint = Fingerprint()
    fingerprint.add_user_modules()
    Path("edited_module.py").write_text("SCALE = 20")
    assert find_changes(Fingerprint(), fingerprint.state_dict()) == {}
    importlib.reload(sys.modules["edited_module"])
    assert find_changes(Fingerprint(), fingerprint.state_dict()) == {"edited_module.py": "changed"}
