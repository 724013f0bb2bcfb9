"""Find the modules, arrays and settings that a callable refers to, without calling it."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

MAX_OBJECT_COUNT = 100_000
LIBRARY_PACKAGES = sys.stdlib_module_names | {"torch", "torchvision", "numpy", "scipy", "PIL"}
CONSTANT_TYPES = (str, bytes, int, float, complex, slice, range, np.generic, PurePath)
TORCH_CONSTANT_TYPES = (torch.dtype, torch.device, torch.memory_format)


class CapturedState:
    """What `function` can reach through its closure, globals, defaults and bound arguments.

    Attributes:
        modules: The outermost torch modules.
        tensors: The tensors, with the parameters and buffers of `modules`.
    """

    def __init__(self, function: object) -> None:
        self.modules: list[nn.Module] = []
        self.tensors: list[Tensor] = []
        self._arrays: list[np.ndarray] = []
        self._descriptions: list[str] = []
        self._is_complete = True
        # Holding each object prevents the reuse of its id.
        visited: dict[int, object] = {}
        pending = [function]
        while pending and len(visited) < MAX_OBJECT_COUNT:
            value = pending.pop()
            if value is None or isinstance(value, CONSTANT_TYPES + TORCH_CONSTANT_TYPES):
                self._descriptions.append(repr(value))
            elif id(value) not in visited:
                visited[id(value)] = value
                pending += reversed(self._visit(value))
        self._is_complete &= not pending

    def compute_digest(self) -> bytes | None:
        """The SHA-256 of the code and the values; None if weights may be stored elsewhere."""
        if not self._is_complete or not (self.tensors or self._arrays):
            return None
        digest = hashlib.sha256("\0".join(self._descriptions).encode())
        for tensor in self.tensors:
            values = tensor.detach().cpu().to_dense().contiguous()
            digest.update(values.view(-1).view(torch.uint8).numpy().data)
        for array in self._arrays:
            digest.update(array.tobytes())
        return digest.digest()

    def _visit(self, value: Any) -> list[Any]:
        """Record `value`, and return the objects that it refers to."""
        self._descriptions.append(type(value).__qualname__)
        match value:
            case nn.Module():
                self.modules.append(value)
                self.tensors += [*value.parameters(), *value.buffers()]
            case Tensor():
                self.tensors.append(value)
            case np.ndarray() if not value.dtype.hasobject:
                self._arrays.append(value)
            case list() | tuple():
                return list(value)
            case set() | frozenset():
                return sorted(value, key=repr)
            case dict():
                return [*value, *value.values()]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__self__, value.__func__]
            case CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case FunctionType():
                return _list_function_references(value)
            case ModuleType() | BuiltinFunctionType() | np.ufunc():
                return [value.__name__]
            case type():
                return [value.__qualname__] if _is_library(value) else _list_class_members(value)
            case _ if value is not Ellipsis:
                # An extension type, such as an inference session, has state that is not visible.
                self._is_complete &= hasattr(value, "__dict__") and not _is_library(type(value))
                return [getattr(value, "__dict__", None), type(value)]
        return []


def _is_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return (name or "").partition(".")[0] in LIBRARY_PACKAGES - {"__main__"}


def _list_class_members(cls: type) -> list[Any]:
    members = [v for k, v in vars(cls).items() if k == "__call__" or not k.startswith("_")]
    return [*members, *cls.__bases__]


def _list_function_references(function: FunctionType) -> list[Any]:
    references: list[Any] = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not assigned yet.
            references.append(cell.cell_contents)
    # A library's decorator, such as `torch.no_grad()`, holds the user's function in its closure.
    if (function.__globals__.get("__package__") or "").partition(".")[0] in LIBRARY_PACKAGES:
        return [function.__qualname__, *references]
    names = dict.fromkeys(_iter_names(function.__code__))
    references += [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [value for value in references if isinstance(value, ModuleType)]:
        if not _is_library(module):
            references += [vars(module)[name] for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *references]


def _iter_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)
