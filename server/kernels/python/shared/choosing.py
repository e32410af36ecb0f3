"""Chooses between the kernels and the original code."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .header import tl, triton
from .launching import _save, _saved
from .requirements import _FLOATS, _DoesNotApply, _require, _Result
from .tiles import _load

# For each function and each kind of call, how its results are stored. None where no kernel applies.
_TRIED: dict[Any, list[_Result] | None] = {}


def _run(
    in_triton: Callable[..., Any],
    in_torch: Callable[..., Any],
    *arguments: Any,
    applies: Callable[[], object] = lambda: True,
) -> Any:
    """Calls `in_triton` where it applies, and otherwise the original code, `in_torch`."""
    device = _device_for_kernels(arguments)
    if device is None or not applies():
        return in_torch(*arguments)
    autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    key = (in_triton, autocast, *map(_traits, arguments))
    # The comparison waits for the device, which would spoil the capture of a graph.
    if key not in _TRIED and not _is_capturing(device):
        _TRIED[key] = _try_out(in_triton, in_torch, arguments)
    try:
        _require(_TRIED.get(key))
        returned = in_triton(_TRIED[key], *arguments)
    except _DoesNotApply:
        return in_torch(*arguments)
    outputs = _items(returned)
    if any(output.requires_grad for output in outputs):
        outputs = _TwiceDifferentiable.apply(in_torch, autocast, len(outputs), *outputs, *arguments)
    return outputs if isinstance(returned, tuple) else outputs[0]


def _is_capturing(device: str) -> bool:
    return getattr(getattr(torch, device), "is_current_stream_capturing", bool)()


def _device_for_kernels(arguments: Sequence[Any]) -> str | None:
    """The arguments' type of device. None if no kernel runs there, or if torch is tracing the operators."""
    if tl is None or torch.compiler.is_compiling() or torch._C._is_tracing():
        return None
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return None
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        return None
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    if not tensors or not all(map(_is_plain, tensors)) or any(map(_has_effects, arguments)):
        return None
    device = max(tensors, key=Tensor.dim).device.type
    is_interpreted = not isinstance(_load, triton.runtime.JITFunction)
    return device if device in ("cuda", "npu") or (device == "cpu" and is_interpreted) else None


def _is_plain(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or tensor.dtype == torch.float64 or tensor.numel() == 0:
        return False
    # Autograd cannot save a tensor that was made in inference mode.
    if tensor.is_inference() and torch.is_grad_enabled():
        return False
    # An NPU may hold a tensor in a tiled format. These three are the untiled NCHW, ND and NCDHW.
    return tensor.device.type != "npu" or sys.modules["torch_npu"].get_npu_format(tensor) in (0, 2, 30)


def _has_effects(layer: Any) -> bool:
    """Whether `layer` works in place or has hooks, which a kernel in its place would leave out."""
    if not isinstance(layer, torch.nn.Module):
        return False
    if getattr(layer, "inplace", False):
        return True
    kinds = ["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"]
    return any(getattr(layer, kind) or getattr(torch.nn.modules.module, f"_global{kind}") for kind in kinds)


def _traits(value: Any) -> Any:
    """What the results' dtypes and layouts may depend on. The sizes themselves are left out."""
    if isinstance(value, Tensor):
        sizes = tuple(min(size, 2) for size in value.shape)
        order = tuple(sorted(range(value.ndim), key=value.stride))
        return (
            value.dtype,
            value.device,
            sizes,
            order,
            1 in value.stride(),
            value.ndim and value.shape[-1] % 2,
        )
    # A small whole number may be an axis.
    if isinstance(value, torch.dtype) or (isinstance(value, int) and abs(value) < 8):
        return value
    return getattr(value, "__code__", type(value))


def _items(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


@torch.no_grad()
def _try_out(in_triton: Callable[..., Any], in_torch: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Runs both versions once. The kernel's results must match the original's, also in dtype and layout."""
    expected = _items(in_torch(*arguments))
    if not all(isinstance(output, Tensor) and output.dtype in _FLOATS for output in expected):
        return None
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    if {_storage(output) for output in expected} & {_storage(tensor) for tensor in tensors}:
        return None
    try:
        for keeps_layout in (True, False):
            results = [_Result(output.dtype, keeps_layout) for output in expected]
            actual = _items(in_triton(results, *arguments))
            if list(map(_form, actual)) == list(map(_form, expected)):
                break
        else:
            return None
        is_half = any(tensor.element_size() == 2 for tensor in [*tensors, *expected])
        if all(_is_close(*pair, 0.05 if is_half else 1e-4) for pair in zip(actual, expected)):
            return results
        problem = "its result differs from that of the original code"
    except _DoesNotApply:
        return None
    except Exception as error:
        problem = f"it failed with {error!r}"
    warnings.warn(f"{in_triton.__name__} is not used for these arguments, because {problem}", stacklevel=5)
    return None


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _form(tensor: Tensor) -> Any:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]
    return tensor.dtype, tensor.shape, strides


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Compares the mean difference, since single values may be sensitive to rounding."""
    difference = (actual - expected).nan_to_num_(0.0, 0.0, 0.0).abs_().mean(dtype=torch.float32)
    size = expected.nan_to_num(0.0, 0.0, 0.0).abs_().mean(dtype=torch.float32)
    n_new_nans = (actual.isnan() & expected.isfinite()).sum()
    return bool((difference <= tolerance * size) & (n_new_nans == 0))


def _is_batched(grad: Tensor) -> bool:
    """Whether a vectorised Jacobian stands for many gradients with `grad`."""
    functorch = torch._C._functorch
    return functorch.is_legacy_batchedtensor(grad) or functorch.is_functorch_wrapped_tensor(grad)


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes the kernels' results on. A batched or graph-building backward pass gets the original code."""

    @staticmethod
    def forward(ctx: Any, in_torch: Any, autocast: Any, n_outputs: int, *values: Any) -> Any:
        outputs = tuple(output.detach() for output in values[:n_outputs])
        is_trained = ctx.needs_input_grad[3:]
        ctx.mark_non_differentiable(*(output for at, output in enumerate(outputs) if not is_trained[at]))
        ctx.set_materialize_grads(False)
        ctx.call = in_torch, outputs[0].device.type, autocast
        _save(ctx, values[n_outputs:])
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        is_trained = ctx.needs_input_grad[3 + len(grads) :]
        builds_graph = torch.is_grad_enabled()
        given = [grad for grad in grads if grad is not None]
        if not given or not (builds_graph or any(map(_is_batched, given))):
            return (None, None, None, *grads) + (None,) * len(is_trained)
        in_torch, device, autocast = ctx.call
        with torch.enable_grad(), torch.autocast(device, autocast or None, enabled=bool(autocast)):
            # Each argument gets a view of its own, in case one argument was computed from another.
            arguments = [
                value.view_as(value) if needs else value for value, needs in zip(_saved(ctx), is_trained)
            ]
            outputs = _items(in_torch(*arguments))
        roots, root_grads = zip(*((out, grad) for out, grad in zip(outputs, grads) if grad is not None))
        trained = [value for value, needs in zip(arguments, is_trained) if needs]
        found = iter(
            torch.autograd.grad(roots, trained, root_grads, create_graph=builds_graph, allow_unused=True)
        )
        return (None,) * (3 + len(grads)) + tuple(next(found) if needs else None for needs in is_trained)
