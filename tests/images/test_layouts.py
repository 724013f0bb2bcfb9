import hashlib
import pickle
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from torchvision.datasets import CIFAR10

from advbench.errors import InputError
from advbench.images import InputPreprocessing, open_images
from advbench.images.class_mapping import ClassMapping, get_imagenet_classes
from tests import helpers

IMAGENET = ClassMapping(1000, get_imagenet_classes())


def read_all_images(data, channels=3):
    return np.concatenate(
        [batch for _, batch in data.iter_batches(InputPreprocessing(channels=channels))]
    )


def get_class_indices(data, classes):
    return classes.infer_names_from(data).indices(data, data.labels, "label").tolist()


def test_flat_directory_skips_hidden_and_non_image_files(tmp_path):
    pixels = helpers.save_images(tmp_path, ["a.png", "b.PNG", "__MACOSX/a.png", ".thumbs/a.png"])
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    data = open_images(tmp_path, batch_size=1)
    assert (data.files, data.labels) == (["a.png", "b.PNG"], None)
    assert np.array_equal(read_all_images(data), pixels[:2])
    assert np.array_equal(read_all_images(open_images("b.PNG")), pixels[1:2])


@pytest.mark.parametrize("name", ["broken.jpg", "phone.heic"])
def test_unreadable_image_is_rejected_on_opening(tmp_path, name):
    helpers.save_images(tmp_path, ["a.png"])
    (tmp_path / name).write_text("no image")
    with pytest.raises(InputError, match=name):
        open_images(tmp_path)


def test_mixed_sizes_need_a_model_size(tmp_path):
    helpers.save_images(tmp_path, ["a.png"])
    helpers.save_images(tmp_path, ["b.png"], 20)
    with pytest.raises(InputError, match=r"b\.png.*model\.size"):
        read_all_images(open_images(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "file,label,target\nx/b.png,3,1\na.png,0,2\n",
        "\ufeffFile;Label;Target\r\nx\\b.png;3;1\r\n;;\r\na.png;0;2\r\n",
        "Pets\n\ntarget\tnote\tfile\tlabel\n1\thi, there\t./x/b.png\t3.000e+00\n2\t\ta.png\t0.0",
        ',file, label, target\n0, "x/b.png", 3, 1\n1, a.png, 0, 2\n\n',
    ],
)
def test_label_table_dialects(tmp_path, text):
    pixels = helpers.save_images(tmp_path, ["x/b.png", "a.png", "unlisted.png"])
    (tmp_path / "Labels.CSV").write_bytes(text.encode())
    data = open_images(tmp_path)
    assert (data.files, data.labels, data.targets) == (["x/b.png", "a.png"], [3, 0], [1, 2])
    assert np.array_equal(read_all_images(data), pixels[:2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"name,class\na.png,1", r"labels\.csv.*header"),
        (b"file,label\na.png,1\nb.png,", "line 3: .*label"),
        (b"file,label\na.png,1\na.png,2", "line 3: .*line 2"),
        (b"file,label\na.png,1,2", "line 2: "),
        (b"file,label\nc.png,1", r"c\.png"),
        (b"file,label\n", r"labels\.csv.*rows"),
        ("file,label\na.png,1".encode("utf-16"), "UTF-8"),
        (b"file,label\na.png,1\nb.png,1000", r"b\.png: .* 1000 "),
        (b"file,label\na.png,-1", r"a\.png: .* -1 "),
        (b"file,label\na.png,crane", r"'crane'.*\[134, 517\]"),
        (b"file,label\na.png,unicorn", "unicorn"),
    ],
)
def test_invalid_label_table_is_rejected(tmp_path, text, cause):
    helpers.save_images(tmp_path, ["a.png", "b.png"])
    (tmp_path / "labels.csv").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        get_class_indices(open_images(tmp_path), IMAGENET)


def test_class_directories_are_interleaved_and_mapped_to_model_indices(tmp_path):
    directories = ["10", "2", "Great_White_Shark", "n02113023", "whippet"]
    helpers.save_images(
        tmp_path, [f"{directory}/{n}.png" for directory in directories for n in "ab"]
    )
    assert get_class_indices(open_images(tmp_path, limit=6), IMAGENET) == [10, 2, 2, 263, 172, 10]


