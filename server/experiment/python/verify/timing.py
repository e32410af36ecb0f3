"""Measures the time and the peak memory of both sides."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

# A round repeats one side for at least this long, so that the clock's resolution does not matter.
ROUND_SECONDS = 0.004
# The time to spend on one case, within the limits on the number of rounds.
TIMING_SECONDS = 1.5
MIN_ROUNDS = 7
MAX_ROUNDS = 21
# A difference in time below this share is never called a gain or a loss.
NOISE_FLOOR = 0.05


def accelerator(device: str) -> Any:
    """The module `torch.cuda` or `torch.npu`, or `None` for the CPU."""
    return None if device == "cpu" else getattr(torch, device)


def timings(old: Callable[[], None], new: Callable[[], None], device: str) -> dict[str, Any]:
    """Times both sides. They take turns, so that other load on the machine affects both alike."""
    slower_seconds = max(warm_up(old, device), warm_up(new, device))
    n_repeats = math.ceil(ROUND_SECONDS / max(slower_seconds, 1e-7))
    n_affordable = int(TIMING_SECONDS / (2 * slower_seconds * n_repeats))
    old_times = []
    new_times = []
    for round_index in range(max(MIN_ROUNDS, min(MAX_ROUNDS, n_affordable))):
        # The order alternates too, since going second may be an advantage.
        if round_index % 2:
            old_times.append(seconds_per_run(old, n_repeats, device))
            new_times.append(seconds_per_run(new, n_repeats, device))
        else:
            new_times.append(seconds_per_run(new, n_repeats, device))
            old_times.append(seconds_per_run(old, n_repeats, device))
    return {
        "before_us": round(statistics.median(old_times) * 1e6, 3),
        "after_us": round(statistics.median(new_times) * 1e6, 3),
        "speed": judge_speed(old_times, new_times),
    }


def warm_up(run: Callable[[], None], device: str) -> float:
    """Runs three times, and returns the shortest time in seconds."""
    return min(seconds_per_run(run, 1, device) for _ in range(3))


def seconds_per_run(run: Callable[[], None], n_repeats: int, device: str) -> float:
    synchronize(device)
    start = time.perf_counter()
    for _ in range(n_repeats):
        run()
    synchronize(device)
    return (time.perf_counter() - start) / n_repeats


def synchronize(device: str) -> None:
    if device != "cpu":
        accelerator(device).synchronize()


def judge_speed(old_times: list[float], new_times: list[float]) -> str:
    """A gain or a loss must pass the noise floor in the medians, and in three rounds of four."""
    ratio_of_medians = statistics.median(new_times) / statistics.median(old_times)
    ratios = [new / old for old, new in zip(old_times, new_times)]
    lower_quartile, _, upper_quartile = statistics.quantiles(ratios, n=4)
    if max(upper_quartile, ratio_of_medians) < 1 - NOISE_FLOOR:
        return "faster"
    if min(lower_quartile, ratio_of_medians) > 1 + NOISE_FLOOR:
        return "slower"
    return "within-noise"


def peak_bytes(run: Callable[[], None], device: str) -> int | None:
    """The most memory that one run holds at a time, beyond its inputs."""
    memory = accelerator(device)
    if memory is not None:
        memory.synchronize()
        memory.reset_peak_memory_stats()
        held = memory.memory_allocated()
        run()
        memory.synchronize()
        return int(memory.max_memory_allocated() - held)
    # The CPU's allocator keeps no statistics, but it reports each allocation to the profiler.
    try:
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
            run()
        recorded: Any = profiler.kineto_results
        events = [event for event in recorded.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns() if hasattr(event, "start_ns") else event.start_us())
        return max(itertools.accumulate(event.nbytes() for event in events), default=0)
    except (AttributeError, RuntimeError):
        return None
