import shlex
from pathlib import Path

import pytest

from tests.antispoof.datasets import STORED_DIRECTORY
from tests.test_docs import read_code_blocks, read_commands


@pytest.mark.parametrize("command", read_commands("antispoof.md"))
def test_command_composes(advbench, command):
    code, output, _ = advbench(*shlex.split(command)[1:], "--cfg", "job")
    assert code == 0
    assert "???" not in output


def test_python_example_runs():
    Path("run").symlink_to(STORED_DIRECTORY / "antispoof-format-1")
    namespace = {}
    exec(*read_code_blocks("antispoof.md", "python"), namespace)
    assert namespace["is_spoof"].shape == (1,)
