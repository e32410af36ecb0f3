"""Two ways into code that is not ours."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any


class AfterImport:
    """Calls a function with a module once that is imported. Importing torch first would change the script."""

    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self.callbacks = callbacks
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

            def execute_and_tell(module: Any) -> None:
                execute(module)
                if module.__name__ in self.callbacks:
                    self.callbacks.pop(module.__name__)(module)

            spec.loader.exec_module = execute_and_tell
        return spec


def before(owner: Any, name: str, action: Callable[[Any], None]) -> None:
    """Calls `action` with the instance, before each call of a method."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(instance: Any, /, *arguments: Any, **keywords: Any) -> Any:
        action(instance)
        return original(instance, *arguments, **keywords)

    setattr(owner, name, wrapper)
