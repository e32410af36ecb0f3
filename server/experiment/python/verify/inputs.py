"""Random inputs in the shapes and dtypes that the profile saw."""

from __future__ import annotations

import contextlib
import math
import types
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from .tensors import HALVES, dtype_name

# No usual value, so that a fix which falls back on its operator's default does not pass by luck.
UNKNOWN_EPSILON = 3e-6
DROPOUT = 0.25
# How many elements an optimizer's parameters may have: to be compared, and to be timed.
MAX_COMPARED, MAX_TIMED = 1 << 18, 1 << 24
# As a profile numbers them.
DTYPES = {3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64", 11: "bool", 15: "bfloat16"}


@dataclass
class Maker:
    """Makes one set of inputs, the same each time that it is asked."""

    device: str
    # Which of each tensor's recorded shapes to take.
    picks: dict[str, int] = field(default_factory=dict)
    autocast: torch.dtype | None = None
    is_positive: bool = False
    scale: float = 1.0
    # For all floating-point inputs, instead of the recorded dtype.
    precision: torch.dtype | None = None
    is_strided: bool = False
    is_training: bool = False
    # An optimizer steps through a `GradScaler`.
    is_scaled: bool = False

    n_seen: dict[str, int] = field(default_factory=dict, init=False)
    leaves: dict[str, Tensor] = field(default_factory=dict, init=False)
    assumed: dict[str, str] = field(default_factory=dict, init=False)
    parameter_summary: list[str] = field(default_factory=list, init=False)
    layers: dict[str, torch.nn.Module] = field(default_factory=dict, init=False)
    # The copies that the code was last given; `None` while it gets the leaves themselves.
    copies: dict[str, Tensor] | None = field(default=None, init=False)

    nn = torch.nn

    def but(self, **changes: Any) -> Maker:
        return Maker(**{**{one.name: getattr(self, one.name) for one in fields(self) if one.init}, **changes})

    def in_its_autocast(self) -> contextlib.AbstractContextManager[Any]:
        kind = torch.device(self.device).type
        return torch.autocast(kind, self.autocast) if self.autocast else contextlib.nullcontext()

    def tensor(self, name: str, seen: list[tuple[str, list[int]]], is_trained: bool = True) -> Tensor:
        """`seen` lists the dtypes and shapes that the profile has, the most frequent first."""
        if name not in self.leaves:
            self.n_seen[name] = len(seen)
            dtype, shape = seen[self.picks.get(name, 0)]
            self.leaves[name] = self.random(name, getattr(torch, dtype), shape, is_trained)
        leaf = self.leaves[name]
        if self.copies is None:
            return leaf
        self.copies[name] = (
            leaf.mT.contiguous().mT.clone() if self.is_strided and leaf.dim() > 1 else leaf.clone()
        )
        return self.copies[name]

    def random(self, name: str, dtype: torch.dtype, shape: list[int], is_trained: bool) -> Tensor:
        generator = torch.Generator().manual_seed(len(self.leaves))
        if dtype.is_floating_point or dtype.is_complex:
            values = torch.randn(shape, generator=generator, dtype=dtype if dtype.is_complex else None)
            values = ((values.abs() + 0.1 if self.is_positive else values) * self.scale).to(dtype)
            values = values.to(self.precision) if self.precision and dtype.is_floating_point else values
            return values.to(self.device).requires_grad_(is_trained)
        # An index must be valid for any axis.
        sizes = [size for leaf in self.leaves.values() for size in leaf.shape if size > 1]
        is_mask = dtype == torch.bool or "mask" in name
        values = torch.randint(2 if is_mask else min(sizes, default=2), shape, generator=generator)
        if shape and shape[-1] > 1:
            # No row of a mask may hide everything, whichever value hides.
            values[..., 0], values[..., 1] = 1, 0
        return values.to(self.device, dtype)

    def number(self, name: str) -> float:
        """For a number that neither the source nor the profile gives. Both sides get the same."""
        word = name.rsplit(".", 1)[-1].lower()
        shape = next((leaf.shape for leaf in self.leaves.values() if leaf.dim() > 1), (8, 8))
        guesses = [("eps", UNKNOWN_EPSILON), ("drop", DROPOUT * self.is_training), ("heads", shape[1])]
        guesses += [("lr", 1e-3), ("decay", 0.01), ("momentum", 0.9)]
        guesses += [(part, shape[-1]) for part in ("_dim", "size", "width", "d_")]
        number: float = next((value for part, value in guesses if part in word), 0.75)
        self.assumed[name] = f"{name} = {number:g}"
        return number

    def guessed(self, name: str, guess: tuple[str, list[int]]) -> Tensor:
        self.assumed[name] = f"the shape of {name}"
        return self.tensor(name, [guess])

    def dtype(self, number: int | None, otherwise: str) -> torch.dtype:
        dtype = getattr(torch, DTYPES.get(number or 0, otherwise))
        return self.precision if self.precision and dtype in HALVES else dtype

    def parameters(self, seen: list[tuple[str, list[int], int]]) -> list[Tensor]:
        """As many as fit, from a list of dtypes and shapes with their counts. Each call makes new ones."""
        generator, made = torch.Generator().manual_seed(0), []
        room = max(MAX_TIMED if self.copies is None else MAX_COMPARED, min(math.prod(one[1]) for one in seen))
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
        """Gives a module random weights: in `dtype`, or else in that of the first input."""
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
        """Stands for `self`, or for another object of which only attributes are used."""
        return types.SimpleNamespace(training=self.is_training)

    def method(self, function: Callable[..., Any], holder: Any) -> Callable[..., Any]:
        return types.MethodType(function, holder)

    def describe(self) -> list[str]:
        tensors = [f"{name}: {dtype_name(leaf)}{list(leaf.shape)}" for name, leaf in self.leaves.items()]
        return tensors + self.parameter_summary
