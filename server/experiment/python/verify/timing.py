"""Measures the time and the peak memory of both sides."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

ROUND_SECONDS = 0.004
TIMING_SECONDS = 1.5
MIN_ROUNDS, MAX_ROUNDS = 7, 21
# A smaller difference in time is never called a gain or a loss.
NOISE_FLOOR = 0.05


def accelerator(device: str) -> Any:
    return None if device == "cpu" else getattr(torch, device)


def timings(runs: list[Callable[[], None]], device: str) -> dict[str, Any]:
    """The sides take turns, so that whatever else the machine does hits both."""

    def seconds(run: Callable[[], None], n_repeats: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(n_repeats):
            run()
        synchronize()
        return (time.perf_counter() - start) / n_repeats

    synchronize = accelerator(device).synchronize if accelerator(device) else lambda: None
    warm = max(min(seconds(run, 1) for _ in range(3)) for run in runs)
    n_repeats = math.ceil(ROUND_SECONDS / max(warm, 1e-7))
    times: tuple[list[float], list[float]] = ([], [])
    for number in range(max(MIN_ROUNDS, min(MAX_ROUNDS, int(TIMING_SECONDS / (2 * warm * n_repeats))))):
        for side in (0, 1) if number % 2 else (1, 0):
            times[side].append(seconds(runs[side], n_repeats))
    before, after = map(statistics.median, times)
    low, _, high = statistics.quantiles([new / old for old, new in zip(*times)], n=4)
    is_faster = max(high, after / before) < 1 - NOISE_FLOOR
    is_slower = min(low, after / before) > 1 + NOISE_FLOOR
    speed = "faster" if is_faster else "slower" if is_slower else "within-noise"
    return {"before_us": round(before * 1e6, 3), "after_us": round(after * 1e6, 3), "speed": speed}


def peak_bytes(run: Callable[[], None], device: str) -> int | None:
    """The most that one run holds at a time, beyond its inputs."""
    memory = accelerator(device)
    if memory is not None:
        memory.synchronize()
        memory.reset_peak_memory_stats()
        held = memory.memory_allocated()
        run()
        memory.synchronize()
        return int(memory.max_memory_allocated() - held)
    # The CPU's allocator keeps no count, but tells the profiler.
    try:
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
            run()
        recorded: Any = profiler.kineto_results
        events = [event for event in recorded.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns() if hasattr(event, "start_ns") else event.start_us())
        return max(itertools.accumulate(event.nbytes() for event in events), default=0)
    except (AttributeError, RuntimeError):
        return None
