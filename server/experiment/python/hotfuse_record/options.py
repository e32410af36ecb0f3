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
    # A digest of the project's sources, which tells torch's compile cache that they have changed.
    source_digest: str
    # Whether to record from the model's first call, because the script ran out of memory so early.
    from_start: bool
