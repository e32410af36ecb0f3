"""Fixes to installed libraries, written by hotfuse. Importing this module applies them.

Each function here replaces the code of the library's function of the same name, and runs with that
module's globals. The original keeps its decorators and its default arguments. Under another version
of the library, a section warns and does nothing.
"""

# ruff: noqa: E402, F401, F811, I001
from __future__ import annotations

import gc
import importlib
import importlib.metadata
import inspect
import warnings
from collections.abc import Callable
from typing import Any


def _is_installed(distribution: str, version: str) -> bool:
    try:
        installed = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if installed != version:
        warnings.warn(
            f"{__file__}: the patches for {distribution} {version} are not applied, since {installed} is "
            "installed; delete their sections, and make them again",
            stacklevel=1,
        )
    return installed == version


def _original(module: Any, name: str) -> Any:
    found: Any = module
    for part in name.split("."):
        found = inspect.getattr_static(found, part)
    found = inspect.unwrap(getattr(found, "fget", None) or getattr(found, "__func__", found))
    if getattr(found, "__globals__", None) is vars(module):
        return found
    # A decorator may keep the function where no attribute leads.
    functions = filter(inspect.isfunction, gc.get_referrers(vars(module)))
    hidden = [function for function in functions if function.__qualname__ == name]
    return hidden[0] if len(hidden) == 1 else None


def _replaces(module_name: str, name: str, /, **imports: Any) -> Callable[[Any], Any]:
    def apply(fixed: Any) -> Any:
        module = importlib.import_module(module_name)
        original = _original(module, name)
        if original is None:
            warnings.warn(f"{module_name}.{name} is not patched: other code has replaced it", stacklevel=2)
            return fixed
        # Swapping the code reaches every name that the function has been imported under.
        original.__code__ = fixed.__code__
        vars(module).update(imports)
        return fixed

    return apply
