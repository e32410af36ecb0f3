"""Records a run together with the expression that really ran each operator, and scores hotfuse on it.

While the profiler runs, a tracer keeps a range open that is named after the bytecode instruction being
executed. The range around an operator is its truth; hotfuse gets the trace with those ranges taken out.
"""

import json
import re
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from support import hotspots
from torch.profiler import profile, record_function

PREFIX = "instruction "
FRAME = re.compile(r"(.*)\(\d+\): (.*)")
NODE = "autograd::engine::evaluate_function"


@dataclass
class Score:
    placed: float
    wrong: float
    backward: float
    missed: Counter


@contextmanager
def instruction_ranges(paths):
    positions = cache(lambda code: list(code.co_positions()))
    open_ranges = []

    def move_to(frame):
        while frame and frame.f_code.co_filename not in paths:
            frame = frame.f_back
        while open_ranges:
            open_ranges.pop().__exit__(None, None, None)
        if frame:
            _, end_line, _, end_column = positions(frame.f_code)[frame.f_lasti // 2]
            file = paths.index(frame.f_code.co_filename)
            name = f"{PREFIX}{file} {end_line or 0} {(end_column or 0) + 1} {frame.f_lineno}"
            open_ranges.append(record_function(name).__enter__())

    def follow(frame, event, _):
        frame.f_trace_opcodes = True
        if event in ("opcode", "return"):
            move_to(frame if event == "opcode" else frame.f_back)
        return follow

    sys.settrace(lambda frame, *rest: follow(frame, *rest) if frame.f_code.co_filename in paths else None)
    try:
        yield
    finally:
        sys.settrace(None)


def true_costs(events, paths):
    """Forward calls and backward microseconds, by file, end of expression and operator."""
    calls, backward, makers = Counter(), Counter(), {}
    expression, outer, outer_end = None, None, 0
    for event in events:
        name, sequence = event["name"], event.get("args", {}).get("Sequence number")
        if name.startswith(PREFIX):
            file, line, column = map(int, name.split()[1:4])
            expression = (paths[file], line, column), event["ts"] + event["dur"]
        if event.get("cat") != "cpu_op":
            continue
        if event["ts"] < outer_end:
            if outer:
                makers[sequence] = outer
        elif name.startswith(NODE):
            outer, outer_end = None, event["ts"] + event["dur"]
            if sequence is not None and makers.get(sequence):
                backward[makers[sequence]] += event["dur"]
        else:
            is_checked = expression and event["ts"] < expression[1]
            makers[sequence] = outer = (*expression[0], name) if is_checked else None
            if name.startswith("aten::"):
                outer_end = event["ts"] + event["dur"]
                calls.update([outer] if outer else [])
    return calls, backward


def with_call_stacks(events):
    """The operators alone, each with a call stack, as torch_npu and torch 1.9 write them."""
    calls, instruction, operators = [], None, []
    for event in events:
        calls = [call for call in calls if call["ts"] + call["dur"] > event["ts"]]
        if event["name"].startswith(PREFIX):
            instruction = event
        elif event.get("cat") == "python_function":
            calls.append(event)
        elif event.get("cat") == "cpu_op":
            is_known = instruction and event["ts"] < instruction["ts"] + instruction["dur"]
            line = instruction["name"].split()[-1] if is_known else 0
            lines = [call["args"].get("CallFrom", ":0").rpartition(":")[2] for call in calls[1:]] + [line]
            frames = zip((FRAME.fullmatch(call["name"]) for call in calls), lines, strict=False)
            stack = [f"{frame[1]}({at}): {frame[2]}" for frame, at in frames if frame]
            operators.append(event | {"args": event["args"] | {"Call stack": ";".join(reversed(stack))}})
    return operators


def record(forward, paths, folder):
    """Write the trace as this torch does, without `CallFrom`, and as call stacks; and give the truth."""
    forward().sum().backward()
    with profile(with_stack=True, record_shapes=True) as recorded:
        with instruction_ranges(paths):
            output = forward()
        output.sum().backward()
    recorded.export_chrome_trace(str(folder / "marked.json"))
    events = json.loads((folder / "marked.json").read_text())["traceEvents"]
    events.sort(key=lambda event: (event["ts"], -event.get("dur", 0)))
    (folder / "call_stacks.json").write_text(json.dumps({"traceEvents": with_call_stacks(events)}))
    stock = [event for event in events if not event["name"].startswith(PREFIX)]
    (folder / "lines.json").write_text(json.dumps({"traceEvents": stock}))
    for event in stock:
        event.get("args", {}).pop("CallFrom", None)
    (folder / "no_lines.json").write_text(json.dumps({"traceEvents": stock}))
    return true_costs(events, paths)


def score(truth, paths, trace):
    true_calls, true_backward = truth
    calls, backward = Counter(), Counter()
    for site in hotspots(*paths, profile=trace)["sites"]:
        if site["precision"] == "expression":
            key = site["path"], site["end_line"], site["end_column"], site["op"]
            calls[key] += site["calls"]
            backward[key] += site["backward_us"]
    return Score(
        placed=(calls & true_calls).total() / true_calls.total(),
        wrong=(calls - true_calls).total() / calls.total(),
        backward=(backward & true_backward).total() / true_backward.total(),
        missed=true_calls - calls,
    )
