"""One run of the profiler. A recording may take several, and keeps the last."""

from __future__ import annotations

import glob
import importlib
import os
import shutil
from typing import Any

from . import devices
from .surroundings import CoreWait
from .trimming import drop_last_step


class Take:
    def __init__(self, torch: Any, npu: Any, options: dict[str, Any], stem: str, n_warm_up: int) -> None:
        """`stem` is the path of its files, without a suffix. The profiler skips `n_warm_up` steps."""
        self.torch, self.options, self.stem = torch, options, stem
        self.device = devices.accelerator(torch)
        self.is_on_npu = npu is not None and self.device is getattr(torch, "npu", False)
        self.trace = f"{stem}.pt.trace.json.gz"
        self.earlier_folders = self.npu_folders()
        self.is_wanted = True
        self.n_ended = -n_warm_up
        self.core_wait = CoreWait()
        module = importlib.import_module("torch_npu.profiler" if self.is_on_npu else "torch.profiler")
        settings = self.npu_settings(module) if self.is_on_npu else self.kineto_settings(module)
        schedule = module.schedule(wait=0, warmup=n_warm_up, active=options["steps"], repeat=1)
        self.profiler = module.profile(with_stack=True, record_shapes=True, schedule=schedule, **settings)
        if n_warm_up == 0:
            self.begin_steps()
        self.profiler.start()

    def kineto_settings(self, module: Any) -> dict[str, Any]:
        activities = [module.ProfilerActivity.CPU]
        if self.device is not None:
            is_intel = self.device is getattr(self.torch, "xpu", None)
            activities.append(module.ProfilerActivity.XPU if is_intel else module.ProfilerActivity.CUDA)
        return {
            "activities": activities,
            # A device keeps count of its own peak; the CPU's is known only from its allocations.
            "profile_memory": self.device is None,
            "on_trace_ready": lambda profiler: self.is_wanted and profiler.export_chrome_trace(self.trace),
        }

    def npu_settings(self, module: Any) -> dict[str, Any]:
        folder, name = os.path.split(self.stem)
        # Older releases have no `analyse_flag`, and all analyse by default.
        analyse = module.tensorboard_trace_handler(folder, worker_name=name)
        dump = {"record_op_args": True} if self.options["dump_args"] else {}
        return {
            "activities": [module.ProfilerActivity.CPU, module.ProfilerActivity.NPU],
            "on_trace_ready": lambda profiler: self.is_wanted and analyse(profiler),
            "experimental_config": module._ExperimentalConfig(
                profiler_level=module.ProfilerLevel.Level1,
                aic_metrics=module.AiCMetrics.PipeUtilization,
                **dump,
            ),
        }

    def npu_folders(self) -> set[str]:
        return set(glob.glob(f"{glob.escape(self.stem)}_*_ascend_pt*"))

    def begin_steps(self) -> None:
        if self.device is not None:
            devices.begin_steps(self.device)
        self.core_wait = CoreWait()

    def end_step(self) -> bool:
        """Says whether that was the last."""
        self.n_ended += 1
        if self.n_ended == 0:
            self.begin_steps()
        if self.n_ended < self.options["steps"]:
            self.profiler.step()
        return bool(self.n_ended == self.options["steps"])

    def keep(self) -> dict[str, Any]:
        """Writes the steps that have ended, in the place of an earlier take's. Gives facts for the report."""
        peaks = devices.end_steps(self.device) if self.device is not None else {}
        core_wait_share = self.core_wait.share()
        is_whole = self.n_ended == self.options["steps"]
        if is_whole:
            self.profiler.step()
        self.profiler.stop()
        if not is_whole:
            drop_last_step(self.trace)
        for folder in self.earlier_folders:
            shutil.rmtree(folder, ignore_errors=True)
        name = "cpu" if self.device is None else self.device.get_device_name(self.device.current_device())
        return {
            "steps": self.n_ended,
            "core_wait_share": core_wait_share,
            "device": name,
            "peak_memory_bytes": max(peaks.values(), default=None),
            "peak_memory_by_device": peaks,
        }

    def discard(self) -> None:
        self.is_wanted = False
        self.profiler.stop()
        for folder in self.npu_folders() - self.earlier_folders:
            shutil.rmtree(folder, ignore_errors=True)
