"""Starts and stops the profiler at the ends of steps, and reports what came of it."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.util
import json
import os
import platform
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from .hooks import before
from .steps import Steps
from .trimming import drop_last_step

# How long a finished rank waits for the others to write their profiles, in seconds.
PATIENCE = 1800


class Recorder:
    def __init__(self, options: dict[str, Any], folder: str) -> None:
        self.options, self.folder = options, os.path.abspath(folder)
        self.torch: Any = None
        self.npu: Any = None
        self.steps: Steps | None = None
        self.profiler: Any = None
        self.profiling_pid: int | None = None
        self.is_own_call = False
        self.is_over = False
        self.rank = 0
        self.name = "profile"
        self.trace: str | None = None
        # The number of the step after which the first recorded one began.
        self.last_unrecorded = 0
        self.peak_memory: int | None = None

    def watch_torch(self, torch: Any) -> None:
        self.torch = torch
        if not hasattr(importlib.import_module("torch.optim.optimizer"), "register_optimizer_step_post_hook"):
            self.give_up("old-torch", torch.__version__)
        self.steps = Steps(torch, self.options["step_by"], self.on_step)
        before(torch.profiler.profile, "start", self.refuse_rival)
        before(torch.autograd.profiler.profile, "__enter__", self.refuse_rival)

    def watch_npu(self, torch_npu: Any) -> None:
        self.npu = torch_npu
        before(importlib.import_module("torch_npu.profiler").profile, "start", self.refuse_rival)

    def refuse_rival(self) -> None:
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

    def on_step(self, count: int) -> None:
        if self.is_over or self.profiling_pid not in (None, os.getpid()):
            return
        n_warm_up, n_steps = self.options["warm_up"], self.options["steps"]
        if self.profiler is None:
            # The profiler has a warm-up of its own, which takes the last of ours.
            if count >= n_warm_up - 1:
                self.last_unrecorded = max(count, n_warm_up)
                with self.own_call():
                    self.start(self.last_unrecorded - count)
            return
        n_recorded = count - self.last_unrecorded
        if n_recorded in (0, n_steps):
            self.settle_device(is_last=n_recorded == n_steps)
        if n_recorded < n_steps:
            self.is_own_call = True
            self.profiler.step()
            self.is_own_call = False
            return
        self.finish(n_steps)
        if not self.options["keep_running"]:
            self.wait_for_other_ranks()
            leave(0)

    def device(self) -> Any:
        """`torch.npu` or `torch.cuda`, if the script uses one."""
        for name in ("npu", "cuda"):
            device = getattr(self.torch, name, None)
            if device is not None and device.is_available() and device.is_initialized():
                return device
        return None

    def settle_device(self, is_last: bool) -> None:
        """The device runs behind the host; the recorded steps must hold their own work, and all of it."""
        device = self.device()
        if device is not None:
            device.synchronize()
            if is_last:
                self.peak_memory = int(device.max_memory_allocated())
            else:
                device.reset_peak_memory_stats()

    def start(self, n_warm_up: int) -> None:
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
            return
        if self.steps is not None:
            self.steps.is_settled = True
        on_npu = self.npu is not None and self.device() is getattr(self.torch, "npu", False)
        module = importlib.import_module("torch_npu.profiler" if on_npu else "torch.profiler")
        settings = self.npu_settings(module) if on_npu else self.kineto_settings(module)
        schedule = module.schedule(wait=0, warmup=n_warm_up, active=self.options["steps"], repeat=1)
        self.profiler = module.profile(with_stack=True, record_shapes=True, schedule=schedule, **settings)
        self.profiling_pid = os.getpid()
        self.announce("recording")
        if n_warm_up == 0:
            self.settle_device(is_last=False)
        self.profiler.start()

    def kineto_settings(self, module: Any) -> dict[str, Any]:
        self.trace = os.path.join(self.folder, f"{self.name}.pt.trace.json.gz")
        on_gpu = [module.ProfilerActivity.CUDA] if self.device() is not None else []
        return {
            "activities": [module.ProfilerActivity.CPU, *on_gpu],
            # A device keeps count of its own peak; the CPU's is known only from its allocations.
            "profile_memory": not on_gpu,
            "on_trace_ready": lambda profiler: profiler.export_chrome_trace(self.trace),
        }

    def npu_settings(self, module: Any) -> dict[str, Any]:
        return {
            "activities": [module.ProfilerActivity.CPU, module.ProfilerActivity.NPU],
            "on_trace_ready": module.tensorboard_trace_handler(
                self.folder, worker_name=self.name, analyse_flag=True
            ),
            "experimental_config": module._ExperimentalConfig(
                profiler_level=module.ProfilerLevel.Level1,
                aic_metrics=module.AiCMetrics.PipeUtilization,
                record_op_args=self.options["dump_args"],
            ),
        }

    def finish(self, n_recorded: int) -> None:
        self.announce("writing the profile")
        with self.own_call():
            if n_recorded == self.options["steps"]:
                self.profiler.step()
            self.profiler.stop()
            self.is_over = True
            if n_recorded < self.options["steps"] and self.trace is not None:
                drop_last_step(self.trace)
            self.report("recorded", steps=n_recorded, **self.surroundings())

    def surroundings(self) -> dict[str, Any]:
        torch, device = self.torch, self.device()
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        affinity = getattr(os, "sched_getaffinity", None)
        return {
            "rank": self.rank,
            "python": sys.executable,
            "python_version": platform.python_version(),
            "torch_version": str(torch.__version__),
            "torch_npu_version": getattr(self.npu, "__version__", None),
            "cuda_version": torch.version.cuda or getattr(torch.version, "hip", None),
            "device": "cpu" if device is None else device.get_device_name(device.current_device()),
            "threads": torch.get_num_threads(),
            "affinity": sorted(affinity(0)) if affinity else None,
            "peak_memory_bytes": self.peak_memory,
            "file_names": sorted(
                {os.path.basename(file) for file in [*files, sys.argv[0]] if isinstance(file, str)}
            ),
        }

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
        if self.is_over or self.profiling_pid not in (None, os.getpid()):
            return
        if self.steps is None:
            has_torch = importlib.util.find_spec("torch") is not None
            return self.report("torch-unused" if has_torch else "no-torch", detail=sys.executable)
        n_recorded = self.steps.count - self.last_unrecorded
        # What follows the last step can be cut from a trace, but not from torch_npu's tables.
        if self.profiler is not None and n_recorded > 0 and self.trace and not hasattr(sys, "last_value"):
            return self.finish(n_recorded)
        if self.profiler is not None:
            with self.own_call():
                self.profiler.stop()
        self.report("too-short", steps=self.steps.count)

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
