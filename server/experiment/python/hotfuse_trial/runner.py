"""Takes a script through the phases of a trial, and reports what it measured.

The first steps are checked: what they compute is noted. The next step's memory is weighed. Those
steps also warm the script up. The rest are timed, with nothing else going on.
"""

from __future__ import annotations

import os
import sys
import time
from typing import Any, NamedTuple

from hotfuse_record import devices
from hotfuse_record.hooks import before
from hotfuse_record.reports import Reports, exit_at_once, own_rank
from hotfuse_record.steps import Steps

from .memory import CpuMemory
from .readings import Readings, is_skipped, nudge_weights

LAST_CHECKED_STEP = 3
WEIGHED_STEP = 4
# The phases start again at most this often, when a rarer optimizer turns out to end the steps.
MAX_RESTARTS = 3


class Plan(NamedTuple):
    # What ends a step: "optimizer" or "forward".
    step_by: str | None
    n_timed_steps: int
    nudges_weights: bool


class TrialSteps(Steps):
    """Steps that count alike, whether a scaler or a fused optimizer skips an update."""

    def after_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        # Asking makes the host wait for the device, so only the untimed steps ask.
        if self.count >= WEIGHED_STEP or not is_skipped(optimizer):
            super().after_optimizer_step(optimizer)


class Runner:
    def __init__(self, plan: Plan, reports: Reports) -> None:
        self.plan = plan
        self.reports = reports
        self.started = time.perf_counter()
        # These are set when the script imports torch.
        self.torch: Any = None
        self.steps: Steps | None = None
        self.readings: Readings | None = None

        self.rank = 0
        self.measuring_pid: int | None = None
        self.is_over = False
        self.n_steps = 0
        self.n_restarts = 0
        self.cpu_memory: CpuMemory | None = None
        self.peak_memory_bytes: int | None = None

        self.step_started = self.started
        self.n_compilations = 0
        self.step_seconds: list[float] = []
        # The positions in `step_seconds` of the steps that compiled something.
        self.compiling_steps: list[int] = []

    def watch_torch(self, torch: Any) -> None:
        self.torch = torch
        self.readings = Readings(torch)
        self.steps = TrialSteps(torch, self.plan.step_by, self.on_step, self.on_better_steps)
        self.steps.on_output = self.on_output
        if self.plan.nudges_weights:
            nudge_weights(torch)

    def watch_generation(self, generation: Any) -> None:
        if self.steps is not None:
            before(generation.GenerationMixin, "generate", self.steps.expect_generation)

    def is_idle(self) -> bool:
        """Whether the trial is over, or this is a forked worker's copy of the runner."""
        return self.is_over or self.measuring_pid not in (None, os.getpid())

    def on_output(self, output: Any) -> None:
        if self.readings is not None and not self.is_idle():
            self.readings.note_output(output)

    def on_better_steps(self) -> None:
        """Begins again when a rarer optimizer first steps, so that its work is checked too."""
        if self.readings is None or self.plan.step_by != "optimizer" or self.n_restarts >= MAX_RESTARTS:
            return
        if self.cpu_memory is not None:
            self.cpu_memory.stop()
            self.cpu_memory = None
        self.n_restarts += 1
        self.n_steps = 0
        self.step_seconds.clear()
        self.compiling_steps.clear()
        self.readings.is_sketching = True
        self.readings.step = 2

    def on_step(self, _count: int) -> None:
        if self.is_idle() or self.readings is None or not self.is_first_of_rank():
            return
        self.n_steps += 1
        device = devices.accelerator(self.torch)
        peaks = {} if device is None else devices.end_steps(device)
        seconds = time.perf_counter() - self.step_started
        n_compilations = count_compilations()

        if self.n_steps <= WEIGHED_STEP:
            self.end_untimed_step(self.readings, device)
        else:
            if n_compilations > self.n_compilations:
                self.compiling_steps.append(len(self.step_seconds))
            self.step_seconds.append(seconds)
        if self.n_steps >= WEIGHED_STEP and peaks:
            self.peak_memory_bytes = max(peaks.values())
        if len(self.step_seconds) >= self.plan.n_timed_steps:
            self.finish()

        self.readings.step = self.n_steps + 1
        self.n_compilations = n_compilations
        self.step_started = time.perf_counter()

    def is_first_of_rank(self) -> bool:
        if self.measuring_pid is None:
            self.rank = own_rank(self.torch) or 0
            self.is_over = not self.reports.claim(self.rank)
            self.measuring_pid = os.getpid()
        return not self.is_over

    def end_untimed_step(self, readings: Readings, device: Any) -> None:
        if self.n_steps == 1:
            readings.note_first_weights()
            if self.plan.step_by == "forward":
                readings.watch_enclosing_forward()
        elif self.n_steps == LAST_CHECKED_STEP - 1 and device is None:
            self.cpu_memory = CpuMemory(self.torch)
        elif self.n_steps == LAST_CHECKED_STEP:
            readings.note_updates()
            readings.stop_sketching()
            if device is not None:
                devices.begin_steps(device)
            if self.cpu_memory is not None:
                self.cpu_memory.begin_weighed_step()
        elif self.n_steps == WEIGHED_STEP and self.cpu_memory is not None:
            self.peak_memory_bytes = self.cpu_memory.peak_bytes()
            self.cpu_memory = None

    def finish(self) -> None:
        self.report_measurements()
        self.reports.wait_for_other_ranks()
        exit_at_once(0)

    def at_exit(self) -> None:
        """Reports on a script that ends before the trial has."""
        if self.is_idle():
            return
        # Python sets `sys.last_value` when an uncaught exception ends the script.
        exception = getattr(sys, "last_value", None)
        if exception is not None:
            first_line = str(exception).strip().partition("\n")[0]
            self.reports.write(
                {"outcome": "crashed", "exception": f"{type(exception).__name__}: {first_line}"}
            )
        elif self.n_steps > 0:
            self.report_measurements()

    def report_measurements(self) -> None:
        """`src/trial/report.rs` describes the keys."""
        self.is_over = True
        if self.readings is not None:
            self.reports.write(
                {
                    "outcome": "measured",
                    "rank": self.rank,
                    "n_steps": self.n_steps,
                    "step_seconds": self.step_seconds,
                    "compiling_steps": self.compiling_steps,
                    "n_compilations": self.n_compilations,
                    "elapsed_seconds": self.step_started - self.started,
                    "peak_memory_bytes": self.peak_memory_bytes,
                    "precision": self.readings.precision(),
                    "readings": self.readings.all(),
                }
            )


def count_compilations() -> int:
    """How many graphs `torch.compile` has made so far."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))
