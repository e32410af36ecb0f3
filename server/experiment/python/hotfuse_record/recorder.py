"""Starts and stops the profiler at the ends of steps, and reports what came of it."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.util
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from . import surroundings
from .hooks import before
from .steps import Steps
from .take import Take

# How long a finished rank waits for the others to write their profiles, in seconds.
PATIENCE = 1800
# After this many takes the steps are kept, alike or not.
MAX_TAKES = 6
# How long the script may run on for better steps to come: in steps, and in seconds.
MAX_IDLE_STEPS = 8
MAX_WAIT_FOR_GENERATION = 30


class Recorder:
    def __init__(self, options: dict[str, Any], folder: str) -> None:
        self.options, self.folder = options, os.path.abspath(folder)
        self.working_folder = os.getcwd()
        self.torch: Any = None
        self.npu: Any = None
        self.steps: Steps | None = None
        self.take: Take | None = None
        self.n_takes = 0
        self.starts_cold = False
        # The facts of the take that is on disk, and the count of steps and the time when that was written.
        self.kept: dict[str, Any] | None = None
        self.kept_at = (0, 0.0)
        self.profiling_pid: int | None = None
        self.is_own_call = False
        self.is_over = False
        self.rank = 0
        self.name = "profile"

    def watch_torch(self, torch: Any) -> None:
        self.torch = torch
        if not hasattr(importlib.import_module("torch.optim.optimizer"), "register_optimizer_step_post_hook"):
            self.give_up("old-torch", torch.__version__)
        self.steps = Steps(torch, self.options["step_by"], self.on_step, self.on_new_kind)
        before(torch.profiler.profile, "start", self.refuse_rival)
        before(torch.autograd.profiler.profile, "__enter__", self.refuse_rival)

    def watch_npu(self, torch_npu: Any) -> None:
        self.npu = torch_npu
        before(importlib.import_module("torch_npu.profiler").profile, "start", self.refuse_rival)

    def watch_generation(self, generation: Any) -> None:
        if self.steps is not None:
            before(generation.GenerationMixin, "generate", self.steps.expect_generation)

    def refuse_rival(self, _profiler: Any) -> None:
        if not self.is_own_call and not self.is_over:
            frame: Any = sys._getframe(2)
            while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch", "contextlib")):
                frame = frame.f_back
            self.give_up("profiling", f"{frame.f_code.co_filename}:{frame.f_lineno}")

    @contextlib.contextmanager
    def own_call(self) -> Iterator[None]:
        self.is_own_call = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:
            self.give_up("failed", f"{type(error).__name__}: {error}")
        finally:
            self.is_own_call = False

    def is_idle(self) -> bool:
        """A forked worker has a copy of the recorder, which must do nothing."""
        return self.is_over or self.profiling_pid not in (None, os.getpid())

    def on_step(self, count: int) -> None:
        if self.is_idle() or self.steps is None:
            return
        if self.take is not None:
            self.end_step(self.take, self.steps)
        elif self.kept is not None and self.kept["step_by"] == self.steps.kind:
            self.wait_for_better_steps(self.steps)
        # The profiler has a warm-up of its own, which takes the last of ours.
        elif count >= self.options["warm_up"] - 1:
            self.start(max(self.options["warm_up"] - count, 0))

    def on_new_kind(self) -> None:
        if not self.is_idle() and self.n_takes < MAX_TAKES:
            self.start(0)

    def end_step(self, take: Take, steps: Steps) -> None:
        if not steps.are_alike(take.n_ended + 1) and self.n_takes < MAX_TAKES:
            return self.start(0)
        self.is_own_call = True
        is_last = take.end_step()
        self.is_own_call = False
        if is_last:
            self.keep(take, steps)
            if not steps.may_get_better(take.n_ended):
                self.finish()

    def wait_for_better_steps(self, steps: Steps) -> None:
        count, moment = self.kept_at
        if steps.kind == "optimizer":
            has_waited = steps.count - count >= MAX_IDLE_STEPS
        else:
            has_waited = time.monotonic() - moment >= MAX_WAIT_FOR_GENERATION
        if has_waited:
            self.finish()

    def start(self, n_warm_up: int) -> None:
        if self.steps is None or self.n_takes == 0 and not self.claim_rank():
            return
        self.steps.is_settled = True
        self.starts_cold = self.steps.count == 0
        self.n_takes += 1
        self.announce("recording")
        with self.own_call():
            if self.take is not None:
                self.take.discard()
            self.take = Take(
                self.torch, self.npu, self.options, os.path.join(self.folder, self.name), n_warm_up
            )

    def claim_rank(self) -> bool:
        """Of several processes with one rank, the first records."""
        distributed = self.torch.distributed
        is_distributed = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if is_distributed else int(os.environ.get("RANK") or 0)
        if is_distributed or "RANK" in os.environ:
            self.name = f"rank{self.rank}"
        try:
            with open(os.path.join(self.folder, f"{self.name}.claim"), "x") as claim:
                claim.write(str(os.getpid()))
        except FileExistsError:
            self.is_over = True
            return False
        self.profiling_pid = os.getpid()
        return True

    def keep(self, take: Take, steps: Steps) -> None:
        self.announce("writing the profile")
        with self.own_call():
            self.kept = {
                **take.keep(),
                **surroundings.of_process(self.torch, self.working_folder),
                "rank": self.rank,
                "step_by": steps.kind,
                "torch_npu_version": getattr(self.npu, "__version__", None),
                "n_parameters": steps.n_parameters(),
                "starts_cold": self.starts_cold,
            }
        self.take, self.kept_at = None, (steps.count, time.monotonic())
        # A script may generate a sample before it makes its optimizer, and trains.
        steps.is_settled = False

    def finish(self) -> None:
        self.is_over = True
        self.report("recorded", **self.kept or {})
        if not self.options["keep_running"]:
            self.wait_for_other_ranks()
            leave(0)

    def wait_for_other_ranks(self) -> None:
        """A launcher may end all ranks as soon as one is gone."""

        def is_writing(claim: str) -> bool:
            with open(claim) as file, contextlib.suppress(ValueError, OSError):
                pid = int(file.read())
                if os.name == "posix":
                    os.kill(pid, 0)
                return not os.path.exists(os.path.join(self.folder, f"{pid}.report"))
            return False

        claims, deadline = os.path.join(glob.escape(self.folder), "*.claim"), time.monotonic() + PATIENCE
        while any(map(is_writing, glob.glob(claims))) and time.monotonic() < deadline:
            time.sleep(0.1)

    def at_exit(self) -> None:
        if self.is_idle():
            return
        if self.steps is None:
            has_torch = importlib.util.find_spec("torch") is not None
            return self.report("torch-unused" if has_torch else "no-torch", detail=sys.executable)
        take = self.take
        # What follows the last step can be cut from a trace, but not from torch_npu's tables.
        if take and take.n_ended > 0 and not take.is_on_npu and not hasattr(sys, "last_value"):
            self.keep(take, self.steps)
        elif take:
            with self.own_call():
                take.discard()
        if self.kept is None:
            return self.report("too-short", steps=self.steps.count)
        self.report("recorded", **self.kept)

    def give_up(self, outcome: str, detail: str) -> None:
        self.report(outcome, detail=detail)
        leave(1)

    def report(self, outcome: str, **facts: Any) -> None:
        path = os.path.join(self.folder, f"{os.getpid()}.report")
        # A process may outlive the recording, and its folder.
        with contextlib.suppress(OSError):
            with open(f"{path}.partial", "w", encoding="utf-8") as file:
                json.dump({"outcome": outcome, "step_by": self.steps and self.steps.kind, **facts}, file)
            os.replace(f"{path}.partial", path)

    def announce(self, activity: str) -> None:
        if self.rank == 0:
            with contextlib.suppress(OSError):
                os.write(2, f"@hotfuse {json.dumps({'activity': activity})}\n".encode())


def leave(code: int) -> None:
    """Not by an exception: a `finally` could save a barely trained model over a good one."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)