def test_names_are_sorted_only_for_unnamed_outputs_of_equal_count(tmp_path):
    helpers.save_images(tmp_path, ["dog/a.png", "cat/a.png"])
    data = open_images(tmp_path)
    assert get_class_indices(data, ClassMapping(2)) == [0, 1]
    assert get_class_indices(data, ClassMapping(2, ["Dog", "Cat"])) == [1, 0]
    with pytest.raises(InputError, match=r"model\.classes"):
        get_class_indices(data, ClassMapping(3))
    assert open_images(tmp_path, labels=False).labels is None


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_hdf5_with_named_classes(axes):
    pixels = helpers.make_random_images(5)
    with h5py.File("set.h5", "w") as file:
        file.update(images=pixels.transpose(axes), labels=[0, 1, 1, 0, 1])
        file["labels"].attrs["names"] = np.array([b"dog", b"cat"])
    data = open_images("set.h5", limit=3, batch_size=2)
    assert np.array_equal(read_all_images(data), pixels[:3])
    assert get_class_indices(data, ClassMapping(2)) == [0, 1, 1]
    assert get_class_indices(data, ClassMapping(2, ["cat", "dog"])) == [1, 0, 0]
    with pytest.raises(InputError, match=r"2 classes.* 1000"):
        get_class_indices(data, IMAGENET)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"x": helpers.make_random_images(2)}, "`images`"),
        ({"images": helpers.make_random_images(2) / 255}, "uint8"),
        ({"images": helpers.make_random_images(2), "labels": [1]}, "2 images but 1 labels"),
        ({"images": helpers.make_random_images(2), "labels": np.eye(2)}, r"set\.h5: labels"),
    ],
)
def test_invalid_hdf5_file_is_rejected(content, cause):
    with h5py.File("set.h5", "w") as file:
        file.update(content)
    with pytest.raises(InputError, match=cause):
        open_images("set.h5")


def test_mnist_is_detected_from_its_path(tmp_path):
    digits = helpers.make_random_images(3, 28)[..., :1]
    raw_directory = tmp_path / "MNIST/raw"
    raw_directory.mkdir(parents=True)
    for split in ("train", "t10k"):
        header = struct.pack(">4i", 2051, 3, 28, 28)
        (raw_directory / f"{split}-images-idx3-ubyte").write_bytes(header + digits.tobytes())
        (raw_directory / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i3B", 2049, 3, 7, 2, 1)
        )
    for path in (tmp_path, tmp_path / "MNIST"):
        assert get_class_indices(open_images(path), ClassMapping(10)) == [7, 2, 1]
        assert np.array_equal(read_all_images(open_images(path), channels=1), digits)


def test_cifar_pickles_are_read_only_if_their_hash_is_known(tmp_path, monkeypatch):
    pixels = helpers.make_random_images(2, 32)
    directory = Path("cifar-10-batches-py")
    rows = pixels.transpose(0, 3, 1, 2).reshape(2, -1)
    content = pickle.dumps({"data": rows, "labels": [3, 8], "label_names": list("abcdefghij")})
    directory.mkdir()
    for name in ("test_batch", "batches.meta"):
        (directory / name).write_bytes(content)
    monkeypatch.setattr(CIFAR10, "train_list", [])
    with pytest.raises(InputError, match="corrupted"):
        open_images(tmp_path)

    md5 = hashlib.md5(content).hexdigest()
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", md5]])
    monkeypatch.setitem(CIFAR10.meta, "md5", md5)
    assert get_class_indices(open_images(tmp_path), ClassMapping(10)) == [3, 8]
    assert np.array_equal(read_all_images(open_images(tmp_path)), pixels)


@pytest.mark.parametrize("names", [["0", "1", "10", "2"], ["1", "2", "3"], ["03", "01", "02"]])
def test_class_names_may_be_numeric(names):
    helpers.save_images(Path("set"), [f"{name}/a.png" for name in names])
    data = open_images("set")
    expected = [names.index(file.split("/")[0]) for file in data.files]
    assert get_class_indices(data, ClassMapping(len(names), names)) == expected


@pytest.mark.parametrize("name", ["labels.csv.csv", "Labels.xlsx", "annotations.tsv"])
def test_misnamed_label_table_is_rejected(photos, name):
    (photos / "credits.csv").write_text("file,author\na.png,me\n")
    assert open_images(photos).labels is None
    (photos / name).write_text("file\tlabel\na.png\t1\n")
    with pytest.raises(InputError, match=f"{name}.*labels.csv"):
        open_images(photos)
    assert len(open_images(photos, labels=False)) == 4


def test_label_table_ignores_letter_case_and_unicode_normalization():
    pixels = helpers.save_images(Path("set"), ["img/a.png", "cafe\u0301.png"])
    Path("set/labels.csv").write_text("file,label\nIMG/A.PNG,0\ncaf\u00e9.png,1\n", "utf-8")
    assert np.array_equal(read_all_images(open_images("set")), pixels)
