"""Random inputs in the shapes and dtypes that the profile saw."""

from __future__ import annotations

import contextlib
import math
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .tensors import HALVES, dtype_name

# The guess for an unknown epsilon is an unusual value on purpose. With a usual one, a fix that
# wrongly falls back on its operator's default would pass by luck.
UNKNOWN_EPSILON = 3e-6
UNKNOWN_NUMBER = 0.75
DROPOUT = 0.25
# The most elements that an optimizer's parameters may have in a comparison, and in a timing.
MAX_COMPARED_ELEMENTS = 1 << 18
MAX_TIMED_ELEMENTS = 1 << 24
# A profile records a dtype argument as one of these numbers.
DTYPES = {3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64", 11: "bool", 15: "bfloat16"}


@dataclass
class InputMaker:
    """Makes one set of inputs, with the same values each time.

    A case's `inputs(make)` gets this object as `make`. hotfuse generates the calls of `tensor`,
    `number`, `guessed`, `dtype`, `parameters`, `layer`, `dropout`, `holder` and `method`.
    """

    device: str
    # For each tensor's name, the index of the recorded shape to use.
    picks: dict[str, int] = field(default_factory=dict)
    autocast: torch.dtype | None = None
    is_positive: bool = False
    scale: float = 1.0
    # If set, all floating-point inputs get this dtype instead of their recorded one.
    precision: torch.dtype | None = None
    is_strided: bool = False
    is_training: bool = False
    # Whether an optimizer steps through a `GradScaler`.
    is_scaled: bool = False

    # For each tensor's name, how many shapes the profile recorded.
    n_recorded_shapes: dict[str, int] = field(default_factory=dict, init=False)
    # The tensors that have been made. Gradients are taken with respect to these.
    leaves: dict[str, Tensor] = field(default_factory=dict, init=False)
    # For each input that had to be guessed, a phrase for the report.
    assumed: dict[str, str] = field(default_factory=dict, init=False)
    parameter_summary: list[str] = field(default_factory=list, init=False)
    layers: dict[str, torch.nn.Module] = field(default_factory=dict, init=False)
    # The code under test gets copies of the leaves, so that it may overwrite them. These are the
    # latest copies. `None` hands out the leaves themselves, so that a timing includes no copying.
    copies: dict[str, Tensor] | None = field(default=None, init=False)

    nn = torch.nn

    def variant(self, **changes: Any) -> InputMaker:
        """A new maker with some settings changed. It has made no tensors yet."""
        return replace(self, **changes)

    def autocast_context(self) -> contextlib.AbstractContextManager[Any]:
        kind = torch.device(self.device).type
        return torch.autocast(kind, self.autocast) if self.autocast else contextlib.nullcontext()

    def tensor(self, name: str, seen: list[tuple[str, list[int]]], is_trained: bool = True) -> Tensor:
        """`seen` lists the dtypes and shapes in the profile, the most frequent first."""
        if name not in self.leaves:
            self.n_recorded_shapes[name] = len(seen)
            dtype, shape = seen[self.picks.get(name, 0)]
            self.leaves[name] = self.random(name, getattr(torch, dtype), shape, is_trained)
        leaf = self.leaves[name]
        if self.copies is None:
            return leaf
        if self.is_strided and leaf.dim() > 1:
            # The values stay the same, but the last two axes swap their order in memory.
            leaf = leaf.mT.contiguous().mT
        self.copies[name] = leaf.clone()
        return self.copies[name]

    def random(self, name: str, dtype: torch.dtype, shape: list[int], is_trained: bool) -> Tensor:
        generator = torch.Generator().manual_seed(len(self.leaves))
        if dtype.is_floating_point or dtype.is_complex:
            values = torch.randn(shape, generator=generator, dtype=dtype if dtype.is_complex else None)
            if self.is_positive:
                values = values.abs() + 0.1
            values = (values * self.scale).to(dtype)
            if self.precision and dtype.is_floating_point:
                values = values.to(self.precision)
            return values.to(self.device).requires_grad_(is_trained)
        # Integers may be indices, so they stay below the length of every axis made so far.
        sizes = [size for leaf in self.leaves.values() for size in leaf.shape if size > 1]
        is_mask = dtype == torch.bool or "mask" in name
        values = torch.randint(2 if is_mask else min(sizes, default=2), shape, generator=generator)
        if shape and shape[-1] > 1:
            # Each row gets both a 1 and a 0, so that no row of a mask hides everything.
            values[..., 0] = 1
            values[..., 1] = 0
        return values.to(self.device, dtype)

    def number(self, name: str) -> float:
        """Guesses a number that neither the source nor the profile gives, from its name."""
        word = name.rsplit(".", 1)[-1].lower()
        shape = next((leaf.shape for leaf in self.leaves.values() if leaf.dim() > 1), (8, 8))
        # The first key that is a part of the name decides.
        guesses = {
            "eps": UNKNOWN_EPSILON,
            "drop": DROPOUT if self.is_training else 0.0,
            "heads": shape[1],
            "lr": 1e-3,
            "decay": 0.01,
            "momentum": 0.9,
            "_dim": shape[-1],
            "size": shape[-1],
            "width": shape[-1],
            "d_": shape[-1],
        }
        number = next((value for part, value in guesses.items() if part in word), UNKNOWN_NUMBER)
        self.assumed[name] = f"{name} = {number:g}"
        return number

    def guessed(self, name: str, guess: tuple[str, list[int]]) -> Tensor:
        """A tensor whose dtype and shape the profile does not show."""
        self.assumed[name] = f"the shape of {name}"
        return self.tensor(name, [guess])

    def dtype(self, number: int | None, otherwise: str) -> torch.dtype:
        """The dtype that the profile recorded as `number`, or else the one named `otherwise`."""
        dtype = getattr(torch, DTYPES.get(number or 0, otherwise))
        return self.precision if self.precision and dtype in HALVES else dtype

    def parameters(self, seen: list[tuple[str, list[int], int]]) -> list[Tensor]:
        """Makes new parameters of these dtypes, shapes and counts, up to a limit of elements."""
        generator = torch.Generator().manual_seed(0)
        limit = MAX_TIMED_ELEMENTS if self.copies is None else MAX_COMPARED_ELEMENTS
        # The smallest parameter is made even if it exceeds the limit.
        room = max(limit, min(math.prod(shape) for _, shape, _ in seen))
        made = []
        # The shapes take turns, so that the limit leaves as many different shapes as possible.
        for turn in range(max(count for _, _, count in seen)):
            for dtype, shape, count in seen:
                if turn < count and math.prod(shape) <= room:
                    room -= math.prod(shape)
                    values = torch.randn(shape, generator=generator) * 0.02 * self.scale
                    values = values.to(self.device, self.precision or getattr(torch, dtype))
                    made.append(values.requires_grad_())
        self.parameter_summary = [f"{len(made)} of the {sum(count for _, _, count in seen)} parameters"]
        return made

    def layer(self, name: str, layer: Any, dtype: str | None = None) -> Any:
        """Gives a module random weights, in `dtype` or else in the dtype of the first input."""
        if isinstance(layer, torch.nn.Module) and name not in self.layers:
            dtypes = (leaf.dtype for leaf in self.leaves.values() if leaf.is_floating_point())
            chosen = getattr(torch, dtype) if dtype else next(dtypes, torch.float32)
            for key, parameter in list(layer.named_parameters()):
                values = self.random(key, chosen, list(parameter.shape), True)
                fan_in = parameter.shape[-1] if parameter.dim() > 1 else 1
                self.leaves[f"{name}.{key}"] = torch.nn.Parameter(values.detach() / math.sqrt(fan_in))
                owner, _, attribute = key.rpartition(".")
                setattr(layer.get_submodule(owner), attribute, self.leaves[f"{name}.{key}"])
            self.layers[name] = layer.to(self.device).train(self.is_training)
        return self.layers.get(name, layer)

    def dropout(self) -> torch.nn.Module:
        return torch.nn.Dropout(DROPOUT).train(self.is_training)

    def holder(self) -> types.SimpleNamespace:
        """A stand-in for `self`, or for another object of which the code only uses attributes."""
        return types.SimpleNamespace(training=self.is_training)

    def method(self, function: Callable[..., Any], holder: Any) -> Callable[..., Any]:
        return types.MethodType(function, holder)

    def describe(self) -> list[str]:
        tensors = [f"{name}: {dtype_name(leaf)}{list(leaf.shape)}" for name, leaf in self.leaves.items()]
        return tensors + self.parameter_summary
