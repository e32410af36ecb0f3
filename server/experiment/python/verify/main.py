"""Runs the cases, and prints what became of each."""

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
from .judge import Judge
from .modes import try_modes
from .timing import accelerator, peak_bytes, timings
from .trial import Trial


def check(case: Case, device: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    try:
        trial = Trial(case, device)
        makers, judge = trial.makers(), Judge(trial)
        found.update(inputs=makers[0].describe(), assumed=list(makers[0].assumed.values()))
        try:
            judge.examine(makers)
            coverage = try_modes(judge, makers[0])
            found.update(equal=True, caveats=judge.caveats, modes=vars(coverage))
        except Differs as difference:
            found.update(equal=False, reason=str(difference))
    except Unchecked as reason:
        return {**found, "reason": str(reason)}
    except Exception as error:
        return {**found, "reason": f"its inputs could not be made ({brief(error)})"}
    errors = {"max_abs_error": judge.max_error, "max_gradient_error": judge.max_gradient_error}
    found.update(
        {name: error for name, error in errors.items() if error is not None and math.isfinite(error)}
    )
    has_gradients = found["checked_gradients"] = judge.max_gradient_error is not None
    # Code that raises has no time, and its failure is told already.
    with contextlib.suppress(Exception):
        runs = [trial.runner(side, makers[0], judge.overwrites) for side in ("old", "new")]
        passes = "forward and backward" if case.times_backward and has_gradients else "forward"
        found.update(timings(runs, device), timed="a step" if makers[0].parameter_summary else passes)
        found["inputs"] = makers[0].describe()
        found["before_peak_bytes"], found["after_peak_bytes"] = (peak_bytes(run, device) for run in runs)
    return found


def find_device(target: str) -> str:
    if target == "ascend":
        with contextlib.suppress(Exception):
            importlib.import_module("torch_npu")
    kind = {"ascend": "npu", "cuda": "cuda"}.get(target, "cpu")
    return kind if kind != "cpu" and hasattr(torch, kind) and accelerator(kind).is_available() else "cpu"


def main(target: str, cases: list[Case]) -> None:
    warnings.simplefilter("ignore")
    device, search_path = find_device(target), list(sys.path)
    name = accelerator(device).get_device_name(0) if accelerator(device) else "CPU"
    for number in [int(argument) for argument in sys.argv[1:]] or range(1, len(cases) + 1):
        case = cases[number - 1]
        print("@hotfuse", json.dumps({"activity": case.title, "starting": number}), flush=True)
        found = {"case": number, "device": name, "torch_version": str(torch.__version__)}
        print("@hotfuse", json.dumps({**found, **check(case, device)}), flush=True)
        sys.path[:] = search_path
