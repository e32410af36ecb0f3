"""torch_npu's profiler, over torch's own. Its export is synthetic: one kernel for each linear layer."""

import json
import os
import tempfile
from pathlib import Path

import torch.profiler

from .releases import Release, since


class ProfilerActivity:
    CPU, NPU = "CPU", "NPU"


class ProfilerLevel:
    Level0, Level1 = "Level0", "Level1"


class AiCMetrics:
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"


class _ExperimentalConfig:
    def __init__(self, profiler_level="Level0", aic_metrics=None, *, record_op_args=False):
        self.settings = {"_profiler_level": profiler_level, "_aic_metrics": aic_metrics}
        self.record_op_args = record_op_args


class schedule:
    def __init__(self, wait, active, warmup=0, repeat=0):
        self.torch_schedule = torch.profiler.schedule(wait=wait, warmup=warmup, active=active, repeat=repeat)


class profile:
    def __init__(
        self,
        *,
        activities=None,
        schedule=None,
        on_trace_ready=None,
        record_shapes=False,
        profile_memory=False,
        with_stack=False,
        experimental_config=None,
    ):
        self.config = experimental_config or _ExperimentalConfig()
        self.common = {"activities": activities, "record_shapes": record_shapes, "with_stack": with_stack}
        self.inner = torch.profiler.profile(
            schedule=schedule and schedule.torch_schedule,
            on_trace_ready=on_trace_ready and (lambda _: on_trace_ready(self)),
            record_shapes=record_shapes,
            with_stack=with_stack,
        )

    def start(self):
        self.inner.start()

    def step(self):
        self.inner.step()

    def stop(self):
        self.inner.stop()


def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=None):
    if analyse_flag is not None and not since(Release.CANN_8_0_RC2):
        raise TypeError("tensorboard_trace_handler() got an unexpected keyword argument 'analyse_flag'")

    def write(recorded):
        run = Path(dir_name) / f"{worker_name}_{os.getpid()}_20260101000000000_ascend_pt"
        (run / "FRAMEWORK").mkdir(parents=True)
        config = {"common_config": recorded.common, "experimental_config": recorded.config.settings}
        (run / "profiler_info.json").write_text(json.dumps({"config": config}))
        if recorded.config.record_op_args:
            Path(f"{run}_op_args", f"{os.getpid()}_debug").mkdir(parents=True)
        if analyse_flag is not False:
            _analyse(recorded.inner, run / "ASCEND_PROFILER_OUTPUT")

    return write


def _analyse(inner, output):
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        inner.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    rows, flows = ["Name,Type,Accelerator Core,Start Time(us),Duration(us)"], []
    for event in events:
        if event.get("name") == "aten::linear":
            start = int(event["ts"]) + 1
            rows.append(f"aclnnMatmul,MatMulV2,AI_CORE,{start}.000,5")
            place = {key: event[key] for key in ("pid", "tid", "ts")}
            flows.append({"ph": "s", "cat": "async_npu", "name": "torch_to_npu", "id": start * 1000, **place})
    output.mkdir()
    (output / "kernel_details.csv").write_text("\n".join(rows) + "\n")
    (output / "trace_view.json").write_text(json.dumps(events + flows))
