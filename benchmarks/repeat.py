"""Makes a long profile of a short one: `python -m benchmarks.repeat PROFILE OUT TIMES`."""

import csv
import gzip
import json
import re
import shutil
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
ID_STRIDE = 10**7
STEP_STRIDE = 1000
IDS = "id|External id|correlation|correlation_id|connection_id|Sequence number|Python id|Python parent id"
# The whole part of each number that differs between repeats.
VARYING = re.compile(rf'(?:"(?P<key>ts|{IDS})": "?|ProfilerStep#)(?P<number>\d+)')


def with_allocations(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Gives a trace without allocation events synthetic ones, as many as it has operators."""
    if any(event["name"] == "[memory]" for event in events):
        return events
    made = []
    for number, operator in enumerate([event for event in events if event.get("cat") == "cpu_op"][::2]):
        common = {"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]"}
        common |= {"pid": operator["pid"], "tid": operator["tid"]}
        block = {"Addr": 4096 * (1 + number % 1000), "Device Id": -1, "Device Type": 0, "Total Reserved": 0}
        for n_bytes, delay in [(4096, 0), (-4096, 1000)]:
            sizes = {"Bytes": n_bytes, "Total Allocated": max(n_bytes, 0)}
            made.append(common | {"ts": float(operator["ts"]) + delay, "args": block | sizes})
    return events + made


def repeat_trace(source: Path, out: Path, times: int) -> int:
    """Gives the microseconds between two repeats."""
    content = source.read_bytes()
    trace = json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)
    events: list[dict[str, Any]] = trace if isinstance(trace, list) else trace.pop("traceEvents")
    if not isinstance(trace, list):
        events = with_allocations(events)
    timed = [event for event in events if event["ph"] != "M" and "ts" in event]
    first = min(float(event["ts"]) for event in timed)
    period = int(max(float(event["ts"]) + float(event.get("dur", 0)) for event in timed) - first) + 1000

    # Formatting a template is many times faster than encoding each event again.
    pieces, numbers = [], []
    for event in timed:
        text, end = ",\n" + json.dumps(event), 0
        # The id of a launch's arrow is its kernel's start, in nanoseconds.
        id_stride = period * 1000 if event.get("cat") == "async_npu" else ID_STRIDE
        for match in VARYING.finditer(text):
            pieces += [text[end : match.start("number")].replace("%", "%%"), "%d"]
            stride = {"ts": period, "id": id_stride, None: STEP_STRIDE}.get(match["key"], ID_STRIDE)
            numbers.append((int(match["number"]), stride))
            end = match.end()
        pieces.append(text[end:].replace("%", "%%"))
    template = "".join(pieces)

    with out.open("w") as file:
        opening = "[" if isinstance(trace, list) else json.dumps(trace | {"traceEvents": []})[:-2]
        file.write(opening + ",\n".join(map(json.dumps, events)))
        for count in range(1, times):
            file.write(template % tuple(number + count * stride for number, stride in numbers))
        file.write("]" if isinstance(trace, list) else "]}")
    return period


def repeat_table(path: Path, times: int, period: int) -> None:
    instants = ["Start Time(us)", "Allocation Time(us)", "Release Time(us)", "Active Release Time(us)"]
    strides = dict.fromkeys(instants, period) | {"Step": STEP_STRIDE, "Step Id": STEP_STRIDE}
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    varying = [(at, strides[name]) for at, name in enumerate(header) if name in strides]
    with path.open("a", newline="") as file:
        writer = csv.writer(file)
        for _ in range(1, times):
            for row in rows:
                for at, stride in varying:
                    row[at] = row[at].strip() and str(Decimal(row[at]) + stride)
            writer.writerows(rows)


def repeat(source: Path, out: Path, times: int) -> None:
    if source.is_file():
        repeat_trace(source, out, times)
        return
    for path in filter(Path.is_file, source.rglob("*")):
        copy = out / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    trace = out / OUTPUT_FOLDER / "trace_view.json"
    period = repeat_trace(trace, trace, times)
    for name in ["kernel_details.csv", "operator_details.csv", "operator_memory.csv", "step_trace_time.csv"]:
        if trace.with_name(name).exists():
            repeat_table(trace.with_name(name), times, period)


if __name__ == "__main__":
    repeat(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
