"""Finds the tensors in a result, and tells whether two differ by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# Of an element's own size plus the largest element's: the two sides round at different points.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
HALVES = {torch.float16, torch.bfloat16}
# Values this large are a mask's, and say nothing of how large the rest is.
SENTINEL = 1e4


def tensors_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, (bool, int, float)):
        yield name, torch.tensor(value)
    elif isinstance(value, (tuple, list, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(item, f"{name} `{key}`" if isinstance(key, str) else f"{name} [{key}]")


def widened(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double()


def distance(old: Tensor, new: Tensor) -> Tensor:
    """Zero between equal infinities and between NaNs, and infinite from those to anything else."""
    old, new = widened(old), widened(new)
    gap = (old - new).abs().nan_to_num(nan=math.inf, posinf=math.inf)
    return gap.masked_fill((old == new) | (old.isnan() & new.isnan()), 0)


def largest(tensor: Tensor) -> float:
    return tensor.max().item() if tensor.numel() else 0.0


def size(tensor: Tensor) -> float:
    sizes = widened(tensor).abs().nan_to_num(nan=0, posinf=0)
    return largest(sizes[sizes < SENTINEL]) or largest(sizes)


def is_close(old: Tensor, new: Tensor, tolerance: float, floor: float = 0.0) -> bool:
    gap, sizes = distance(old, new), widened(old).abs().nan_to_num(nan=0, posinf=0)
    if not (gap <= tolerance * (sizes + max(size(old), floor))).all():
        return False
    # Rounding is large at a few elements only; a wrong formula is off at most of them.
    ordinary = sizes < SENTINEL
    typical_gap, typical = (values[ordinary].square().mean().sqrt().item() for values in (gap, sizes))
    return not typical_gap > tolerance / 2 * max(typical, floor)


def all_finite(results: dict[str, Tensor | None]) -> bool:
    """Minus infinity is how masks hide."""
    values = (widened(tensor) for tensor in results.values() if tensor is not None)
    return not any((tensor.isnan() | tensor.isposinf()).any() for tensor in values)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).replace("torch.", "")
