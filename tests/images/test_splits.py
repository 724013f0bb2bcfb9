from pathlib import Path

import h5py
import pytest

from advbench.errors import ConfigError
from advbench.images import open_images
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.images.datasets.loading import has_splits
from advbench.io.fingerprint import Fingerprint
from tests import helpers

ROOT = Path("set")


def save_table(path, files, splits=None):
    helpers.save_images(path.parent, files)
    rows = [f"{file},0,{split}" for file, split in zip(files, splits or files, strict=True)]
    path.write_text("\n".join([f"file,label,{'split' if splits else 'note'}", *rows]))


def save_hdf5_splits():
    ROOT.mkdir()
    for name, count in (("train.h5", 2), ("test.hdf5", 1)):
        with h5py.File(ROOT / name, "w") as file:
            file.update(images=helpers.make_random_images(count), labels=[0] * count)


def save_split_tables():
    save_table(ROOT / "train/labels.csv", ["a.png", "b.png"])
    save_table(ROOT / "test/labels.csv", ["c.png"])


# Each has two training images and one test image.
LAYOUTS = {
    "classes": lambda: helpers.save_images(
        ROOT, ["train/x/a.png", "train/y/b.png", "test/x/c.png"]
    ),
    "flat": lambda: helpers.save_images(ROOT, ["Train/a.png", "Train/b.png", "Val/c.png"]),
    "mixed": lambda: helpers.save_images(
        ROOT, ["training/x/a.png", "training/y/b.png", "test/c.png"]
    ),
    "hdf5": save_hdf5_splits,
    "tables": save_split_tables,
    "paths": lambda: save_table(ROOT / "labels.csv", ["train/a.png", "test/c.png", "train/b.png"]),
    "column": lambda: save_table(
        ROOT / "labels.csv", ["a.png", "c.png", "b.png"], ["train", "Test", "train"]
    ),
}


@pytest.mark.parametrize("labels", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_named_split_is_read(layout, labels):
    LAYOUTS[layout]()
    assert has_splits(ROOT)
    assert len(open_images(ROOT, split="train", labels=labels)) == 2
    assert len(open_images(ROOT, split="test", labels=labels)) == 1
    assert len(open_images(ROOT, labels=labels)) == 1
    if layout != "hdf5":
        assert len(open_images(ROOT, split="all", labels=False)) == 3


@pytest.mark.parametrize(
    ("files", "split"),
    [
        (["train/x/a.png"], "test"),
        (["test/x/a.png"], "train"),
        (["train_images/a.png", "test_images/b.png"], "test"),
        (["a.png"], "train"),
    ],
)
def test_missing_split_is_an_error(files, split):
    helpers.save_images(ROOT, files)
    with pytest.raises(ConfigError) as raised:
        open_images(ROOT, split=split, labels=False)
    assert raised.value.key == "split"


def test_the_path_may_be_the_split_itself():
    save_hdf5_splits()
    assert len(open_images(ROOT / "test.hdf5", split="test")) == 1
    with pytest.raises(ConfigError) as raised:
        open_images(ROOT / "train.h5", split="test")
    assert raised.value.key == "split"


@pytest.mark.parametrize(("key", "value"), [("limit", 0), ("batch_size", 0), ("bit_depth", 17)])
def test_out_of_range_option_is_rejected(key, value):
    with pytest.raises(ConfigError) as raised:
        open_images(**{key: value})
    assert raised.value.key == key


def test_unlabeled_split_beside_a_label_table():
    save_table(ROOT / "labels.csv", ["train/a.png", "train/b.png"])
    helpers.save_images(ROOT, ["test/c.png"])
    assert open_images(ROOT, split="test", labels=False).files == ["c.png"]


def test_class_named_train_is_not_a_split():
    helpers.save_images(ROOT, ["train/a.png", "test/b.png", "truck/c.png"])
    assert sorted(open_images(ROOT).labels) == ["test", "train", "truck"]


def test_subsets_keep_sensitivity_and_subjects():
    images = InMemoryImageSet(
        helpers.make_random_images(3), helpers.make_random_images(3)[:, 0, 0, 0], [*"abc"], "faces"
    )
    images.sensitivity = "personal"
    images.subjects = ["ann", "bob", "eve"]
    subset = images[[2, 0, 1]].select(limit=2, labels=True, batch_size=None)
    assert (subset.sensitivity, subset.subjects) == ("personal", ["eve", "ann"])


def test_only_images_and_tables_change_the_fingerprint(photos):
    fingerprint = Fingerprint()
    fingerprint.add_path(photos)
    with fingerprint.record():
        open_images(photos)
    for name in ("Thumbs.db", "notes.txt", "e.JPG", "labels.csv"):
        (photos / name).write_text("new")
    changes = Fingerprint().find_changes(fingerprint.state_dict())
    assert {Path(name).name for name in changes} == {"e.JPG", "labels.csv"}
