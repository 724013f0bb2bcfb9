"""A reader for the checkpoint format of torch before 1.6, which calls nothing that a file names.

The format is five pickles (magic number, protocol version, system information, content, storage
keys), and then each storage as a 64-bit element count and its little-endian elements.
"""

import io
import math
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
MAGIC_BYTES = MAGIC_NUMBER.to_bytes(10, "little")
HEADER_SIZE = 32
PROTOCOL_VERSION = 1001
COUNT_SIZE = 8
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# Values that torch's own reader accepts beside the weights. Nothing needs their content.
SKIPPED_GLOBALS = frozenset(
    {"_codecs.encode", "builtins.set", "builtins.bytearray", "builtins.complex"}
    | {"collections.Counter", "torch.Size", "torch.device"}
    | {str(dtype) for dtype in STORAGE_DTYPES.values()}
)
PYTHON_2_NAMES = {"__builtin__": "builtins", "unicode": "str", "long": "int"}


class ForbiddenGlobalError(pickle.UnpicklingError):
    """The file refers to the class or function `name`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def is_legacy_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(HEADER_SIZE)
    return header.startswith(pickle.PROTO) and MAGIC_BYTES in header


def read_legacy_checkpoint(path: Path, is_skipped: Callable[[str], object]) -> Any:
    """Tensors and plain values. Objects of the classes that `is_skipped` become placeholders.

    Raises:
        ForbiddenGlobalError: The file holds any other object.
        ValueError: The file is truncated or damaged.
    """
    try:
        return _LegacyReader(path.read_bytes(), is_skipped).read_content()
    except ForbiddenGlobalError:
        raise
    # The unpickler raises these for opcodes whose operands have the wrong type.
    except (pickle.UnpicklingError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"its pickle data is damaged ({error})") from error


class _LegacyReader:
    def __init__(self, data: bytes, is_skipped: Callable[[str], object]) -> None:
        self._data = data
        self._stream = io.BytesIO(data)
        self._is_skipped = is_skipped
        self._available_bytes = len(data)
        self._buffers: dict[str, bytearray] = {}
        self._storages: dict[str, Tensor] = {}

    def read_content(self) -> Any:
        if self._read_pickle() != MAGIC_NUMBER or self._read_pickle() != PROTOCOL_VERSION:
            raise ValueError("its magic number or protocol version is unknown")
        self._read_pickle()
        content = self._read_pickle()
        storage_keys = self._read_pickle()
        if sorted(storage_keys) != sorted(self._storages):
            raise ValueError("its storage keys do not match its tensors")
        for key in storage_keys:
            element_count = int.from_bytes(self._stream.read(COUNT_SIZE), "little")
            byte_count = self._stream.readinto(self._buffers[key])
            if element_count != len(self._storages[key]) or byte_count < len(self._buffers[key]):
                raise ValueError("a storage is truncated, or does not have its declared size")
        return content

    def _read_pickle(self) -> Any:
        start = self._stream.tell()
        # This pass rejects sizes and memo indices that would make the unpickler allocate too much.
        operations: Iterator[Any] = pickletools.genops(self._stream)
        for opcode_count, (opcode, argument, _) in enumerate(operations):
            is_size = opcode.name == "FRAME" and argument > len(self._data)
            is_index = opcode.name.endswith("PUT") and argument > opcode_count
            if is_size or is_index or opcode.name.startswith("EXT"):
                raise ValueError(f"its pickle data has the invalid opcode {opcode.name} {argument}")
        pickle_data = self._data[start : self._stream.tell()]
        return _RestrictedUnpickler(pickle_data, self).load()

    def get_global(self, module: str, name: str) -> Any:
        """What stands for `module.name`. No module is imported."""
        qualified_name = ".".join(PYTHON_2_NAMES.get(part, part) for part in (module, name))
        if module in ("torch", "torch.cuda") and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        if qualified_name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return self._build_tensor
        if qualified_name == "torch._utils._rebuild_parameter":
            return self._build_parameter
        if qualified_name in SKIPPED_GLOBALS or self._is_skipped(qualified_name):
            # A subclass, since a pickle can set attributes on whatever it gets.
            return type("Placeholder", (_Placeholder,), {})
        raise ForbiddenGlobalError(qualified_name)

    def get_storage(self, persistent_id: Any) -> Tensor:
        """A flat tensor, whose elements are read after the pickles."""
        if persistent_id[0] == "module":
            raise ValueError("it holds a pickled module")
        _, dtype, key, _device, element_count, view = persistent_id
        if key not in self._storages:
            byte_count = int(element_count) * dtype.itemsize
            if not 0 <= byte_count <= self._available_bytes:
                raise ValueError("it is truncated: its storages declare more bytes than it has")
            self._available_bytes -= byte_count
            self._buffers[key] = bytearray(byte_count)
            # `frombuffer` rejects an empty buffer.
            self._storages[key] = (
                torch.frombuffer(self._buffers[key], dtype=dtype)
                if byte_count
                else torch.empty(0, dtype=dtype)
            )
        if view is None:
            return self._storages[key]
        _, offset, length = view
        return self._storages[key].narrow(0, offset, length)

    def _build_tensor(
        self, storage: Tensor, offset: int, shape: Any, strides: Any, *_autograd_state: Any
    ) -> Tensor:
        # With strides of 0, a tensor can have more elements than its storage.
        if math.prod(map(int, shape)) > len(self._data):
            raise ValueError(f"a tensor of shape {tuple(shape)} is larger than the file")
        return Tensor.as_strided(storage, shape, strides, storage.storage_offset() + offset)

    def _build_parameter(self, tensor: Tensor, *_autograd_state: Any) -> Tensor:
        return tensor


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, pickle_data: bytes, reader: _LegacyReader) -> None:
        # Latin-1 accepts every byte string of Python 2.
        super().__init__(io.BytesIO(pickle_data), encoding="latin1")
        self._reader = reader

    def find_class(self, module: str, name: str) -> Any:
        return self._reader.get_global(module, name)

    def persistent_load(self, persistent_id: Any) -> Tensor:
        return self._reader.get_storage(persistent_id)


class _Placeholder:
    """It discards the arguments, state and items of the object that it replaces."""

    def __init__(self, *_arguments: Any) -> None: ...

    def __setstate__(self, _state: Any) -> None: ...

    def __setitem__(self, _key: Any, _value: Any) -> None: ...
