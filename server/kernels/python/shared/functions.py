"""Triton functions of numbers, which not every backend has."""

from __future__ import annotations

from .header import tl, triton


@triton.jit
def _maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _expm1(x: tl.tensor) -> tl.tensor:
    """Near zero the plain formula would cancel, so a series takes its place."""
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7))))))
    return tl.where(tl.abs(x) < 0.3, series, tl.exp(x) - 1)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    drop = _expm1(-2 * tl.abs(x))
    return tl.where(x < 0, drop, -drop) / (drop + 2)


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    ratio = x / (x + 2)
    square = ratio * ratio
    series = 2 * ratio * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    return tl.where(tl.abs(x) < 0.25, series, tl.log(1 + x))


@triton.jit
def _pow(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    # Either argument may be a plain number.
    zero = tl.zeros([1, 1], tl.float32)
    x, y = base + zero, exponent + zero
    size = tl.where(tl.abs(x) == 1, 1.0, tl.exp2(y * tl.log2(tl.abs(x))))
    is_whole = tl.floor(y) == y
    is_odd = is_whole & (tl.floor(y / 2) != y / 2)
    of_negative = tl.where(is_whole | (x == float("-inf")), tl.where(is_odd, -size, size), float("nan"))
    return tl.where(y == 0, 1.0, tl.where(x < 0, of_negative, size))


@triton.jit
def _gate(x: tl.tensor, NAME: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A smooth activation is `x` times a gate. This gives the gate and its slope."""
    if NAME == "silu":
        gate = tl.sigmoid(x)
        slope = gate * (1 - gate)
    elif NAME == "quick_gelu":
        gate = tl.sigmoid(1.702 * x)
        slope = 1.702 * gate * (1 - gate)
    elif NAME == "gelu":
        gate = 0.5 * (1 + tl.erf(x * 0.7071067811865476))
        slope = 0.3989422804014327 * tl.exp(-0.5 * x * x)
    else:
        gate = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
        slope = 1.5957691216057308 * (1 + 0.134145 * x * x) * gate * (1 - gate)
    return gate, slope


@triton.jit
def _activation(x: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "relu":
        value = _maximum(x, 0.0)
    elif NAME == "squared_relu":
        value = _maximum(x, 0.0) * _maximum(x, 0.0)
    else:
        gate, _ = _gate(x, NAME)
        value = x * gate
    return value


@triton.jit
def _slope(x: tl.tensor, NAME: tl.constexpr) -> tl.tensor:
    if NAME == "relu":
        slope = tl.where(x <= 0, 0.0, 1.0)
    elif NAME == "squared_relu":
        slope = 2 * _maximum(x, 0.0)
    else:
        gate, slope_of_gate = _gate(x, NAME)
        slope = gate + x * slope_of_gate
    return slope
