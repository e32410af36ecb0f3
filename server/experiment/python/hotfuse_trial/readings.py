"""Notes what a script computes in its first steps: losses, outputs, gradients and updates."""

from __future__ import annotations

import dataclasses
import functools
import gc
import importlib
import math
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hotfuse_record.hooks import before

from .sketches import Sketch, Sketcher

# Losses cost nothing to note, so they are followed for longer than the rest.
N_STEPS_WITH_LOSSES = 12
# A script may call a data transform for every sample before it first calls its model.
MAX_OUTPUTS = 1000
# How many units in the last place a nudge moves a weight.
NUDGE_ULPS = 4


class Weight(NamedTuple):
    name: str
    is_optimized: bool


class Readings:
    """`src/trial/readings.rs` describes the readings, and compares those of two runs."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.sketcher = Sketcher(torch)
        # The number of the step that is running, from 1.
        self.step = 1
        self.is_sketching = True
        self.sketched: list[dict[str, Any]] = []
        self.losses: list[tuple[int, Any]] = []
        self.dtypes: set[Any] = set()
        self.has_convolutions = False
        self.n_outputs = 0
        self.models: list[Any] = []
        self.optimized_ids: set[int] = set()
        self.first_weights: dict[Weight, Sketch] = {}

        before(torch.autocast, "__enter__", self.note_autocast)
        self.watch_backward()
        optimizers = importlib.import_module("torch.optim.optimizer")
        optimizers.register_optimizer_step_pre_hook(self.before_update)
        optimizers.register_optimizer_step_post_hook(self.after_update)

    def watch_backward(self) -> None:
        backward = self.torch.autograd.backward

        @functools.wraps(backward)
        def note_loss(tensors: Any, *arguments: Any, **keywords: Any) -> Any:
            is_loss = isinstance(tensors, self.torch.Tensor) and tensors.numel() == 1
            if is_loss and self.step <= N_STEPS_WITH_LOSSES:
                # Reading the number now would make the host wait for the device.
                self.losses.append((self.step, tensors.detach().clone()))
            return backward(tensors, *arguments, **keywords)

        self.torch.autograd.backward = note_loss

    def note_autocast(self, autocast: Any) -> None:
        if getattr(autocast, "_enabled", False):
            self.dtypes.add(autocast.fast_dtype)

    def before_update(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not has_closure(arguments, keywords):
            self.note_gradients(optimizer)

    def after_update(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        # A closure computes the gradients during the update, as in Lightning.
        if has_closure(arguments, keywords):
            self.note_gradients(optimizer)

    def note_gradients(self, optimizer: Any) -> None:
        if not self.is_sketching or is_skipped(optimizer):
            return
        names = {id(tensor): name for name, tensor in self.module_tensors()}
        # A fused optimizer gets gradients that a scaler has not divided yet.
        grad_scale = getattr(optimizer, "grad_scale", None)
        factor = 1.0 if grad_scale is None else 1.0 / float(grad_scale)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self.optimized_ids.add(id(parameter))
                self.dtypes.add(parameter.dtype)
                sketch = Sketch([], 0) if parameter.grad is None else self.sketcher.sketch(parameter.grad)
                self.add("gradient", names.get(id(parameter), ""), sketch.times(factor))

    def note_output(self, output: Any) -> None:
        if not self.is_sketching or self.step == 1 and self.n_outputs >= MAX_OUTPUTS:
            return
        self.n_outputs += 1
        for name, tensor in tensors_in(self.torch, output, ""):
            self.dtypes.add(tensor.dtype)
            self.add("output", name, self.sketcher.sketch(tensor))

    def watch_enclosing_forward(self) -> None:
        """In a script that calls `model.forward(x)` itself, a layer passes for the model."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        owners = [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "forward"]
        if not owners or not isinstance(owners[-1], self.torch.nn.Module):
            return
        model = owners[-1]
        forward = model.forward

        @functools.wraps(forward)
        def noting_forward(*arguments: Any, **keywords: Any) -> Any:
            output = forward(*arguments, **keywords)
            self.note_output(output)
            return output

        model.forward = noting_forward

    def note_first_weights(self) -> None:
        self.first_weights = self.weights()

    def note_updates(self) -> None:
        """Notes how each weight and buffer has changed. That covers the optimizer, and averages."""
        for weight, last in self.weights().items():
            first = self.first_weights.get(weight)
            if first is None or len(first.values) != len(last.values):
                continue
            change = [last.values[index] - value for index, value in enumerate(first.values)]
            kind = "update" if weight.is_optimized else "state"
            size = math.hypot(*first.values)
            self.add(kind, weight.name, Sketch(change, last.n_extreme), size=size)

    def weights(self) -> dict[Weight, Sketch]:
        found: dict[Weight, Sketch] = {}
        for name, tensor in self.module_tensors():
            if not has_elements(tensor):
                continue
            self.dtypes.add(tensor.dtype)
            weight = Weight(f"{name} {list(tensor.shape)}", id(tensor) in self.optimized_ids)
            self.has_convolutions |= tensor.dim() > 2
            sketch = self.sketcher.sketch(tensor)
            # The changes of all weights are compared as one vector, so a large weight counts for more.
            sketch = sketch.times(math.sqrt(tensor.numel() / max(len(sketch.values), 1)))
            # Copies of one model come in no fixed order, so their sketches are added up.
            if weight in found:
                values = [value + found[weight].values[index] for index, value in enumerate(sketch.values)]
                sketch = Sketch(values, sketch.n_extreme + found[weight].n_extreme)
            found[weight] = sketch
        return found

    def module_tensors(self) -> Iterator[tuple[str, Any]]:
        """The parameters and buffers of every model in the process, with their names."""
        if not self.models:
            self.models = all_models(self.torch)
        for model in self.models:
            for name, tensor in (*model.named_parameters(), *model.named_buffers()):
                yield f"{type(model).__name__}.{name}", tensor

    def add(self, kind: str, name: str, sketch: Sketch, **more: float) -> None:
        self.sketched.append({"step": self.step, "kind": kind, "name": name, **sketch._asdict(), **more})

    def stop_sketching(self) -> None:
        self.is_sketching = False
        # Whatever is still held here would count in the peak memory.
        self.sketcher.signs_by_device.clear()
        self.models.clear()

    def all(self) -> list[dict[str, Any]]:
        losses = [
            {"step": step, "kind": "loss", "name": "", **self.sketcher.sketch(loss)._asdict()}
            for step, loss in self.losses
        ]
        return losses + self.sketched

    def precision(self) -> str:
        """The coarsest arithmetic of the run."""
        torch = self.torch
        if torch.bfloat16 in self.dtypes:
            return "bfloat16"
        # TensorFloat-32 has the mantissa of float16.
        if torch.float16 in self.dtypes or uses_tf32(torch, self.has_convolutions):
            return "float16"
        return "float32"


