"""Finds the tensors in a result, and tells whether two differ by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# The error allowed in an element, as a share of its own magnitude plus the largest element's. The
# second term is needed because the old and the new code round at different points.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
HALVES = {torch.float16, torch.bfloat16}
# Values from this magnitude on come from a mask, and say nothing about the scale of the others.
MASK_MAGNITUDE = 1e4


def tensors_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """Each tensor or number inside `value`, with a name for messages that extends `name`."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, (bool, int, float)):
        yield name, torch.tensor(value)
    elif isinstance(value, (tuple, list, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(item, f"{name} `{key}`" if isinstance(key, str) else f"{name} [{key}]")


def widened(tensor: Tensor) -> Tensor:
    """The tensor in float64. A complex number becomes a pair of real ones."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double()


def distance(old: Tensor, new: Tensor) -> Tensor:
    """The absolute difference at each element.

    Two NaNs or two equal infinities differ by 0. A NaN differs infinitely from anything else.
    """
    old = widened(old)
    new = widened(new)
    gap = (old - new).abs().nan_to_num(nan=math.inf, posinf=math.inf)
    return gap.masked_fill((old == new) | (old.isnan() & new.isnan()), 0)


def largest(tensor: Tensor) -> float:
    return tensor.max().item() if tensor.numel() else 0.0


def magnitudes(tensor: Tensor) -> Tensor:
    """The absolute values, with 0 in the place of infinities and NaNs."""
    return widened(tensor).abs().nan_to_num(nan=0, posinf=0)


def scale_of(tensor: Tensor) -> float:
    """The largest magnitude. A mask's values only count if the tensor has no others."""
    values = magnitudes(tensor)
    return largest(values[values < MASK_MAGNITUDE]) or largest(values)


def root_mean_square(tensor: Tensor) -> float:
    return tensor.square().mean().sqrt().item()


def is_close(old: Tensor, new: Tensor, tolerance: float, least_scale: float = 0.0) -> bool:
    """Whether the tensors differ by no more than rounding, in each element and on average."""
    gap = distance(old, new)
    values = magnitudes(old)
    if not (gap <= tolerance * (values + max(scale_of(old), least_scale))).all():
        return False
    # Rounding errors are large at only a few elements, whereas a wrong formula is off at most.
    ordinary = values < MASK_MAGNITUDE
    typical_gap = root_mean_square(gap[ordinary])
    typical_value = root_mean_square(values[ordinary])
    # With no ordinary element, both are NaN. The comparison is then false, and the tensors close.
    return not typical_gap > tolerance / 2 * max(typical_value, least_scale)


def tolerance_of(tensor: Tensor) -> float:
    """Integers and booleans get 0, since they must be equal."""
    return TOLERANCE.get(tensor.real.dtype if tensor.is_complex() else tensor.dtype, 0.0)


def all_finite(results: dict[str, Tensor | None]) -> bool:
    """Whether there is no NaN and no positive infinity. Masks use negative infinity on purpose."""
    values = (widened(tensor) for tensor in results.values() if tensor is not None)
    return not any((tensor.isnan() | tensor.isposinf()).any() for tensor in values)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).replace("torch.", "")
