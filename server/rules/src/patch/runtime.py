"""Fixes to installed libraries, written by hotfuse. Importing this module applies them.

Each function here replaces the code of the library's function of the same name, and runs with that
module's globals. The original keeps its decorators and its default arguments.
"""

# ruff: noqa: E402, F401, F811, I001
from __future__ import annotations

import importlib
import importlib.metadata
import inspect
from collections.abc import Callable
from typing import Any


def _require(distribution: str, version: str) -> None:
    installed = importlib.metadata.version(distribution)
    if installed != version:
        raise ImportError(
            f"{__file__} patches {distribution} {version}, but {installed} is installed; "
            "delete its patches for that library, and make them again"
        )


def _replaces(module_name: str, name: str, /, **imports: Any) -> Callable[[Any], Any]:
    def apply(fixed: Any) -> Any:
        module = importlib.import_module(module_name)
        original: Any = module
        for part in name.split("."):
            original = inspect.getattr_static(original, part)
        original = getattr(original, "fget", None) or getattr(original, "__func__", original)
        original = inspect.unwrap(original)
        if getattr(original, "__globals__", None) is not vars(module):
            raise ImportError(f"{module_name}.{name} has been replaced by other code, and cannot be patched")
        vars(module).update(imports)
        # Swapping the code reaches every name that the function has been imported under.
        original.__code__ = fixed.__code__
        return fixed

    return apply
