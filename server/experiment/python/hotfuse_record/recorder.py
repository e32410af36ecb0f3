"""Starts and stops the profiler at the ends of steps, and reports the outcome to hotfuse."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import surroundings
from .capture import Capture
from .hooks import before
from .memory import OutlivingTensors, out_of_memory_cause
from .options import Options
from .reports import Reports, exit_at_once, own_rank
from .steps import Steps

# The steps of the last capture are kept even if they are not alike.
MAX_CAPTURES = 6
# After a capture, the script may run on for this long in case better steps follow: an optimizer
# that has not stepped yet, or a second `generate` without the model's start-up.
MAX_STEPS_FOR_IDLE_OPTIMIZER = 8
MAX_SECONDS_FOR_GENERATION = 30


class SavedCapture(NamedTuple):
    """The capture whose profile is on disk."""

    # The keys of the process's report.
    facts: dict[str, Any]
    # The script's count of steps and the clock's time when the profile was written.
    step_count: int
    time: float


class Recorder:
    def __init__(self, options: Options, reports: Reports) -> None:
        self.options = options
        self.reports = reports
        self.working_folder = os.getcwd()
        # These modules and `steps` are set when the script imports torch and torch_npu.
        self.torch: Any = None
        self.torch_npu: Any = None
        self.steps: Steps | None = None

        self.rank = 0
        self.profile_name = "profile"
        self.profiling_pid: int | None = None

        self.capture: Capture | None = None
        self.saved: SavedCapture | None = None
        self.outliving: OutlivingTensors | None = None
        self.n_captures = 0
        self.starts_cold = False
        # Tells the recorder's own use of a profiler from the script's.
        self.is_own_call = False
        self.is_over = False

    def watch_torch(self, torch: Any) -> None:
        self.torch = torch
        optimizers = importlib.import_module("torch.optim.optimizer")
        if not hasattr(optimizers, "register_optimizer_step_post_hook"):
            self.give_up("old-torch", torch.__version__)
        self.steps = Steps(torch, self.options.step_by, self.on_step, self.on_better_steps)
        before(torch.profiler.profile, "start", self.refuse_other_profiler)
        before(torch.autograd.profiler.profile, "__enter__", self.refuse_other_profiler)
        self.outliving = OutlivingTensors(torch)
        if self.options.from_start:
            self.record_from_first_call()

    def record_from_first_call(self) -> None:
        def start(*_: Any) -> None:
            if self.torch.utils.data.get_worker_info() is None:
                hook.remove()
                self.on_better_steps()

        hook = self.torch.nn.modules.module.register_module_forward_pre_hook(start)

    def watch_npu(self, torch_npu: Any) -> None:
        self.torch_npu = torch_npu
        profiler = importlib.import_module("torch_npu.profiler")
        before(profiler.profile, "start", self.refuse_other_profiler)

    def watch_generation(self, generation: Any) -> None:
        if self.steps is not None:
            before(generation.GenerationMixin, "generate", self.steps.expect_generation)

    def refuse_other_profiler(self, _profiler: Any) -> None:
        """Ends the script if it starts a profiler, because two profilers cannot run at once."""
        if self.is_own_call or self.is_over:
            return
        # The message names the script's own line, so the frames of this hook and torch are skipped.
        frame: Any = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch", "contextlib")):
            frame = frame.f_back
        self.give_up("other-profiler", f"{frame.f_code.co_filename}:{frame.f_lineno}")

    @contextlib.contextmanager
    def own_call(self) -> Iterator[None]:
        """Wraps a use of the profiler. Its warnings and exceptions must not reach the script."""
        self.is_own_call = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:
            self.give_up("profiler-failed", f"{type(error).__name__}: {error}")
        finally:
            self.is_own_call = False

    def is_idle(self) -> bool:
        """Whether the recording is over, or this is a forked worker's copy of the recorder."""
        return self.is_over or self.profiling_pid not in (None, os.getpid())

    def on_step(self, count: int) -> None:
        if self.is_idle() or self.steps is None:
            return
        if self.capture is not None:
            self.end_step(self.capture, self.steps)
        elif self.saved is not None and self.saved.facts["step_by"] == self.steps.kind:
            if has_waited_long_enough(self.saved, self.steps):
                self.finish()
        elif count >= self.options.warm_up - 1:
            # The profiler starts one step early, and uses that step for its own warm-up.
            self.start_capture(n_warm_up=max(self.options.warm_up - count, 0))

    def on_better_steps(self) -> None:
        if not self.is_idle() and self.n_captures < MAX_CAPTURES:
            self.start_capture(n_warm_up=0)

    def end_step(self, capture: Capture, steps: Steps) -> None:
        if not steps.are_alike(capture.n_ended + 1) and self.n_captures < MAX_CAPTURES:
            self.start_capture(n_warm_up=0)
            return
        # The profiler is running here, so `own_call` would add its own frames to the profile.
        self.is_own_call = True
        is_last = capture.end_step()
        self.is_own_call = False
        if not is_last:
            self.announce(f"recording step {capture.n_ended + 1} of {self.options.steps}")
        else:
            self.save(capture, steps)
            if not steps.may_get_better(capture.n_ended):
                self.finish()

    def start_capture(self, n_warm_up: int) -> None:
        if self.steps is None or self.outliving is None:
            return
        if self.n_captures == 0 and not self.claim_rank():
            return
        self.steps.is_kind_fixed = True
        self.starts_cold = self.steps.count == 0
        self.n_captures += 1
        self.announce("warming up the profiler" if n_warm_up else "recording")
        stem = os.path.join(self.reports.folder, self.profile_name)
        with self.own_call():
            if self.capture is not None:
                self.capture.discard()
            self.capture = Capture(self.torch, self.torch_npu, self.options, stem, n_warm_up, self.outliving)

    def claim_rank(self) -> bool:
        """Returns whether this process is the first of its rank. Only the first one records."""
        rank = own_rank(self.torch)
        if rank is not None:
            self.rank = rank
            self.profile_name = f"rank{rank}"
        if not self.reports.claim(self.rank):
            self.is_over = True
            return False
        self.profiling_pid = os.getpid()
        return True

    def save(self, capture: Capture, steps: Steps, out_of_memory: str | None = None) -> None:
        self.announce("writing the profile")
        with self.own_call():
            facts = {
                **capture.save(keeps_unfinished_step=out_of_memory is not None),
                **surroundings.of_process(self.torch, self.working_folder),
                "rank": self.rank,
                "step_by": steps.kind,
                "torch_npu_version": getattr(self.torch_npu, "__version__", None),
                "n_parameters": steps.n_parameters(),
                "starts_cold": self.starts_cold,
                "out_of_memory": out_of_memory,
            }
        self.capture = None
        self.saved = SavedCapture(facts, steps.count, time.monotonic())
        # The kind of step may change again: a script can generate a sample, and then train.
        steps.is_kind_fixed = False

    def finish(self) -> None:
        self.is_over = True
        if self.saved is not None:
            self.report("recorded", **self.saved.facts)
        if not self.options.keep_running:
            self.reports.wait_for_other_ranks()
            exit_at_once(0)

    def at_exit(self) -> None:
        """Reports on a script that ends before the recorder has finished."""
        if self.is_idle():
            return
        if self.steps is None:
            has_torch = importlib.util.find_spec("torch") is not None
            self.report("torch-unused" if has_torch else "no-torch", detail=sys.executable)
            return
        # Python sets `sys.last_value` when an uncaught exception ends the script.
        failure = out_of_memory_cause(getattr(sys, "last_value", None))
        if failure is not None and self.capture is not None and self.capture.n_ended >= 0:
            self.save(self.capture, self.steps, out_of_memory=failed_line(failure))
        elif self.capture is not None:
            self.end_unfinished_capture(self.capture, self.steps)
        if self.saved is None:
            self.report("too-short" if failure is None else "out-of-memory", steps=self.steps.count)
        else:
            self.report("recorded", **self.saved.facts)

    def end_unfinished_capture(self, capture: Capture, steps: Steps) -> None:
        has_crashed = hasattr(sys, "last_value")
        # An unfinished step can be cut from torch's trace, but not from torch_npu's tables.
        if capture.n_ended > 0 and not capture.is_on_npu and not has_crashed:
            self.save(capture, steps)
        else:
            with self.own_call():
                capture.discard()

    def give_up(self, outcome: str, detail: str) -> None:
        self.report(outcome, detail=detail)
        exit_at_once(1)

    def report(self, outcome: str, **facts: Any) -> None:
        """Writes this process's report. `src/record/reports.rs` lists the outcomes."""
        step_by = self.steps.kind if self.steps is not None else None
        self.reports.write({"outcome": outcome, "step_by": step_by, **facts})

    def announce(self, activity: str) -> None:
        """Updates hotfuse's progress display, even if the script has replaced `sys.stderr`."""
        if self.rank != 0:
            return
        # The profiler may be running, and `json` or `contextlib` would add their frames to the profile.
        try:
            os.write(2, f'@hotfuse {{"activity": "{activity}"}}\n'.encode())
        except OSError:
            return


def failed_line(error: BaseException) -> str:
    """The file and the line of the innermost frame that is neither torch's nor the recorder's."""
    place = "an unknown line"
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "torch_npu", __package__):
            place = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return place


def has_waited_long_enough(saved: SavedCapture, steps: Steps) -> bool:
    """Whether to stop hoping for better steps than the saved ones."""
    if steps.kind == "optimizer":
        return steps.count - saved.step_count >= MAX_STEPS_FOR_IDLE_OPTIMIZER
    return time.monotonic() - saved.time >= MAX_SECONDS_FOR_GENERATION
