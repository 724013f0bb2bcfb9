import stat
from pathlib import Path

import pytest

from advbench.io.atomic import write_atomically, write_text
from advbench.io.secrecy import write_secret_file


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_a_failed_write_keeps_the_old_content_and_leaves_nothing_behind():
    write_text("file.txt", "old")
    with pytest.raises(KeyboardInterrupt), write_atomically("file.txt") as temporary_path:
        temporary_path.write_text("half")
        assert Path("file.txt").read_text() == "old"
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"file.txt": "old"}


def test_a_secret_file_is_private_from_its_first_byte():
    with write_secret_file("key.json") as temporary_path:
        temporary_path.write_text("secret")
        assert get_mode(temporary_path.parent) == 0o700
    assert get_mode("key.json") == 0o600


def test_overwrite_false_keeps_an_existing_file():
    write_text("key.json", "old")
    with pytest.raises(FileExistsError), write_secret_file("key.json", overwrite=False) as path:
        path.write_text("new")
    assert Path("key.json").read_text() == "old"


def test_a_directory_is_written_but_never_replaces_one_with_content():
    def write_directory(text):
        with write_atomically("pipeline") as temporary_path:
            temporary_path.mkdir()
            (temporary_path / "weights").write_text(text)

    write_directory("old")
    with pytest.raises(OSError):
        write_directory("new")
    assert Path("pipeline/weights").read_text() == "old"


def test_a_symbolic_link_is_written_through():
    Path("link").symlink_to("target")
    write_text("link", "content")
    assert Path("link").is_symlink()
    assert Path("target").read_text() == "content"
