"""Finds out, on a small sample, what torch or a layer computes."""

from __future__ import annotations

import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


@contextlib.contextmanager
def _apart_from_the_run() -> Iterator[None]:
    """Lets autograd run on a sample, unseen by checkpointing and by the random generator."""
    keeping = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.inference_mode(False), torch.enable_grad(), keeping, torch.random.fork_rng(devices=[]):
        yield


@functools.lru_cache(maxsize=None)
def _share_at_bound(is_tensor: bool) -> float:
    """The share of its gradient that a clamp passes on at its bound, in this release of torch."""
    with _apart_from_the_run():
        x = torch.zeros(1, device="cpu", requires_grad=True)
        bound: Any = torch.zeros_like(x) if is_tensor else 0.0
        return torch.autograd.grad(x.clamp(min=bound).sum(), x)[0].item()


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": torch.relu,
    "squared_relu": lambda x: torch.relu(x).square(),
}


def _activation_name(layer: Any) -> str:
    """Which of the `_ACTIVATIONS` a layer or a function is. The name is empty for anything else."""
    if isinstance(layer, types.BuiltinFunctionType):
        return _recognised(layer, ())
    if isinstance(layer, types.FunctionType):
        return "" if layer.__closure__ else _recognised(layer, ())
    if not isinstance(layer, torch.nn.Module) or layer.__hash__ is None or layer._modules:
        return ""
    attributes = [*vars(layer).values(), *layer._parameters.values(), *layer._buffers.values()]
    if any(isinstance(value, Tensor) for value in attributes):
        return ""
    return _recognised(
        layer, tuple(value for value in attributes if isinstance(value, (numbers.Number, str)))
    )


@functools.lru_cache(maxsize=1024)
def _recognised(layer: Any, settings: tuple[Any, ...]) -> str:
    """Compares values and slopes, from near zero to far from it. New `settings` make it compare again."""
    with _apart_from_the_run():
        x = torch.linspace(-12, 12, 200, dtype=torch.float64, device="cpu").sinh().requires_grad_()

        def curve(function: Callable[[Tensor], Tensor]) -> Tensor:
            copy = x.clone()
            y = function(copy)
            # The copy is compared too, because an activation may work in place.
            return torch.cat([copy, y, *torch.autograd.grad(y.sum(), x)])

        try:
            seen = curve(layer)
        except Exception:
            return ""
        names = (name for name, known in _ACTIVATIONS.items() if _is_same_curve(seen, curve(known)))
        return next(names, "")


def _is_same_curve(seen: Tensor, known: Tensor) -> bool:
    return seen.shape == known.shape and torch.allclose(seen, known, atol=1e-6)