def nudge_weights(torch: Any) -> None:
    """Moves each optimized weight by a rounding error, to show how far such errors carry."""
    add_param_group = torch.optim.Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_nudged_group(optimizer: Any, *arguments: Any, **keywords: Any) -> None:
        add_param_group(optimizer, *arguments, **keywords)
        for parameter in optimizer.param_groups[-1]["params"]:
            # In half precision, a few units in the last place are more than a fix may cause.
            if parameter.dtype in (torch.float32, torch.float64):
                parameter.detach().mul_(1 + NUDGE_ULPS * torch.finfo(parameter.dtype).eps)

    torch.optim.Optimizer.add_param_group = add_nudged_group


def uses_tf32(torch: Any, has_convolutions: bool) -> bool:
    if not torch.cuda.is_initialized():
        return False
    try:
        return bool(
            torch.backends.cuda.matmul.allow_tf32 or has_convolutions and torch.backends.cudnn.allow_tf32
        )
    except RuntimeError:
        # torch refuses the question once a script has chosen precisions through the newer settings.
        return True


def has_closure(arguments: Any, keywords: Any) -> bool:
    """The first of the `arguments` of `step` is the optimizer."""
    return any(map(callable, (*arguments[1:], keywords.get("closure"))))


def is_skipped(optimizer: Any) -> bool:
    """A scaler calls a fused optimizer even after an overflow, and lets it skip the update."""
    found_inf = getattr(optimizer, "found_inf", None)
    return found_inf is not None and bool(found_inf)


def all_models(torch: Any) -> list[Any]:
    """The modules of the process that are no part of another module."""
    gc.collect()
    modules = [found for found in gc.get_objects() if issubclass(type(found), torch.nn.Module)]
    # A module whose `__init__` has not run has no children to list.
    modules = [module for module in modules if "_modules" in vars(module) and not is_compilers(module)]
    children = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in children]


def is_compilers(module: Any) -> bool:
    """Whether `torch.compile` made the module. Such a module only repeats the model's weights."""
    return type(module).__module__.startswith(("torch.fx", "torch._dynamo", "torch._inductor"))


def has_elements(tensor: Any) -> bool:
    """Whether the tensor's elements can be read. A lazy, sharded or offloaded weight may have none."""
    try:
        storage = (
            tensor.to_local().untyped_storage() if hasattr(tensor, "to_local") else tensor.untyped_storage()
        )
        return storage.nbytes() > 0 and storage.device.type != "meta"
    except (RuntimeError, ValueError):
        return False


def tensors_in(torch: Any, value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The tensors in a model's output, each with the indices and fields that lead to it."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(torch, item, f"{name}[{key!r}]")
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from tensors_in(torch, item, f"{name}[{index}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from tensors_in(torch, getattr(value, field.name, None), f"{name}.{field.name}")
