"""Runs our code after a module is imported, or before a method is called."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any


class AfterImport:
    """A finder for `sys.meta_path` that passes a module to a callback once the module is imported.

    The recorder cannot import torch itself: a script may set environment variables before it does.
    """

    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self.callbacks = callbacks
        # `find_spec` asks all the finders, this one too. These names end that recursion.
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.callbacks or name in self.searching:
            return None
        self.searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching.remove(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_call_back(module: Any) -> None:
                execute(module)
                if module.__name__ in self.callbacks:
                    self.callbacks.pop(module.__name__)(module)

            spec.loader.exec_module = execute_and_call_back
        return spec


def before(owner: Any, name: str, action: Callable[[Any], None]) -> None:
    """Wraps the method `name` of the class `owner`, so that `action` gets the instance first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(instance: Any, /, *arguments: Any, **keywords: Any) -> Any:
        action(instance)
        return original(instance, *arguments, **keywords)

    setattr(owner, name, wrapper)
