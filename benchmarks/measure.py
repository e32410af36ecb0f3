"""Runs one command, and takes its wall time and its peak memory."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

ROOT = Path(__file__).parents[1]
HOTFUSE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release" / "hotfuse"
RUFF = Path(sys.executable).with_name("ruff")
PEERS = ROOT / ".tools" / "peers" / "bin"
TRANSFORMERS = Path(sysconfig.get_path("purelib")) / "transformers"
N_TRIES = 3


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: str

    @classmethod
    def speedup(cls, work: str, ours: float, peer: str, theirs: float) -> Self:
        return cls(work, duration(ours), peer, duration(theirs), f"{theirs / ours:.1f}× faster")

    @classmethod
    def cost(cls, work: str, ours: float, peer: str, theirs: float) -> Self:
        return cls(work, duration(ours), peer, duration(theirs), f"{ours / theirs:.1f}× as long")

    @classmethod
    def size(cls, work: str, ours: int, peer: str, theirs: int) -> Self:
        return cls(
            work, f"{ours / 1e6:.0f} MB", peer, f"{theirs / 1e6:.0f} MB", f"{ours / theirs:.2f}× as much"
        )


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def run(command: Sequence[str | Path], folder: Path, cache: Path | None = None) -> Usage:
    """Without a `cache` folder, the command gets an empty one."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as errors:
        environment = os.environ | {"XDG_CACHE_HOME": str(cache or empty)}
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        # A linter that finds something exits with 1.
        if process.returncode not in ((0, 1) if command[0] in (HOTFUSE, RUFF) else (0,)):
            errors.seek(0)
            raise ChildProcessError(f"{command[0]} failed:\n{errors.read().decode(errors='replace')}")
    return Usage(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def best_of(measure: Callable[[], Usage]) -> Usage:
    return min(measure() for _ in range(N_TRIES))
