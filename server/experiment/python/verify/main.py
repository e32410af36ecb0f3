"""Runs the cases, and prints the measurements of each."""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import sys
import warnings
from typing import Any

import torch

from .case import Case, Differs, Unchecked, brief
from .inputs import InputMaker
from .judge import Judge
from .kernels import choose_how_kernels_run, is_interpreted, require_a_launch
from .modes import try_modes
from .timing import accelerator, peak_bytes, timings
from .trial import Trial


def check(case: Case, device: str) -> dict[str, Any]:
    """Compares and times one case. The keys are those of `FixMeasurements` in hotfuse's source."""
    found: dict[str, Any] = {}
    try:
        trial = Trial(case, device)
        makers = trial.makers()
        found["inputs"] = makers[0].describe()
        found["assumed"] = list(makers[0].assumed.values())
        judge = Judge(trial)
        found.update(equality(judge, makers))
    except Unchecked as reason:
        return {**found, "reason": str(reason)}
    except Exception as error:
        return {**found, "reason": f"its inputs could not be made ({brief(error)})"}
    found.update(errors(judge))
    # The interpreter's speed says nothing about a device.
    if is_interpreted(case):
        return {**found, "is_interpreted": True}
    # New code that raises cannot be timed. The comparison has already reported that failure.
    with contextlib.suppress(Exception):
        add_performance(found, judge, makers[0])
    return found


def equality(judge: Judge, makers: list[InputMaker]) -> dict[str, Any]:
    try:
        judge.examine(makers)
        require_a_launch(judge.trial.kernels)
        coverage = try_modes(judge, makers[0])
    except Differs as difference:
        return {"equal": False, "reason": str(difference)}
    return {"equal": True, "caveats": judge.caveats, "modes": vars(coverage)}


def errors(judge: Judge) -> dict[str, Any]:
    """Infinite errors are left out, because JSON has no way to write them."""
    found: dict[str, Any] = {"checked_gradients": judge.max_gradient_error is not None}
    if math.isfinite(judge.max_error):
        found["max_abs_error"] = judge.max_error
    if judge.max_gradient_error is not None and math.isfinite(judge.max_gradient_error):
        found["max_gradient_error"] = judge.max_gradient_error
    return found


def add_performance(found: dict[str, Any], judge: Judge, maker: InputMaker) -> None:
    """Adds the times first, so that they are kept even if measuring the memory raises."""
    trial = judge.trial
    old = trial.runner("old", maker, judge.overwrites)
    new = trial.runner("new", maker, judge.overwrites)
    found.update(timings(old, new, trial.device))
    if maker.parameter_summary:
        found["timed"] = "a step"
    elif trial.case.times_backward and found["checked_gradients"]:
        found["timed"] = "forward and backward"
    else:
        found["timed"] = "forward"
    # An optimizer is timed on more parameters than it is compared on.
    found["inputs"] = maker.describe()
    found.update(
        before_peak_bytes=peak_bytes(old, trial.device), after_peak_bytes=peak_bytes(new, trial.device)
    )


def find_device(target: str) -> str:
    """The target's kind of device if this Python has one, and otherwise the CPU."""
    if target == "ascend":
        # Importing torch_npu adds `torch.npu`.
        with contextlib.suppress(Exception):
            importlib.import_module("torch_npu")
    kind = {"ascend": "npu", "cuda": "cuda"}.get(target)
    if kind is not None and hasattr(torch, kind) and accelerator(kind).is_available():
        return kind
    return "cpu"


def send_to_hotfuse(message: dict[str, Any]) -> None:
    print("@hotfuse", json.dumps(message), flush=True)


def main(target: str, cases: list[Case]) -> None:
    warnings.simplefilter("ignore")
    device = find_device(target)
    device_name = "CPU" if device == "cpu" else accelerator(device).get_device_name(0)
    choose_how_kernels_run(device, cases)
    search_path = list(sys.path)
    chosen_numbers = [int(argument) for argument in sys.argv[1:]]
    for number in chosen_numbers or range(1, len(cases) + 1):
        case = cases[number - 1]
        send_to_hotfuse({"activity": case.title, "starting": number})
        header = {"case": number, "device": device_name, "torch_version": str(torch.__version__)}
        send_to_hotfuse({**header, **check(case, device)})
        # Each case adds its own folders to the search path, and must not see another's.
        sys.path[:] = search_path
