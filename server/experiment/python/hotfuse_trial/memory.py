"""Finds the most memory that tensors take at once during a step."""

from __future__ import annotations

import gc
from typing import Any

from hotfuse_record.memory import cpu_storages

MARKER = "hotfuse: weighed step"


class CpuMemory:
    """A CPU has no counter of its peak, so a profiler watches the allocations of two steps.

    The profiler misses the release of a block that it did not see allocated. The first step is
    therefore watched only so that the second step's releases are all seen.
    """

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.profiler = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
        self.profiler.__enter__()

    def begin_weighed_step(self) -> None:
        with self.torch.autograd.profiler.record_function(MARKER):
            pass

    def stop(self) -> None:
        self.profiler.__exit__(None, None, None)

    def peak_bytes(self) -> int:
        """Ends the watch. The peak is what is alive now, plus all that was released since the peak."""
        gc.collect()
        alive = sum(storage.nbytes() for storage in cpu_storages(self.torch))
        self.stop()
        events = sorted(self.profiler.kineto_results.events(), key=start_of)
        peak = alive
        for event in reversed(events):
            if event.name() == MARKER:
                break
            if event.name() == "[memory]":
                alive -= event.nbytes()
                peak = max(peak, alive)
        return peak


def start_of(event: Any) -> int:
    # Older versions of torch count in microseconds.
    return int(event.start_ns() if hasattr(event, "start_ns") else event.start_us())
