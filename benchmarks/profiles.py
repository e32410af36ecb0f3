"""Loading a large profile: time, memory, reopening and growth."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.measure import HOTFUSE, PEERS, Row, Usage, best_of, run
from benchmarks.repeat import OUTPUT_FOLDER

JSON_LOAD = "import json, os, sys; json.load(open(sys.argv[1])); os._exit(0)"
KERNEL_BREAKDOWN = (
    "import sys; from hta.trace_analysis import TraceAnalysis; "
    "TraceAnalysis(trace_files={0: sys.argv[1]}).get_gpu_kernel_breakdown(visualize=False)"
)
GROWTH = 10


@contextlib.contextmanager
def repeated(profile: Path, times: int, scratch: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        out = Path(folder) / ("trace.json" if profile.is_file() else "long_ascend_pt")
        # In a process of its own, since a child's peak memory counts from its parent's.
        subprocess.run([sys.executable, "-m", "benchmarks.repeat", profile, out, str(times)], check=True)
        yield out


def trace_of(profile: Path) -> Path:
    return profile if profile.is_file() else profile / OUTPUT_FOLDER / "trace_view.json"


def check(profile: Path, cache: Path | None = None) -> Usage:
    return best_of(lambda: run([HOTFUSE, "check", "--profile", profile], profile.parent, cache))


def check_gzipped(profile: Path) -> Usage:
    trace = trace_of(profile)
    subprocess.run(["gzip", "--fast", trace], check=True)
    return check(profile if profile.is_dir() else trace.with_name(f"{trace.name}.gz"))


def rows(short: Path, times: int, parts: Collection[str], scratch: Path) -> Iterator[Row]:
    if not {"profiles", "peers", "growth"} & set(parts):
        return
    with repeated(short, times, scratch) as profile:
        name = f"{'Ascend' if profile.is_dir() else 'torch'} profile"
        first = check(profile)
        if "profiles" in parts:
            yield from load_rows(name, profile, first)
        if "peers" in parts:
            yield from peer_rows(name, profile, first)
        if "growth" not in parts:
            return
        before = {"": first, ", gzip": check_gzipped(profile)}
    with repeated(short, times * GROWTH, scratch) as profile:
        after = {"": check(profile), ", gzip": check_gzipped(profile)}
    for form, (seconds, peak_bytes) in after.items():
        work = f"{name} × {GROWTH}{form}"
        yield Row.cost(f"{work}: time", seconds, "× 1", before[form].seconds)
        yield Row.size(f"{work}: memory", peak_bytes, "× 1", before[form].peak_bytes)


def load_rows(name: str, profile: Path, first: Usage) -> Iterator[Row]:
    trace = trace_of(profile)
    python = best_of(lambda: run([sys.executable, "-c", JSON_LOAD, trace], profile.parent))
    yield Row.speedup(f"{name}: `check`", first.seconds, "`json.load`", python.seconds)
    yield Row.size(f"{name}: peak memory", first.peak_bytes, "the trace", trace.stat().st_size)
    again = check(profile, cache=profile.parent / "cache")
    yield Row.speedup(f"{name}: reopening", again.seconds, "the first load", first.seconds)


def peer_rows(name: str, profile: Path, first: Usage) -> Iterator[Row]:
    command: list[str | Path]
    if profile.is_dir():
        peer, command = (
            "msprof-analyze",
            [PEERS / "msprof-analyze", "advisor", "all", "--force", "-d", profile],
        )
    else:
        peer, command = "HolisticTraceAnalysis", [PEERS / "python", "-c", KERNEL_BREAKDOWN, profile]
        with profile.open("rb") as trace:
            # It reads only traces of a GPU.
            if b'"deviceProperties": [{' not in trace.read(1 << 16):
                return
    yield Row.speedup(f"{name}: `check`", first.seconds, peer, run(command, profile.parent).seconds)
