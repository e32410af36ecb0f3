"""The folders that a script writes to for real. It may name some of them after it has started."""

from __future__ import annotations

import functools
import os

# Without the caches of downloads and of compiled code, every trial would start cold. Only the
# libraries' own subfolders count, because people keep checkpoints in cache folders too.
HUGGING_FACE = ("datasets", "hub", "modules", "xet")
CACHES_BY_VARIABLE = {
    "HF_DATASETS_CACHE": ("",),
    "HF_HOME": HUGGING_FACE,
    "HF_HUB_CACHE": ("",),
    "TORCHINDUCTOR_CACHE_DIR": ("",),
    "TORCH_EXTENSIONS_DIR": ("",),
    "TORCH_HOME": ("hub", "kernels"),
    "TRITON_CACHE_DIR": ("",),
}
IN_USERS_CACHE = (*(f"huggingface/{name}" for name in HUGGING_FACE), "torch", "torch_extensions")
VARIABLES = (*CACHES_BY_VARIABLE, "XDG_CACHE_HOME")


def caches(root: str) -> tuple[str, ...]:
    """Each cache's resolved path, with a final separator."""
    return caches_for(root, tuple(map(os.environ.get, VARIABLES)))


@functools.lru_cache(maxsize=None)
def caches_for(root: str, values: tuple[str | None, ...]) -> tuple[str, ...]:
    *named, users_cache = values
    folders = ["~/.triton", *(os.path.join(users_cache or "~/.cache", name) for name in IN_USERS_CACHE)]
    for index, names in enumerate(CACHES_BY_VARIABLE.values()):
        parent = named[index]
        if parent:
            folders.extend(os.path.join(parent, name) for name in names)
    resolved = (os.path.join(os.path.realpath(os.path.expanduser(folder)), "") for folder in folders)
    # A folder that holds the project holds its outputs too.
    return tuple(folder for folder in resolved if not os.path.join(root, "").startswith(folder))


def temporary_folders() -> set[str]:
    return {
        resolved_folder(os.path.abspath(folder)) for folder in (os.environ.get("TMPDIR"), "/tmp") if folder
    }


@functools.lru_cache(maxsize=4096)
def resolved_folder(folder: str) -> str:
    """The answer can be kept, since the script changes no real link outside the open folders."""
    return os.path.realpath(folder)
