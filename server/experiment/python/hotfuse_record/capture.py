"""One run of the profiler. A recording may make several captures, and keeps the last."""

from __future__ import annotations

import glob
import importlib
import os
import shutil
from typing import Any

from . import compiler, devices
from .memory import OutlivingTensors, Watched, cpu_storages
from .options import Options
from .surroundings import CoreWait
from .trimming import drop_last_step


class Capture:
    def __init__(
        self,
        torch: Any,
        torch_npu: Any,
        options: Options,
        stem: str,
        n_warm_up: int,
        outliving: OutlivingTensors,
    ) -> None:
        """Starts the profiler. It skips `n_warm_up` steps, and its paths begin with `stem`."""
        self.torch = torch
        self.options = options
        self.stem = stem
        self.device = devices.accelerator(torch)
        self.is_on_npu = torch_npu is not None and self.device is getattr(torch, "npu", False)
        self.trace = f"{stem}.pt.trace.json.gz"
        self.earlier_folders = self.npu_folders()
        self.is_discarded = False
        # How many recorded steps have ended. The count is negative during the warm-up.
        self.n_ended = -n_warm_up
        self.core_wait = CoreWait()
        self.outliving = outliving
        # On a CPU, the storages from before the recording, which the profiler cannot see.
        self.earlier: list[Watched] = []

        module = importlib.import_module("torch_npu.profiler" if self.is_on_npu else "torch.profiler")
        settings = self.npu_settings(module) if self.is_on_npu else self.kineto_settings(module)
        schedule = module.schedule(wait=0, warmup=n_warm_up, active=options.steps, repeat=1)
        self.profiler = module.profile(
            with_stack=True, record_shapes=True, profile_memory=True, schedule=schedule, **settings
        )
        if n_warm_up == 0:
            self.begin_steps()
        else:
            outliving.start()
        self.profiler.start()

    def kineto_settings(self, module: Any) -> dict[str, Any]:
        activities = [module.ProfilerActivity.CPU]
        if self.device is not None:
            is_intel = self.device is getattr(self.torch, "xpu", None)
            activities.append(module.ProfilerActivity.XPU if is_intel else module.ProfilerActivity.CUDA)
        return {"activities": activities, "on_trace_ready": self.export_trace}

    def export_trace(self, profiler: Any) -> None:
        if not self.is_discarded:
            profiler.export_chrome_trace(self.trace)

    def npu_settings(self, module: Any) -> dict[str, Any]:
        folder, name = os.path.split(self.stem)
        # `analyse_flag` is left out: older releases lack it, and every release analyses by default.
        analyse = module.tensorboard_trace_handler(folder, worker_name=name)

        def analyse_unless_discarded(profiler: Any) -> None:
            if not self.is_discarded:
                analyse(profiler)

        dump = {"record_op_args": True} if self.options.dump_args else {}
        return {
            "activities": [module.ProfilerActivity.CPU, module.ProfilerActivity.NPU],
            "on_trace_ready": analyse_unless_discarded,
            "experimental_config": module._ExperimentalConfig(
                profiler_level=module.ProfilerLevel.Level1,
                aic_metrics=module.AiCMetrics.PipeUtilization,
                **dump,
            ),
        }

    def npu_folders(self) -> set[str]:
        """torch_npu writes each capture to a new folder, instead of overwriting the last."""
        return set(glob.glob(f"{glob.escape(self.stem)}_*_ascend_pt*"))

    def begin_steps(self) -> None:
        self.outliving.stop()
        if self.device is None:
            self.earlier = [Watched(storage) for storage in cpu_storages(self.torch)]
        else:
            devices.begin_steps(self.device)
        self.core_wait = CoreWait()

    def end_step(self) -> bool:
        """Ends a step, and returns whether it was the last one to record."""
        self.n_ended += 1
        if self.n_ended == 0:
            self.begin_steps()
        if self.n_ended < self.options.steps:
            self.profiler.step()
        return self.n_ended == self.options.steps

    def save(self, *, keeps_unfinished_step: bool = False) -> dict[str, Any]:
        """Writes the profile in the place of any earlier one, and returns keys for the report."""
        peaks = devices.end_steps(self.device) if self.device is not None else {}
        core_wait_share = self.core_wait.share()
        has_all_steps = self.n_ended == self.options.steps
        if has_all_steps:
            self.profiler.step()
        self.profiler.stop()
        if not has_all_steps and not keeps_unfinished_step:
            drop_last_step(self.trace)
        compiler.save_log(*os.path.split(self.stem))
        for folder in self.earlier_folders:
            shutil.rmtree(folder, ignore_errors=True)
        name = "cpu" if self.device is None else self.device.get_device_name(self.device.current_device())
        return {
            "steps": self.n_ended,
            "core_wait_share": core_wait_share,
            "device": name,
            "peak_memory_bytes": max(peaks.values(), default=None),
            "peak_memory_by_device": peaks,
            "earlier_host_bytes": sum(storage.n_bytes for storage in self.earlier if storage.is_alive())
            if self.device is None
            else None,
            "outliving_tensors": self.outliving.report(),
        }

    def discard(self) -> None:
        self.is_discarded = True
        self.outliving.stop()
        self.profiler.stop()
        for folder in self.npu_folders() - self.earlier_folders:
            shutil.rmtree(folder, ignore_errors=True)
