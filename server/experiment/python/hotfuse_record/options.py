"""The flags of `hotfuse record`."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    # How many steps to record, and how many to skip before them.
    steps: int
    warm_up: int
    # What ends a step: "optimizer" or "forward". With `None`, the script's behaviour decides.
    step_by: str | None
    keep_running: bool
    dump_args: bool
