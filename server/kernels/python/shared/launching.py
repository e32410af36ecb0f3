"""Launches a forward kernel, and its backward kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .requirements import _checked, _DoesNotApply, _Operand, _require, _Result, _setting
from .tiling import _layout, _tiling


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A forward kernel and its backward kernel. A call takes the operands, and then their settings."""

    forward: Any
    backward: Any
    operands: Sequence[_Operand]
    # How many tiles the forward and the backward kernel hold at once.
    n_tiles: tuple[int, int]
    # 2 if the result has two halves, and 0 if it has one value for each row.
    result_parts: int = 1
    # In each of these groups, some operand must span the last axis, and not be broadcast along it.
    spanning: Sequence[Sequence[str]] = ()
    reduces: bool = False

    def __call__(self, result: _Result, *arguments: Any) -> Tensor:
        operands = [_checked(value, role) for value, role in zip(arguments, self.operands)]
        settings = [_setting(value) for value in arguments[len(operands) :]]
        is_pointwise = not self.reduces and all(role.parts == 1 for role in self.operands)
        order = _memory_order(operands) if is_pointwise else None
        if order is None:
            return _Launch.apply(self, result, settings, *operands)
        out = _Launch.apply(self, result, settings, *(_permuted(value, order) for value in operands))
        return out.permute([order.index(axis) for axis in range(len(order))])


def _memory_order(operands: Sequence[Any]) -> list[int] | None:
    """The largest operand's axes as they lie in memory, unless its last axis is the innermost one.

    A pointwise kernel can take any axis for the last, such as the channels of a channels-last image.
    """
    tensors = [value for value in operands if isinstance(value, Tensor)]
    largest = max(tensors, key=lambda tensor: (tensor.ndim, tensor.numel()), default=None)
    if largest is None or largest.ndim < 2 or largest.stride(-1) == 1:
        return None
    return sorted(range(largest.ndim), key=largest.stride, reverse=True)


def _permuted(value: Any, order: list[int]) -> Any:
    return value[(None,) * (len(order) - value.ndim)].permute(order) if isinstance(value, Tensor) else value


class _Launch(torch.autograd.Function):
    """Runs a kernel, and saves nothing but its operands. The backward kernel computes the rest again."""

    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, result: _Result, settings: list[Any], *operands: Any) -> Tensor:
        tensors = [value for value in operands if isinstance(value, Tensor)]
        _require(len({tensor.device for tensor in tensors}) == 1)
        rows, width = _rows_and_width(kernel, tuple(map(_layout, operands)))
        out = _empty((*rows, kernel.result_parts * width or 1), result, tensors)
        tiling = _tiling(kernel, False, rows, width, tuple(map(_layout, [out, *operands])), out.device)
        tiling.launch(kernel.forward, [out, *operands], settings)

        ctx.launch = kernel, settings, rows, width, out.stride()
        ctx.set_materialize_grads(False)
        _save(ctx, operands)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None) -> Any:
        if grad_out is None:
            return (None,) * len(ctx.needs_input_grad)
        kernel, settings, rows, width, out_strides = ctx.launch
        operands = _saved(ctx)
        layouts = tuple(map(_layout, operands))
        try:
            tiling = _tiling(kernel, True, rows, width, (_layout(grad_out), *layouts), grad_out.device)
        except _DoesNotApply:
            grad_out = grad_out.new_empty_strided(grad_out.shape, out_strides).copy_(grad_out)
            tiling = _tiling(kernel, True, rows, width, (_layout(grad_out), *layouts), grad_out.device)

        buffers = {}
        for position, role in enumerate(kernel.operands):
            if ctx.needs_input_grad[3 + position]:
                buffers[position] = tiling.gradient_buffer(operands[position], role, 1 + position)
        pointers = [buffers.get(at) for at, role in enumerate(kernel.operands) if role.has_gradient]
        tiling.launch(kernel.backward, [grad_out, *operands], [*settings, *pointers])

        gradients: list[Tensor | None] = [None] * len(operands)
        for position, buffer in buffers.items():
            gradients[position] = tiling.gradient(buffer, operands[position], 1 + position)
        return (None, None, None, *gradients)


def _save(ctx: Any, values: Sequence[Any]) -> None:
    ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))
    ctx.other_values = [None if isinstance(value, Tensor) else value for value in values]


def _saved(ctx: Any) -> list[Any]:
    return [other if tensor is None else tensor for tensor, other in zip(ctx.saved_tensors, ctx.other_values)]


@functools.lru_cache(maxsize=1024)
def _rows_and_width(kernel: _Kernel, layouts: Sequence[Any]) -> tuple[tuple[int, ...], int]:
    """The operands' common shape: all axes but the last, and the last one or its half."""
    shapes = {position: layout[0] for position, layout in enumerate(layouts) if layout and layout[0]}
    _require(shapes and all(0 not in shape for shape in shapes.values()))
    widths = {at: shape[-1] / kernel.operands[at].parts for at, shape in shapes.items()}
    width = int(max(1, *widths.values()))
    _require(all(widths[at] == width or shape[-1] == 1 for at, shape in shapes.items()))
    spanning = {kernel.operands[at].name for at in widths if widths[at] == width}
    _require(all(spanning.intersection(group) for group in kernel.spanning))

    rank = max(map(len, shapes.values()))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape[:-1] for shape in shapes.values())))
    _require(all(size in (1, max(sizes)) for sizes in axes for size in sizes))
    return tuple(map(max, axes)), width


def _empty(shape: tuple[int, ...], result: _Result, tensors: Sequence[Tensor]) -> Tensor:
    model = next((tensor for tensor in tensors if tensor.shape == shape), None)
    if result.keeps_layout and model is not None:
        return torch.empty_like(model, dtype=result.dtype)
    return torch.empty(shape, dtype=result.dtype, device=tensors[0].device)
