"""Divides a launch's work among programs and tiles."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .header import triton
from .requirements import _Operand, _require

if TYPE_CHECKING:
    from .launching import _Kernel


# A program keeps this many float32 values at once. They fill half of the 192 KB unified buffer of an
# Ascend A2, which leaves the other half for double buffering. On a GPU they fit the registers.
_VALUES_PER_PROGRAM = 24 * 1024


_MAX_TILE = 4096


# All that an NVIDIA thread can have. Without this, the assembler spills a few to fit more threads.
_MAX_REGISTERS = 255


# These sizes change from batch to batch, which must not compile a kernel again.
_COUNTS = ["n_jobs", "n_middle", "n_inner", "n_spans", "span"]


def _layout(value: Any) -> Any:
    """The shape and the strides of a tensor, or None for a number."""
    return (value.shape, value.stride()) if isinstance(value, Tensor) else None


@dataclass(frozen=True)
class _Tiling:
    """How a launch divides its work.

    The rows are arranged along three axes: outer, middle and inner. A job is one span of the inner
    axis. Each of a fixed number of programs takes every nth job, and works through it tile by tile.
    """

    rows: tuple[int, ...]
    # How many of the axes in `rows` come before those that make up the inner axis.
    n_outer_axes: int
    # For each tensor, its three strides and its kind.
    strides: Sequence[tuple[int, int, int]]
    kinds: Sequence[str]
    # The kernel's last arguments, by name.
    sizes: dict[str, Any]
    n_programs: int

    def launch(self, kernel: Any, values: Sequence[Any], others: Sequence[Any]) -> None:
        arguments: list[Any] = []
        for value, strides, kind in zip(values, self.strides, self.kinds):
            arguments += [value, *strides, kind]
        device = values[0].device
        with contextlib.nullcontext() if device.type == "cpu" else getattr(torch, device.type).device(device):
            kernel[(self.n_programs,)](*arguments, *others, **self.sizes)

    def gradient_buffer(self, operand: Tensor, role: _Operand, position: int) -> Tensor:
        """Where the backward kernel writes. Each job has places of its own, so sums have a fixed order."""
        kind = self.kinds[position]
        n_columns = role.parts * self.sizes["width"] if kind in ("tile", "row") else 1
        if kind in ("row", "scalar"):
            shape = (*self.rows[: self.n_outer_axes], self.sizes["n_spans"], n_columns)
        else:
            shape = (*self.rows, n_columns)
        if kind != "tile":
            return operand.new_zeros(shape, dtype=torch.float32)
        is_final = math.prod(shape) == operand.numel()
        return operand.new_empty(shape, dtype=operand.dtype if is_final else torch.float32)

    def gradient(self, buffer: Tensor, operand: Tensor, position: int) -> Tensor:
        """Adds up the partial sums in `buffer`, and the axes along which `operand` is broadcast."""
        if self.kinds[position] in ("row", "scalar"):
            inner_axes = (1,) * (len(self.rows) - self.n_outer_axes)
            buffer = buffer.sum(-2).view(*self.rows[: self.n_outer_axes], *inner_axes, -1)
        return buffer.sum_to_size(operand.shape).to(operand.dtype)


@functools.lru_cache(maxsize=1024)
def _tiling(
    kernel: _Kernel,
    is_backward: bool,
    rows: tuple[int, ...],
    width: int,
    layouts: Sequence[Any],
    device: torch.device,
) -> _Tiling:
    """`layouts` are those of the result or its gradient, and then those of the operands."""
    # A kernel reads whole vectors along the last axis, and counts its offsets in 32 bits.
    _require(2 * math.prod(rows) * width < 2**31)
    for shape, strides in filter(None, layouts):
        _require(not shape or shape[-1] == 1 or strides[-1] == 1)
        _require(sum((size - 1) * stride for size, stride in zip(shape, strides)) < 2**31)

    outer, middle, inner = _three_axes(rows, layouts)
    parts = [kernel.result_parts, *(role.parts for role in kernel.operands)]
    kinds = []
    for layout, n_parts, inner_stride in zip(layouts, parts, inner.strides):
        if layout is None:
            kinds.append("number")
        elif layout[0][-1:] == (n_parts * width,):
            kinds.append("row" if inner_stride is None else "tile")
        else:
            kinds.append("scalar" if inner_stride is None else "column")

    tile = min(_MAX_TILE, 1 << (_VALUES_PER_PROGRAM // kernel.n_tiles[is_backward]).bit_length() - 1)
    block = min(tile, max(16, triton.next_power_of_2(width)))
    tile_rows = min(tile // block, triton.next_power_of_2(inner.size))
    n_cores = _n_cores(device)
    n_groups = outer.size * middle.size
    span = tile_rows * triton.cdiv(inner.size, tile_rows * triton.cdiv(n_cores, n_groups))
    n_spans = triton.cdiv(inner.size, span)
    sizes = {
        "n_jobs": n_groups * n_spans,
        "n_middle": middle.size,
        "n_inner": inner.size,
        "n_spans": n_spans,
        "span": span,
        "width": width,
        "ROWS": tile_rows,
        "BLOCK": block,
    }
    if kernel.reduces:
        sizes["N_BLOCKS"] = triton.cdiv(width, block)
    if device.type == "cuda":
        # Without fused multiply-adds, a value that is computed twice is the same both times.
        n_warps = _n_warps(tile_rows * block, 64 if torch.version.hip else 32)
        sizes.update(num_warps=n_warps, enable_fp_fusion=False)
        if not torch.version.hip:
            sizes["maxnreg"] = _MAX_REGISTERS
    strides = [(a or 0, b or 0, c or 0) for a, b, c in zip(outer.strides, middle.strides, inner.strides)]
    return _Tiling(rows, inner.start, strides, kinds, sizes, min(n_cores, n_groups * n_spans))


def _n_warps(tile: int, threads_per_warp: int) -> int:
    """Each thread gets at least 8 values of a tile, which is one vector of half precision."""
    return min(8, max(1, tile // (8 * threads_per_warp)))


@dataclass
class _Axis:
    """Neighbouring axes that every tensor steps through with one stride."""

    start: int
    size: int
    # None for a tensor that is broadcast along the axis.
    strides: list[int | None]


def _three_axes(rows: tuple[int, ...], layouts: Sequence[Any]) -> list[_Axis]:
    axes: list[_Axis] = []
    for position, size in enumerate(rows):
        if size == 1:
            continue
        at = position - len(rows) - 1
        strides = [_stride(layout, at) for layout in layouts]
        if axes and axes[-1].strides == [stride and stride * size for stride in strides]:
            axes[-1] = _Axis(axes[-1].start, axes[-1].size * size, strides)
        else:
            axes.append(_Axis(position, size, strides))
    _require(len(axes) <= 3)
    return [_Axis(len(rows), 1, [0] * len(layouts))] * (3 - len(axes)) + axes


def _stride(layout: Any, axis: int) -> int | None:
    has_axis = layout is not None and len(layout[0]) >= -axis and layout[0][axis] > 1
    return layout[1][axis] if has_axis else None


@functools.lru_cache(maxsize=None)
def _n_cores(device: torch.device) -> int:
    """How many programs the device runs at once."""
    if device.type == "npu":
        return triton.runtime.driver.active.utils.get_device_properties(device.index)["num_vectorcore"]
    if device.type == "cuda":
        return 8 * torch.cuda.get_device_properties(device).multi_processor_count
    return 8
