"""Fixes to installed libraries, written by hotfuse. Importing this module applies them.

Each function here replaces the code of the library's function of the same name, and runs with that
module's globals. The original keeps its decorators and its default arguments.
"""

# ruff: noqa: E402, F401, F811, I001
from __future__ import annotations

import gc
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
    if len(hidden) != 1:
        raise ImportError(f"{module.__name__}.{name} has been replaced by other code, and cannot be patched")
    return hidden[0]


def _replaces(module_name: str, name: str, /, **imports: Any) -> Callable[[Any], Any]:
    def apply(fixed: Any) -> Any:
        module = importlib.import_module(module_name)
        # Swapping the code reaches every name that the function has been imported under.
        _original(module, name).__code__ = fixed.__code__
        vars(module).update(imports)
        return fixed

    return apply


_require("layers", "1.2")
import torch.nn.functional as F


class Gate:
    @_replaces("layers.gates", "Gate.forward", F=F)
    def forward(self, x):
        return F.silu(x)
