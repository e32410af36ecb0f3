"""Profiles a few steps of an unchanged script. Every Python process of the command loads this.

`steps` finds where the script's steps end, and `recorder` starts and stops a `capture` there. At the
end, each process leaves a report, `<pid>.report`, in the output folder.
"""

from __future__ import annotations

import atexit
import sys
from typing import Any

from . import compiler
from .hooks import AfterImport
from .options import Options
from .recorder import Recorder
from .reports import Reports


def install(options: dict[str, Any], out: str) -> None:
    recorder = Recorder(Options(**options), Reports(out))
    compiler.switch_on(recorder.options.source_digest)
    watchers = {
        "torch": recorder.watch_torch,
        "torch._dynamo.convert_frame": compiler.hide_from_profiler,
        "torch_npu": recorder.watch_npu,
        "transformers.generation.utils": recorder.watch_generation,
    }
    sys.meta_path.insert(0, AfterImport(watchers))
    atexit.register(recorder.at_exit)
