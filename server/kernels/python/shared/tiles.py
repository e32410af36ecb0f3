"""Triton functions that load, store and reduce tiles."""

from __future__ import annotations

from .header import tl, triton


# A tensor's kind says what a tile needs of it. A "tile" varies along both axes, a "row" is shared by
# all rows, a "column" has one value for each row, and a "scalar" or a Python "number" has one in all.
@triton.jit
def _offsets(
    outer_stride: tl.tensor,
    middle_stride: tl.tensor,
    inner_stride: tl.tensor,
    outer: tl.tensor,
    middle: tl.tensor,
    rows: tl.tensor,
    KIND: tl.constexpr,
) -> tl.tensor:
    """Where the rows of a tile start."""
    offsets = outer * outer_stride + middle * middle_stride
    if KIND == "tile" or KIND == "column":
        offsets = offsets + rows * inner_stride
    return offsets


@triton.jit
def _load(
    ptr: tl.tensor,
    offsets: tl.tensor,
    cols: tl.tensor,
    row_mask: tl.tensor,
    col_mask: tl.tensor,
    KIND: tl.constexpr,
) -> tl.tensor:
    if KIND == "number":
        value = tl.full([1, 1], ptr, tl.float32)
    elif KIND == "scalar":
        value = tl.full([1, 1], tl.load(ptr + offsets).to(tl.float32), tl.float32)
    elif KIND == "row":
        value = tl.load(ptr + offsets + cols, mask=col_mask, other=0).to(tl.float32)
    elif KIND == "column":
        value = tl.load(ptr + offsets, mask=row_mask, other=0).to(tl.float32)
    else:
        value = tl.load(ptr + offsets + cols, mask=row_mask & col_mask, other=0).to(tl.float32)
    return value


@triton.jit
def _store_gradient(
    ptr: tl.tensor,
    value: tl.tensor,
    job: tl.tensor,
    places: tl.tensor,
    cols: tl.tensor,
    n_cols: tl.tensor,
    row_mask: tl.tensor,
    col_mask: tl.tensor,
    KIND: tl.constexpr,
) -> None:
    """`places` numbers the rows across all jobs. `ptr` is None if the operand needs no gradient."""
    if ptr is not None:
        mask = row_mask & col_mask
        if KIND == "tile":
            tl.store(ptr + places * n_cols + cols, value, mask=mask)
        elif KIND == "row":
            _add_to(ptr + job * n_cols + cols, tl.sum(tl.where(mask, value, 0.0), 0)[None, :], col_mask)
        elif KIND == "column":
            _add_to(ptr + places, _row_sum(value, mask), row_mask)
        else:
            total = tl.sum(tl.sum(tl.where(mask, value, 0.0), 1), 0)
            tl.store(ptr + job, tl.load(ptr + job) + total)
            tl.debug_barrier()


@triton.jit
def _add_to(ptrs: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """No other job touches these places. The barrier lets this job's next tile see the sum."""
    tl.store(ptrs, tl.load(ptrs, mask=mask, other=0.0) + value, mask=mask)
    tl.debug_barrier()


@triton.jit
def _row_sum(value: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(mask, value, 0.0), 1)[:, None]


@triton.jit
def _row_max(value: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Unlike `tl.max`, this gives NaN for a row that has one."""
    greatest = tl.max(tl.where(mask, value, float("-inf")), 1)[:, None]
    return greatest + _row_sum(value, mask & (value != value))
