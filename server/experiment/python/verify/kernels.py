"""Loads the Triton kernels that a fix would write, and runs them in Triton's interpreter on a CPU."""

from __future__ import annotations

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
import warnings
from typing import Any

from .case import Case, Unchecked

# The interpreter pays for each tile, so it gets larger tiles than any device has room for.
INTERPRETED_TILE = 1 << 17


def choose_how_kernels_run(device: str, cases: list[Case]) -> None:
    """Triton reads this variable when it is imported."""
    if device == "cpu" and any(case.kernels for case in cases):
        os.environ["TRITON_INTERPRET"] = "1"
    # A kernel that disagrees with the original code would otherwise stand aside, and so pass.
    warnings.filterwarnings("error", message=".* is not used for these arguments")


def is_interpreted(case: Case) -> bool:
    return bool(case.kernels) and os.environ.get("TRITON_INTERPRET") == "1"


def load_kernels(case: Case) -> dict[str, Any]:
    """The case's modules of kernels, by their names. Triton needs their source in a file."""
    modules = {}
    for name, source in case.kernels.items():
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        path = os.path.join(folder, f"{name}.py")
        with open(path, "w", encoding="utf-8") as file:
            file.write(source)
        spec: Any = importlib.util.spec_from_file_location(f"{name}_{len(sys.modules)}", path)
        module = modules[name] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if module.tl is None:
            raise Unchecked("the new code needs Triton, and this Python has none")
        if is_interpreted(case):
            vars(module).update(_MAX_TILE=INTERPRETED_TILE, _VALUES_PER_PROGRAM=256 * INTERPRETED_TILE)
    return modules


def require_a_launch(modules: dict[str, Any]) -> None:
    """Without a launch, the comparison was of the original code with itself."""
    if not all(any(module._TRIED.values()) for module in modules.values()):
        raise Unchecked("its kernel does not apply to the recorded shapes and strides, so the old code runs")
