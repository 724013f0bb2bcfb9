"""Checkpoints in the format of torch before 1.6."""

import pickle
from argparse import Namespace
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from advbench.adversarial import load_classifier
from advbench.errors import ConfigError
from advbench.io.checkpoints import read_checkpoint
from tests import helpers

CHECKPOINT_PATH = Path("legacy.pt")
HEADER = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))


def save_legacy(content, **options):
    torch.save(content, CHECKPOINT_PATH, _use_new_zipfile_serialization=False, **options)


def encode_python_2_string(text):
    return pickle.SHORT_BINSTRING + bytes([len(text)]) + text.encode()


def encode_value(value):
    return pickle.dumps(value, 2)[2:-1]


def write_python_2_checkpoint(element_count=6, shape=(2, 2), strides=(1, 2), offset=1):
    """One tensor on a GPU, with the opcodes and globals of torch 0.3 under Python 2."""
    storage_id = [
        encode_python_2_string("storage"),
        b"ctorch\nFloatStorage\n",
        encode_python_2_string("7"),
        encode_python_2_string("cuda:0"),
        encode_value(element_count),
        pickle.NONE,
    ]
    storage = pickle.MARK + b"".join(storage_id) + pickle.TUPLE + pickle.BINPERSID
    arguments = storage + b"".join(map(encode_value, (offset, shape, strides)))
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + arguments + pickle.TUPLE + pickle.REDUCE
    content = b"\x80\x02}" + encode_python_2_string("weight") + tensor + b"s."
    elements = (6).to_bytes(8, "little") + np.arange(6, dtype="<f4").tobytes()
    CHECKPOINT_PATH.write_bytes(HEADER + content + pickle.dumps(["7"], 2) + elements)


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_of_every_layout_are_read_exactly(protocol):
    base = torch.randn(4, 6)
    tensors = OrderedDict(
        base=base,
        view=base[1:, ::2].T,
        parameter=torch.nn.Parameter(torch.randn(3)),
        scalar=torch.tensor(7),
        empty=torch.empty(0, 3),
        **{str(dtype): base.to(dtype) for dtype in (torch.half, torch.double, torch.bool)},
    )
    extras = {"args": Namespace(data=Path("x")), "best": np.float64(0.5), "history": np.arange(3)}
    save_legacy({"state_dict": tensors, "epoch": 3, **extras}, pickle_protocol=protocol)
    content = read_checkpoint(CHECKPOINT_PATH)
    torch.testing.assert_close(content["state_dict"], tensors, rtol=0, atol=0)
    assert content["epoch"] == 3


def test_python_2_checkpoint_from_a_gpu_is_read():
    write_python_2_checkpoint()
    assert read_checkpoint(CHECKPOINT_PATH)["weight"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    "save", [save_legacy, lambda content: torch.save(content, CHECKPOINT_PATH)]
)
def test_prefix_is_removed_without_num_batches_tracked(save):
    network = helpers.build_cnn(seed=1)
    weights = network.state_dict().items()
    save({f"module.{name}": value for name, value in weights if "num_batches" not in name})
    images = torch.rand(2, 3, 16, 16)
    model = load_classifier(module=helpers.build_cnn(), checkpoint=CHECKPOINT_PATH)
    torch.testing.assert_close(model(images), network(images))


def test_pickled_callables_are_not_called():
    class PickledCall:
        def __init__(self, *reduction):
            self.reduction = reduction

        def __reduce__(self):
            return self.reduction

    save_legacy({"weight": torch.ones(1), "extra": PickledCall(np.save, ("called.npy", 1))})
    assert read_checkpoint(CHECKPOINT_PATH)["weight"].tolist() == [1]
    save_legacy({"weight": torch.ones(1), "extra": PickledCall(open, ("called.npy", "w"))})
    with pytest.raises(ConfigError, match=r"_?io\.open"):
        read_checkpoint(CHECKPOINT_PATH)
    assert not Path("called.npy").exists()
    save_legacy(helpers.build_linear_model())
    with pytest.raises(ConfigError, match=r"torch\.nn"):
        read_checkpoint(CHECKPOINT_PATH)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        # The key is the same for all, so one term identifies which size was checked.
        ({"element_count": 2**40}, "more bytes"),
        ({"element_count": 5}, "declared size"),
        ({"shape": (2**20, 2**20), "strides": (0, 0)}, f"{2**20}, {2**20}"),
        ({"offset": 5}, "out of bounds"),
    ],
)
def test_declared_sizes_are_bounded(options, pattern):
    write_python_2_checkpoint(**options)
    with pytest.raises(ConfigError, match=pattern) as error:
        read_checkpoint(CHECKPOINT_PATH)
    assert error.value.key == "checkpoint"


def test_memo_index_is_bounded():
    CHECKPOINT_PATH.write_bytes(HEADER + b"\x80\x02}r\xff\xff\xff\x7f.")
    with pytest.raises(ConfigError, match="LONG_BINPUT"):
        read_checkpoint(CHECKPOINT_PATH)


def test_truncated_or_corrupted_file_raises_only_config_errors():
    save_legacy(torch.nn.Linear(2, 2).state_dict())
    data = CHECKPOINT_PATH.read_bytes()
    for length in range(20, len(data), 3):
        CHECKPOINT_PATH.write_bytes(data[:length])
        with pytest.raises(ConfigError, match=CHECKPOINT_PATH.name):
            read_checkpoint(CHECKPOINT_PATH)
    rng = np.random.default_rng(0)
    for index in range(20, len(data)):
        CHECKPOINT_PATH.write_bytes(data[:index] + rng.bytes(1) + data[index + 1 :])
        with suppress(ConfigError):
            read_checkpoint(CHECKPOINT_PATH)
