"""Runs and profiles a project, each time in a fork.

A fork spares importing torch again, and takes the project's global hooks and patches with it when it ends.
"""

import contextlib
import gc
import importlib
import io
import logging
import os
import pickle
import runpy
import signal
import sys
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch_npu

from .rendering import UNSEEN_INPUTS

PATIENCE_S = 120


@dataclass
class Raised:
    message: str


@dataclass
class Array:
    dtype: str
    values: np.ndarray


def prepare():
    """Do once what each fork would otherwise do again: torch imports much of itself on first use."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)
    # torch 2.16 has these only under private names. Projects on older releases call them.
    torch.jit.script = torch.jit._script.script
    torch.jit.trace = torch.jit._trace.trace
    # torch would import Triton, which only makes each fork slower.
    sys.modules["triton"] = None
    for name in ["einops", "onnxruntime", "unittest.mock", "torch._inductor.config"]:
        importlib.import_module(name)
    # No backward pass here: after one, autograd refuses to work in a fork.
    layer, x = torch.nn.Linear(1, 1), torch.ones(1, 1)
    torch.export.export(layer, (x,)).module()
    torch.onnx.export(layer, (x,), io.BytesIO(), dynamo=False)
    torch.func.jvp(layer, (x,), (x,))
    gc.freeze()


def run(folder, machine, seed):
    """What the project's `main` returned, flattened to a dict, or `Raised`."""
    return _in_fork(folder, lambda: _run(machine, seed))


def profile(folder, release, trace):
    """Profile train.py. Gives `Raised` or None."""
    return _in_fork(folder, lambda: _profile(release, trace))


def _run(machine, seed):
    _install_torch_npu(machine.release)
    if machine.script == "light.py":
        _uninstall_torch()
        return dict(_flattened("", importlib.import_module("light").main({})))
    torch.default_generator.manual_seed(seed)
    with torch_npu.pretending() if machine.is_on_npu else contextlib.nullcontext():
        batch = runpy.run_path(UNSEEN_INPUTS)["make"]() if os.path.exists(UNSEEN_INPUTS) else {}
        seen = importlib.import_module("main").main(batch)
    seen["state of the random generator"] = torch.get_rng_state()
    return dict(_flattened("", seen))


def _profile(release, trace):
    _install_torch_npu(release)
    train = importlib.import_module("train")
    torch.default_generator.manual_seed(0)
    with torch.profiler.profile(with_stack=True, record_shapes=True) as recorded:
        train.main()
    recorded.export_chrome_trace(str(trace))


def _install_torch_npu(release):
    """With None, neither the package nor its operators are left."""
    if release:
        torch_npu.behave_as(release)
        return
    for library in torch_npu.operators.libraries.values():
        library._destroy()
    sys.modules["torch_npu"] = None


def _uninstall_torch():
    for name in [name for name in sys.modules if name.split(".")[0] in ("torch", "einops")]:
        sys.modules[name] = None


def _flattened(name, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name} {key}".strip(), item)
    elif isinstance(value, list | tuple):
        yield f"length of {name}", len(value)
        for index, item in enumerate(value):
            yield from _flattened(f"{name}[{index}]", item)
    elif isinstance(value, torch.Tensor):
        plain = value.detach().double() if value.is_floating_point() else value.detach()
        yield name, Array(str(value.dtype), plain.numpy().copy())
    elif isinstance(value, np.ndarray):
        yield name, Array(f"numpy.{value.dtype}", value)
    else:
        yield name, value


def _in_fork(folder, work):
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(_outcome_in(folder, work), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    _, status = os.waitpid(child, 0)
    if status or not answer:
        return Raised(f"the process died, with status {os.waitstatus_to_exitcode(status)}")
    return pickle.loads(answer)


def _outcome_in(folder, work):
    signal.alarm(PATIENCE_S)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.dup2(nowhere, sys.stderr.fileno())
    try:
        return work()
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        ours = [frame for frame in frames if frame.f_code.co_filename.startswith(str(folder))]
        place = f" at {Path(ours[-1].f_code.co_filename).name}:{ours[-1].f_lineno}" if ours else ""
        return Raised(f"{type(error).__name__}{place}: {' '.join(str(error).split())[:200]}")
