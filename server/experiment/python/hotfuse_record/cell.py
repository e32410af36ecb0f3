"""Records a few steps of the notebook's cell that is running, and lets the cell run to its end.

Nothing tells beforehand how many steps a cell has. So its first step is recorded at once, and that
profile is replaced if warmer steps follow. The `hotfuse` command then makes a recording of it.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from . import surroundings
from .capture import Capture
from .cell_steps import CellSteps, Kind
from .memory import OutlivingTensors
from .options import Options

# The profiler keeps every Python call in memory, so a first step that takes longer is given up.
MAX_SECONDS_FOR_FIRST_STEP = 20
STEP_BY = {Kind.FORWARD: "forward", Kind.OPTIMIZER: "optimizer", Kind.MARKED: None}

_running: CellRecorder | None = None


def record(steps: int = 3) -> None:
    """Records `steps` steps of the rest of this cell, or all of it if it has no steps.

    A step is an optimizer's update, or else a call of the model. `step` marks any other kind.
    """
    global _running
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        raise RuntimeError("hotfuse.record() is for a notebook's cell; for a script, run `hotfuse record`")
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"steps must be a whole number from 1 up, and is {steps!r}")
    # Below this level, the profiler logs every start and stop into the cell's output.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch = importlib.import_module("torch")
    if _running is not None or torch.autograd._profiler_enabled():
        raise RuntimeError("a profiler is running already, and two cannot run at once")
    _running = CellRecorder(torch, shell, steps)
    _running.start()


def step() -> None:
    """Ends a step, in a loop that has neither an optimizer nor an `nn.Module`."""
    if _running is not None:
        _running.steps.end(Kind.MARKED)


class CellRecorder:
    def __init__(self, torch: Any, shell: Any, n_steps: int) -> None:
        self.command = find_command()
        self.torch = torch
        self.torch_npu = sys.modules.get("torch_npu")
        self.shell = shell
        self.n_steps = n_steps
        self.folder = tempfile.TemporaryDirectory(prefix="hotfuse-")
        self.steps = CellSteps(torch, self.on_step)
        self.outliving = OutlivingTensors(torch)
        self.alarm = Alarm()
        self.capture: Capture | None = None
        self.is_on_first_step = True
        # The facts of the capture whose profile is on disk.
        self.saved: dict[str, Any] | None = None
        self.problem = "the cell failed before its first step ended"

    def start(self) -> None:
        self.shell.events.register("post_run_cell", self.after_cell)
        self.alarm.set(MAX_SECONDS_FOR_FIRST_STEP, self.give_up_first_step)
        with self.guarded():
            self.begin(n_steps=1, n_warm_up=0)

    def begin(self, n_steps: int, n_warm_up: int) -> None:
        options = Options(
            steps=n_steps,
            warm_up=n_warm_up,
            step_by=None,
            keep_running=True,
            dump_args=False,
            source_digest="",
            from_start=False,
        )
        stem = os.path.join(self.folder.name, "profile")
        self.capture = Capture(self.torch, self.torch_npu, options, stem, n_warm_up, self.outliving)

    def on_step(self, is_whole: bool) -> None:
        if self.is_on_first_step or not is_whole:
            self.alarm.clear()
            with self.guarded():
                self.end_capture(has_ended_step=self.is_on_first_step, may_keep=self.is_on_first_step)
                self.is_on_first_step = False
                self.begin(self.n_steps, n_warm_up=1)
        elif self.capture is not None and self.capture.end_step():
            with self.guarded():
                self.end_capture(has_ended_step=False)

    def end_capture(self, has_ended_step: bool, may_keep: bool = True) -> None:
        capture, self.capture = self.capture, None
        if capture is None:
            return
        if has_ended_step:
            capture.end_step()
        # An unfinished step can be cut from torch's trace, but not from torch_npu's tables.
        is_usable = capture.n_ended == capture.options.steps or capture.n_ended > 0 and not capture.is_on_npu
        if not (is_usable and may_keep):
            capture.discard()
            return
        self.saved = {
            **capture.save(),
            "step_by": STEP_BY[self.steps.kind],
            "starts_cold": self.is_on_first_step,
        }

    def give_up_first_step(self) -> None:
        self.problem = (
            f"no step ended in {MAX_SECONDS_FOR_FIRST_STEP} s; "
            "shorten the cell, or call hotfuse.step() at the end of its loop's body"
        )
        with self.guarded():
            self.end_capture(has_ended_step=False)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Wraps a use of the profiler, whose warnings and exceptions must not reach the cell."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:
            self.problem = f"the profiler failed: {type(error).__name__}: {error}"
            self.capture = self.saved = None

    def after_cell(self, result: Any) -> None:
        global _running
        # The cell's end is the end of a model's last call. After an optimizer's last update, it is no step.
        has_ended_step = result is not None and result.success and self.steps.kind is Kind.FORWARD
        with self.guarded():
            self.end_capture(has_ended_step)
        _running = None
        self.alarm.clear()
        self.outliving.stop()
        self.steps.close()
        self.shell.events.unregister("post_run_cell", self.after_cell)
        with self.folder:
            if self.saved is None:
                print(f"hotfuse: nothing was recorded: {self.problem}", file=sys.stderr)
            else:
                self.keep(self.saved)

    def keep(self, facts: dict[str, Any]) -> None:
        report = {
            **facts,
            **surroundings.of_process(self.torch, os.getcwd()),
            "torch_npu_version": getattr(self.torch_npu, "__version__", None),
            "n_parameters": self.steps.n_parameters(),
            "folder": self.folder.name,
            "notebook": own_notebook(self.shell),
            "cells": [cell.encode(errors="replace").decode() for cell in self.history()],
        }
        done = subprocess.run(
            [self.command, "keep-cell"], input=json.dumps(report), capture_output=True, encoding="utf-8"
        )
        print(done.stdout, end="")
        print(done.stderr, end="", file=sys.stderr)

    def history(self) -> list[str]:
        return getattr(self.shell.history_manager, "input_hist_raw", [])


class Alarm:
    """Calls back on the main thread, because only the thread that started a profiler can stop it.

    Windows has no such signal, and an alarm that the cell's own code has set is left alone.
    """

    def __init__(self) -> None:
        self.is_set = False

    def set(self, seconds: int, callback: Any) -> None:
        if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
            return
        if signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
            signal.signal(signal.SIGALRM, lambda *_: callback())
            signal.alarm(seconds)
            self.is_set = True

    def clear(self) -> None:
        if self.is_set and threading.current_thread() is threading.main_thread():
            signal.alarm(0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            self.is_set = False


def find_command() -> str:
    """A kernel often runs without its environment's scripts on the path."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", f"{os.name}_user")]
    command = shutil.which("hotfuse", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if command is None:
        raise RuntimeError("the `hotfuse` command is missing; install hotfuse's wheel for this kernel")
    return command


def own_notebook(shell: Any) -> str | None:
    """The notebook's path, if VS Code or Jupyter Server has told it to the kernel."""
    path = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME") or ""
    candidates = (str(path), os.path.basename(str(path)))
    return next((found for found in candidates if os.path.isfile(found)), None)
