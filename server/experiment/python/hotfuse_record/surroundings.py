"""Facts about the process and its machine, by which two recordings are known to be comparable."""

from __future__ import annotations

import contextlib
import gc
import glob
import os
import platform
import sys
import time
import types
from typing import Any

# The CPU's flags that mean instructions for a half precision, on x86 and on Arm.
NATIVE_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
PATCH_FILE = "hotfuse_patches.py"


class CoreWait:
    """How long this process's threads stood ready while other work had the cores. Only Linux tells."""

    def __init__(self) -> None:
        self.started, self.waited = time.monotonic_ns(), waited_ns()

    def share(self) -> float | None:
        waited = waited_ns()
        if waited is None or self.waited is None:
            return None
        return max(waited - self.waited, 0) / max(time.monotonic_ns() - self.started, 1)


def waited_ns() -> int | None:
    waits = []
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with contextlib.suppress(OSError), open(path) as file:
            waits.append(int(file.read().split()[1]))
    return sum(waits) if waits else None


def of_process(torch: Any, folder: str) -> dict[str, Any]:
    """`folder` is where the command was started."""
    cpu = cpu_facts()
    flags = set(cpu.get("flags", cpu.get("Features", "")).split())
    affinity = getattr(os, "sched_getaffinity", None)
    return {
        "python": sys.executable,
        "python_version": platform.python_version(),
        "torch_version": str(torch.__version__),
        "cuda_version": torch.version.cuda or getattr(torch.version, "hip", None),
        "threads": torch.get_num_threads(),
        "affinity": sorted(affinity(0)) if affinity else None,
        "processor": cpu.get("model name") or platform.machine(),
        "emulated_on_cpu": [name for name, native in NATIVE_FLAGS.items() if flags and not flags & native],
        "patched_functions": patched_functions(),
        "files": imported_files(folder),
    }


def cpu_facts() -> dict[str, str]:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        pairs = (line.partition(":") for line in file)
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {}


def imported_files(folder: str) -> list[str]:
    """From `folder`, where they can be reached from there."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    found = set()
    for file in [*files, os.path.join(folder, sys.argv[0])]:
        if isinstance(file, str):
            with contextlib.suppress(ValueError):
                found.add(os.path.relpath(file, folder))
    return sorted(found)


def patched_functions() -> list[str]:
    """A patched function has the patch module's code, and its own module's globals."""
    found = set()
    for function in gc.get_objects():
        if type(function) is not types.FunctionType or not function.__code__.co_filename.endswith(PATCH_FILE):
            continue
        if not str(function.__globals__.get("__file__", PATCH_FILE)).endswith(PATCH_FILE):
            found.add(f"{function.__module__}.{function.__qualname__}")
    return sorted(found)
