"""Facts about the process and its machine. They show whether two recordings are comparable."""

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

# A CPU has instructions for a half precision if it has one of these flags, of x86 or of Arm.
NATIVE_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
PATCH_FILE = "hotfuse_patches.py"


class CoreWait:
    """Measures how long this process's threads wait for a free core. Only Linux reports that."""

    def __init__(self) -> None:
        self.started = time.monotonic_ns()
        self.waited = waited_ns()

    def share(self) -> float | None:
        """The wait since this object was made, as a share of the time since then."""
        waited = waited_ns()
        if waited is None or self.waited is None:
            return None
        return max(waited - self.waited, 0) / max(time.monotonic_ns() - self.started, 1)


def waited_ns() -> int | None:
    """The total wait of all threads so far, which is the second number of each `schedstat`."""
    waits = []
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with contextlib.suppress(OSError), open(path) as file:
            waits.append(int(file.read().split()[1]))
    return sum(waits) if waits else None


def of_process(torch: Any, folder: str) -> dict[str, Any]:
    """Keys for the process's report. `folder` is where the command was started."""
    cpu = cpu_facts()
    flags = set(cpu.get("flags", cpu.get("Features", "")).split())
    affinity = getattr(os, "sched_getaffinity", None)
    return {
        "python": sys.executable,
        "python_version": platform.python_version(),
        "package_folders": [path for path in map(str, sys.path) if path.endswith("-packages")],
        "torch_version": str(torch.__version__),
        "cuda_version": torch.version.cuda or getattr(torch.version, "hip", None),
        "threads": torch.get_num_threads(),
        "affinity": sorted(affinity(0)) if affinity else None,
        "processor": cpu.get("model name") or platform.machine(),
        "emulated_on_cpu": [name for name, native in NATIVE_FLAGS.items() if flags and not flags & native],
        "patched_functions": patched_functions(),
        "imported_files": imported_files(folder),
    }


def cpu_facts() -> dict[str, str]:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        pairs = (line.partition(":") for line in file)
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {}


def imported_files(folder: str) -> list[str]:
    """The script and all imported modules, as paths from `folder`."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    found = set()
    for file in [*files, os.path.join(folder, sys.argv[0])]:
        if isinstance(file, str):
            # On Windows, a file on another drive has no relative path.
            with contextlib.suppress(ValueError):
                found.add(os.path.relpath(file, folder))
    return sorted(found)


def patched_functions() -> list[str]:
    """The names of the library functions that the patch module has replaced.

    Such a function has code from the patch module, but the globals of the library's module.
    """
    found = set()
    for function in gc.get_objects():
        if type(function) is not types.FunctionType:
            continue
        has_patched_code = function.__code__.co_filename.endswith(PATCH_FILE)
        if has_patched_code and not str(function.__globals__.get("__file__", PATCH_FILE)).endswith(
            PATCH_FILE
        ):
            found.add(f"{function.__module__}.{function.__qualname__}")
    return sorted(found)
