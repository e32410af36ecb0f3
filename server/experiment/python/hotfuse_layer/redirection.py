"""The switch that sends file operations through the layer, and turns off for the layer's own."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

state = threading.local()


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    was_off = getattr(state, "is_off", False)
    state.is_off = True
    try:
        yield
    finally:
        state.is_off = was_off


class Redirected:
    """Stands in for a file function, and calls `handler` with that function and its arguments.

    This is a class because a built-in function, unlike a Python one, does not become a method when a
    class stores it. pathlib relies on that.
    """

    def __init__(self, module: Any, name: str, handler: Callable[..., Any]) -> None:
        self.original = getattr(module, name)
        functools.update_wrapper(self, self.original)
        self.handler = handler
        self.name = name
        self.__module__ = module.__name__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if getattr(state, "is_off", False):
            return self.original(*arguments, **keywords)
        return self.handler(self.original, *arguments, **keywords)

    def __reduce__(self) -> str:
        return self.name


def as_path(value: Any, folder_descriptor: int | None = None) -> str | None:
    """The path that an argument names, or `None` for a descriptor or an open file."""
    if not isinstance(value, (str, bytes, os.PathLike)):
        return None
    path = os.fsdecode(value)
    if folder_descriptor is not None and not os.path.isabs(path):
        with turned_off():
            return os.path.join(os.readlink(f"/proc/self/fd/{folder_descriptor}"), path)
    return path or None


def located(locate: Callable[[str], str], value: Any, folder_descriptor: int | None = None) -> Any:
    """The argument `value`, sent to where one of the layer's methods locates it."""
    path = as_path(value, folder_descriptor)
    if path is None:
        return value
    with turned_off():
        location = locate(path)
    return value if location == path else location
