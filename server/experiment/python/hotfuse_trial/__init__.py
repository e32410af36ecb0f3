"""Measures a few steps of a script, without a profiler, for `hotfuse tune`.

`runner` takes the script through the phases of a trial. `seeds` makes the run repeatable, `readings`
notes what it computes, and `memory` finds its peak. Each rank leaves a report in the output folder.
"""

from __future__ import annotations

import atexit
import sys
from typing import Any

from hotfuse_record.hooks import AfterImport
from hotfuse_record.reports import Reports

from . import seeds
from .runner import Plan, Runner


def install(options: dict[str, Any], out: str) -> None:
    seeds.install()
    runner = Runner(Plan(**options), Reports(out))
    watchers = {
        "torch": runner.watch_torch,
        "transformers.generation.utils": runner.watch_generation,
    }
    sys.meta_path.insert(0, AfterImport(watchers))
    atexit.register(runner.at_exit)
