"""Lets a script run in its real folder without changing anything there.

A `layer` lies over the file system. It takes what the script writes, and it shows the candidate
`sources` in place of the real ones. `functions` and `libraries` send the script's file operations
through the layer, and `trackers` keeps experiment trackers offline.
"""

from __future__ import annotations

import os
from typing import Any

from . import functions, libraries, sources, trackers
from .layer import Layer

JOB_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

CACHE_VARIABLES = (
    "HF_DATASETS_CACHE",
    "HF_HOME",
    "HF_HUB_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCH_HOME",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)
CACHE_FOLDERS = ("~/.cache", "~/.triton")


def install(options: dict[str, Any], out: str) -> None:
    """`options["sources"]` maps a path from the project's root to a file in the job's folder."""
    root = os.path.realpath(os.environ["HOTFUSE_ROOT"])
    candidates = {
        os.path.realpath(os.path.join(root, path)): os.path.join(JOB_FOLDER, file)
        for path, file in options["sources"].items()
    }
    scratch = os.path.join(JOB_FOLDER, "scratch")
    open_folders = [JOB_FOLDER, os.path.abspath(out), "/proc", "/sys", *caches(root)]
    layer = Layer(scratch, open_folders, candidates)

    trackers.install(os.path.join(scratch, "trackers"))
    functions.install(layer)
    libraries.install(layer)
    sources.install(layer)


def caches(root: str) -> list[str]:
    """The folders of downloads and compiled code. Without them, every trial would start cold."""
    named = filter(None, map(os.environ.get, CACHE_VARIABLES))
    folders = [os.path.abspath(os.path.expanduser(folder)) for folder in (*named, *CACHE_FOLDERS)]
    # A folder that holds the project holds its outputs too.
    return [folder for folder in folders if not os.path.join(root, "").startswith(os.path.join(folder, ""))]
