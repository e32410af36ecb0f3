"""Profiles a few steps of a script that knows nothing of it. Every Python process of the command loads this.

Each process that has something to tell leaves a report, `<pid>.report`, in the output folder.
"""

from __future__ import annotations

import atexit
import json
import os
import sys

from .hooks import AfterImport
from .recorder import Recorder


def install() -> None:
    with open(os.path.join(os.path.dirname(__file__), "options.json"), encoding="utf-8") as file:
        recorder = Recorder(json.load(file), os.environ["HOTFUSE_RECORD_INTO"])
    watchers = {
        "torch": recorder.watch_torch,
        "torch_npu": recorder.watch_npu,
        "transformers.generation.utils": recorder.watch_generation,
    }
    sys.meta_path.insert(0, AfterImport(watchers))
    atexit.register(recorder.at_exit)
