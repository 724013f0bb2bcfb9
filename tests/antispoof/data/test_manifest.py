from pathlib import Path

import pytest

from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.manifest import read_manifest
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.errors import InputError
from tests.antispoof.datasets import create_empty_files, save_portrait


def read_records(text):
    path = create_empty_files(["a/1.png", "a/2.mp4"]) / "manifest.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return [record[:4] for record in read_manifest(path).records]


def test_spreadsheet_export_is_read():
    text = (
        "\ufeffPath;Label;Attack Type;Subject ID;Split\r\n"
        "a\\1.png;Bona fide;-;007;Val\r\n"
        f'"{Path.cwd()}/dataset/a/2.mp4";Attack;Paper mask;Zoë;TEST\r\n'
    )
    expected = [("a/1.png", "live", "007", "dev"), ("a/2.mp4", "paper_mask", "zoë", "test")]
    assert read_records(text) == expected


@pytest.mark.parametrize(("header", "expected"), [("is_live", "live"), ("is_spoof", "spoof")])
def test_header_defines_the_meaning_of_a_numeric_label(header, expected):
    assert read_records(f"file,{header}\na/1.png,1") == [("a/1.png", expected, None, "")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,label\na/1.png,live", "columns file and label"),
        ("file,label\na/1.png,1", "line 2: .* is_spoof or is_live"),
        ("file,label\na/1.png,lvie", "lvie is not live or spoof"),
        ("file,label,type\na/1.png,live,print", "contradicts"),
        ("file,label\na/3.png,live", "does not exist"),
        ("file,label\na/1.png,live\n./a/1.png,spoof", "line 3: .* already on line 2"),
        ("file,label,subject\na/1.png,live,ann\na/2.mp4,live,", "line 3: the subject is empty"),
        ("file,label,split\na/1.png,live,holdout", "holdout"),
        ("file,label\n{cwd}/1.png,live", "outside"),
    ],
)
def test_invalid_manifest_is_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        read_records(text.format(cwd=Path.cwd()))


def test_splits_that_share_a_subject_are_rejected():
    save_portrait("1.png", 1)
    save_portrait("2.png", 2)
    Path("m.csv").write_text("file,label,subject,split\n1.png,live,Ann,train\n2.png,live,ann,test")
    faces = FaceDataConfig(path=Path("m.csv")).load(32).faces
    with pytest.raises(InputError, match="two of the official splits"):
        EvaluationProtocol().split(faces, 0)
