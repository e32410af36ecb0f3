"""Cuts an unfinished step from a trace."""

from __future__ import annotations

import gzip
import json
from typing import Any


def drop_last_step(path: str) -> None:
    """Removes the step in which the script ended. A partial step would dilute every average."""
    with gzip.open(path, "rt", encoding="utf-8", errors="replace") as file:
        trace = json.load(file, strict=False)
    events = trace["traceEvents"]
    marks = (event for event in events if event.get("cat") == "user_annotation")
    # The kept steps end where the last one starts.
    end = max(mark["ts"] for mark in marks if mark["name"].startswith("ProfilerStep#"))
    late = {event.get("args", {}).get("correlation") for event in events if is_late_launch(event, end)}
    trace["traceEvents"] = [event for event in events if is_kept(event, end, late)]
    with gzip.open(path, "wt", encoding="utf-8") as file:
        json.dump(trace, file)


def is_late_launch(event: dict[str, Any], end: float) -> bool:
    return event.get("cat") in ("cuda_runtime", "cuda_driver") and event["ts"] >= end


def is_kept(event: dict[str, Any], end: float, late_launches: set[Any]) -> bool:
    # A device runs behind the host, so its work is judged by the time of its launch.
    if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
        return event.get("args", {}).get("correlation") not in late_launches
    is_metadata = event.get("ph") == "M"
    return is_metadata or event.get("ts", 0) < end
