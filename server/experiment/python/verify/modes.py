"""Tries a fix in the other ways in which its project runs."""

from __future__ import annotations

import contextlib
import inspect
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .case import Differs, brief
from .inputs import InputMaker
from .judge import Judge
from .tensors import TOLERANCE, is_close, scale_of, tensors_in, tolerance_of
from .trial import Trial, projections

# Python 3.8 cannot evaluate these aliases, so only the type checker sees them.
if TYPE_CHECKING:
    Function = Callable[..., list[Tensor]]
    # A transform runs a function on some tensors in one mode, and returns the tensors to compare.
    Transform = Callable[[Function, list[Tensor]], list[Tensor]]

# Derivatives round more than values do, so transforms get this many times the usual tolerance.
DERIVATIVE_SLACK = 10


@dataclass
class Coverage:
    """The modes, sorted by their outcome. Each is a phrase such as "under bfloat16 autocast"."""

    tried: list[str] = field(default_factory=list)
    guarded: list[str] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)


def try_modes(judge: Judge, maker: InputMaker) -> Coverage:
    """Raises `Differs` if the old code works in a mode, and the new code does not work alike."""
    coverage = Coverage()
    for mode in judge.trial.case.modes:
        if mode["kind"] in TRANSFORMS:
            where, transform = TRANSFORMS[mode["kind"]]
            has_run = transform is not None and compare_transformed(judge.trial, maker, transform, where)
            passes_guard = True
        else:
            where, variant, tolerance = other_inputs(mode, maker)
            has_run = judge.compare_variant(variant, where, tolerance)
            passes_guard = has_run and judge.trial.passes_guard(variant)
        if not has_run:
            coverage.untried.append(where)
        elif passes_guard:
            coverage.tried.append(where)
        else:
            coverage.guarded.append(where)
    return coverage


def other_inputs(mode: dict[str, str], maker: InputMaker) -> tuple[str, InputMaker, float]:
    """For a mode that changes the inputs, returns its phrase, inputs and least tolerance."""
    if mode["kind"] == "scaler":
        return "with a GradScaler", maker.variant(is_scaled=True), 0.0
    dtype = getattr(torch, mode["dtype"])
    if mode["kind"] == "autocast":
        return f"under {mode['dtype']} autocast", maker.variant(autocast=dtype), TOLERANCE[dtype]
    # Code may cast to float32 internally, so even float64 inputs only get float32's tolerance.
    return f"in {mode['dtype']}", maker.variant(precision=dtype, autocast=None), TOLERANCE[torch.float32]


def compare_transformed(trial: Trial, maker: InputMaker, transform: Transform, where: str) -> bool:
    """Compares both sides under `transform`. Returns False if the old code does not work there."""
    try:
        old = transform(*as_function(trial, "old", maker))
    except Exception:
        return False
    if not all(tensor.isfinite().all() for tensor in old):
        return False
    try:
        new = transform(*as_function(trial, "new", maker))
    except Exception as error:
        raise Differs(f"the new code raises {brief(error)}, {where}") from error
    tolerance = max(map(tolerance_of, maker.leaves.values())) * DERIVATIVE_SLACK
    largest_scale = max(map(scale_of, old), default=0.0)
    for before, after in zip(old, new):
        if before.shape != after.shape or not is_close(before, after, tolerance, largest_scale):
            raise Differs(f"the results differ {where}")
    return True


def as_function(trial: Trial, side: str, maker: InputMaker) -> tuple[Function, list[Tensor]]:
    """Returns one side as a function of only its floating-point arguments, and those arguments."""
    arguments = trial.fresh_arguments(maker)
    for value in arguments.values():
        # A tracer takes `self.weight` for a constant, and refuses constants that need a gradient.
        for name, attribute in list(getattr(value, "__dict__", {}).items()):
            if isinstance(attribute, Tensor):
                setattr(value, name, attribute.detach())
    floating = {
        name: value
        for name, value in arguments.items()
        if torch.is_tensor(value) and value.is_floating_point()
    }
    code = trial.names[side]

    def function(*tensors: Tensor) -> list[Tensor]:
        given = {name: tensor.clone() for name, tensor in zip(floating, tensors)}
        return [tensor for _, tensor in tensors_in(code(**{**arguments, **given}), "")]

    return function, [tensor.detach() for tensor in floating.values()]


def derivatives(outputs: list[Tensor], leaves: list[Tensor]) -> list[Tensor]:
    """The gradients of a quadratic loss. A linear one may have no second derivative."""
    weights = projections({str(index): output for index, output in enumerate(outputs)}).values()
    total = sum((output.square() * weight).sum() for output, weight in zip(outputs, weights))
    found = torch.autograd.grad(torch.as_tensor(total), leaves, create_graph=True, allow_unused=True)
    return [torch.zeros_like(leaf) if gradient is None else gradient for leaf, gradient in zip(leaves, found)]


def second_derivative(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    leaves = [tensor.requires_grad_() for tensor in tensors]
    return [tensor.detach() for tensor in derivatives(derivatives(function(*leaves), leaves), leaves)]


def forward_mode(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    tangents = projections({str(index): tensor for index, tensor in enumerate(tensors)}).values()
    return list(torch.func.jvp(function, tuple(tensors), tuple(tangents))[1])


def compiled(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    """Traces as every backend does, but generates no kernel: that is slow, and needs a compiler."""
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager")(*tensors)


class Wrapped(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*tensors))


def exported(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    return list(torch.export.export(Wrapped(function), tuple(tensors)).module()(*tensors))


def traced(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    jit: Any = torch.jit
    return list(jit.trace(Wrapped(function), tuple(tensors), check_trace=False)(*tensors))


def exported_to_onnx(function: Function, tensors: list[Tensor]) -> list[Tensor]:
    """Uses the tracing exporter, since it supports the fewest operators. The model is not run."""
    options: dict[str, Any] = {}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    file: Any = io.BytesIO()
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(Wrapped(function), tuple(tensors), file, **options)
    return []


# Each mode's phrase and transform. Scripting and torch.fx have no transform, because they need the
# code inside its class, and a case has only an excerpt.
TRANSFORMS: dict[str, tuple[str, Transform | None]] = {
    "second-derivative": ("in second derivatives", second_derivative),
    "forward-mode": ("in forward mode", forward_mode),
    "compilation": ("as torch.compile traces it", compiled),
    "export": ("under torch.export", exported),
    "trace": ("under torch.jit.trace", traced),
    "onnx-export": ("in an export to ONNX", exported_to_onnx),
    "script": ("under torch.jit.script", None),
    "symbolic-trace": ("under torch.fx", None),
}
