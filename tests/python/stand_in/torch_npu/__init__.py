"""A CPU stand-in for torch_npu: the real schemas and each release's limits, but not the NPU's kernels.

It behaves as the wheel that `STAND_IN_TORCH_NPU` names, or else as the newest. `WHEELS` has one wheel of each
release, the oldest first.
"""

import os

import torch

from . import npu, operators, optim, releases
from .pretence import pretending
from .releases import WHEELS

__all__ = ["WHEELS", "behave_as", "npu", "optim", "pretending"]


def behave_as(wheel):
    """Behave as this version of torch_npu, such as "2.1.0.post8", until the next call."""
    global __version__
    releases.current.choose(wheel)
    operators.register_those_of_the_release()
    __version__ = wheel


def __getattr__(name):
    if name not in operators.libraries:
        raise AttributeError(f"module 'torch_npu' has no attribute '{name}'")
    return getattr(torch.ops.npu, name)


behave_as(os.environ.get("STAND_IN_TORCH_NPU") or WHEELS[-1])
