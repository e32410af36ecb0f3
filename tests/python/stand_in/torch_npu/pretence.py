"""Lets CPU tensors pass for an NPU's."""

import contextlib
import functools
import sys
from unittest import mock

import torch
import torch.nn.functional as F

from . import built_ins, npu


class _DeviceType(str):
    """Equals "npu" for a guard, and is still "cpu" for a call such as `torch.autocast(x.device.type)`."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("npu", "cpu")

    def __ne__(self, other):
        return not self == other


class _Device(str):
    """`torch.device` allows no subclass, but whatever takes a device also takes the string "cpu"."""

    type = _DeviceType("cpu")
    index = None
    __hash__ = str.__hash__

    def __eq__(self, other):
        return str(other) == "cpu"

    def __ne__(self, other):
        return not self == other


def _device(tensor):
    """torch's own Python code gets the real device."""
    real = torch._C.TensorBase.device.__get__(tensor)
    package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
    return real if package == "torch" or real.type != "cpu" else _Device("cpu")


REPLACEMENTS = [
    (torch, "npu", npu),
    (torch, "_fused_adam_", built_ins.fused_adam),
    (torch, "_fused_adamw_", built_ins.fused_adamw),
    (torch, "_fused_sgd_", built_ins.fused_sgd),
    (torch.Tensor, "device", property(_device)),
    (torch.Tensor, "is_npu", property(lambda tensor: tensor.is_cpu)),
    (F, "binary_cross_entropy_with_logits", built_ins.binary_cross_entropy_with_logits),
    (F, "gelu", built_ins.gelu),
]


@contextlib.contextmanager
def pretending():
    """Inside, `x.device.type == "npu"` holds for a CPU tensor, and torch's calls behave as in built_ins.py.

    Run both the old and the new code inside, since `F.gelu` and autocast give other results here. Autocast
    is still entered as `torch.autocast("cpu")`. Calls do not nest.
    """
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in REPLACEMENTS:
            stack.enter_context(mock.patch.object(owner, name, replacement, create=True))
        library = torch.library.Library("aten", "IMPL")
        stack.callback(library._destroy)
        for key in ("AutogradCPU", "CPU"):
            library.impl("scaled_dot_product_attention", built_ins.scaled_dot_product_attention, key)
        for name in built_ins.AUTOCAST_TO_FLOAT32:
            library.impl(name, functools.partial(built_ins.in_float32, name), "AutocastCPU")
        yield
