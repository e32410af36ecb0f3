"""The flags of `hotfuse record`, which hotfuse writes to a file beside this module."""

from __future__ import annotations

import json
import os
from typing import NamedTuple


class Options(NamedTuple):
    # How many steps to record, and how many to skip before them.
    steps: int
    warm_up: int
    # What ends a step: "optimizer" or "forward". With `None`, the script's behaviour decides.
    step_by: str | None
    keep_running: bool
    dump_args: bool


def read_options() -> Options:
    with open(os.path.join(os.path.dirname(__file__), "options.json"), encoding="utf-8") as file:
        return Options(**json.load(file))
