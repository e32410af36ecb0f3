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


def install(options: dict[str, Any], out: str) -> None:
    """`options["sources"]` maps a path from the project's root to a file in the job's folder."""
    root = os.path.realpath(os.environ["HOTFUSE_ROOT"])
    candidates = {
        os.path.realpath(os.path.join(root, path)): os.path.join(JOB_FOLDER, file)
        for path, file in options["sources"].items()
    }
    scratch = os.path.join(JOB_FOLDER, "scratch")
    layer = Layer(scratch, root, [JOB_FOLDER, out, "/proc", "/sys"], candidates)

    trackers.install(os.path.join(scratch, "trackers"))
    functions.install(layer)
    libraries.install(layer)
    sources.install(layer)
