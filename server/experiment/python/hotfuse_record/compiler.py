"""Makes `torch.compile` say where its kernels came from, and keeps its log with the profile."""

from __future__ import annotations

import ctypes
import functools
import glob
import gzip
import os
import threading
from collections.abc import Iterator
from typing import Any

JOB_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
LOG_PREFIX = "dedicated_log_torch_trace"

# A version of torch ignores the switches that it does not know.
SWITCHES = {
    "TORCH_TRACE": os.path.join(JOB_FOLDER, "compile-logs"),
    "INDUCTOR_PROVENANCE": "1",
    "TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE": "1",
    "TORCHINDUCTOR_PROVENANCE_PROFILER_MARKERS": "1",
}
CACHE_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"

# The records that `profile/src/compiler/log.rs` reads. The others take most of a log's size.
KEPT_RECORDS = [
    f'"{kind}"'.encode()
    for kind in (
        "aot_backward_graph",
        "aot_forward_graph",
        "aot_inference_graph",
        "compilation_metrics",
        "dynamo_graph_break_reason",
        "dynamo_output_graph",
        "fx_graph_cache_hit",
        "fx_graph_cache_miss",
        "inductor_output_code",
        "inductor_provenance_tracking_kernel_stack_traces",
        "recompile_reasons",
    )
]


def switch_on(source_digest: str) -> None:
    """Sets the switches that the user has not set. This must happen before torch is imported."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
    # A cached graph replays the line numbers of the source that it was first compiled from.
    tag = os.environ.get(CACHE_TAG, "")
    if not tag.endswith(source_digest):
        os.environ[CACHE_TAG] = tag + source_digest


def hide_from_profiler(convert_frame: Any) -> None:
    """Pauses the tracing of Python calls while Dynamo compiles.

    Tracing them makes compilation several times slower, and adds millions of events to the profile.
    """
    api = getattr(ctypes, "pythonapi", None)
    if (
        api is None
        or not hasattr(api, "PyThreadState_EnterTracing")
        or not hasattr(convert_frame, "_compile")
    ):
        return
    thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", api))
    pause = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_EnterTracing", api))
    resume = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_LeaveTracing", api))
    original = convert_frame._compile

    @functools.wraps(original)
    def compile_untraced(*arguments: Any, **keywords: Any) -> Any:
        pause(thread_state())
        try:
            return original(*arguments, **keywords)
        finally:
            resume(thread_state())

    convert_frame._compile = compile_untraced


def save_log(folder: str, name: str) -> None:
    """Copies what hotfuse needs of this process's log, if it has compiled anything."""
    pattern = os.path.join(glob.escape(os.environ.get("TORCH_TRACE", "")), f"{LOG_PREFIX}*")
    own = [path for path in glob.glob(pattern) if is_own(path)]
    if own:
        with gzip.open(os.path.join(folder, f"{LOG_PREFIX}_{name}.log.gz"), "wb", compresslevel=3) as copy:
            copy.writelines(kept_lines(max(own, key=os.path.getmtime)))


def is_own(path: str) -> bool:
    """A record's third word is its process's id, or in older versions its thread's."""
    with open(path, errors="replace") as log:
        writer = log.readline(200).split()[2:3]
    return writer in ([str(os.getpid())], [str(threading.main_thread().ident)])


def kept_lines(path: str) -> Iterator[bytes]:
    is_kept = False
    with open(path, "rb") as log:
        for line in log:
            if not line.startswith(b"\t"):
                opening = line.partition(b"] {")[2][:100]
                is_kept = any(kind in opening for kind in KEPT_RECORDS)
            if is_kept:
                yield line
