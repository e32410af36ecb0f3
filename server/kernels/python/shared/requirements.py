"""What a kernel asks of its arguments."""

from __future__ import annotations

import functools
import numbers
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .header import tl

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _DoesNotApply(Exception):
    """The kernel was not made for these arguments, so the original code runs."""


def _require(condition: object) -> None:
    if not condition:
        raise _DoesNotApply


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _rank(*values: Any) -> int:
    return max(getattr(value, "ndim", 0) for value in values)


def _is_last_axis(axis: Any, rank: int) -> bool:
    return axis in (-1, rank - 1, (-1,), [-1])


def _is_one_axis(shape: Any) -> bool:
    return isinstance(shape, int) or len(shape) == 1


def _or_else(value: Any, default: float) -> Any:
    return default if value is None else value


@functools.lru_cache(maxsize=1024)
def _rounded(number: float, dtype: torch.dtype) -> float:
    """`number` as torch compares it with a tensor of this dtype."""
    _require(_is_number(number) and (dtype in _FLOATS or abs(number) < 2**24))
    return torch.tensor(number, dtype=dtype if dtype in _FLOATS else torch.float32, device="cpu").item()


@dataclass(frozen=True)
class _Operand:
    """A tensor that a kernel reads. A Python number may stand in its place."""

    name: str
    # 2 if the kernel reads the two halves of the last axis side by side.
    parts: int = 1
    has_gradient: bool = True
    # Whether the tensor may also hold booleans or integers.
    may_be_whole: bool = False


@dataclass(frozen=True)
class _Result:
    """How the original code stores one of its results."""

    dtype: torch.dtype = torch.float32
    # Whether the axes lie in memory as those of the first full-sized operand do.
    keeps_layout: bool = False


def _checked(value: Any, role: _Operand) -> Tensor | float:
    if not isinstance(value, Tensor):
        _require(_is_number(value))
        return float(value)
    is_whole = value.dtype in (torch.bool, torch.int32, torch.int64)
    _require(value.dtype in _FLOATS or (role.may_be_whole and is_whole))
    return value if role.has_gradient else value.detach()


def _setting(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        _require(value in _FLOATS)
        return {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}.get(value, tl.float32)
    _require(isinstance(value, str) or _is_number(value))
    return value if isinstance(value, str) else float(value)
