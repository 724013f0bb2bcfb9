"""Postpone a slow package that a library imports at its top level, but seldom uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _ModuleProxy(ModuleType):
    """Imports the real module on the first attribute lookup, and forwards to it."""

    def __getattr__(self, attribute: str) -> Any:
        # `inspect` looks this up on every module, which would load an `importlib.util.LazyLoader`.
        if attribute == "__file__":
            raise AttributeError(attribute)
        _unregister_proxy(self)
        return getattr(import_module(self.__name__), attribute)


@contextmanager
def defer_import(name: str) -> Iterator[None]:
    """In this context, `import name` gives a proxy that imports the top-level package on first use.

    It has no effect on a package that is imported or absent, and leaves no proxy in `sys.modules`.
    """
    if name in sys.modules or not (spec := find_spec(name)):
        yield
        return
    proxy = sys.modules[name] = _ModuleProxy(name)
    proxy.__spec__ = spec
    try:
        yield
    finally:
        _unregister_proxy(proxy)


def _unregister_proxy(proxy: _ModuleProxy) -> None:
    if sys.modules.get(proxy.__name__) is proxy:
        del sys.modules[proxy.__name__]
