"""Finds where the steps of a script end."""

from __future__ import annotations

import gc
import importlib
import threading
from collections.abc import Callable
from typing import Any

from .hooks import before
from .updates import Effect, Updates

# Losses and data transforms are modules too, but a script may call them many times in one step.
NEVER_THE_MODEL = ("torch.nn.modules.loss", "torchaudio.transforms", "torchvision.transforms")


class Steps:
    """Calls `on_step` at the end of each step, with the number of steps so far.

    If the script makes an optimizer, a step ends with the optimizer's update, and `kind` is
    "optimizer". Otherwise it ends with a top-level call of the model, and `kind` is "forward".

    `on_better_steps` is called when the steps from here on deserve recording more than those so far.
    """

    def __init__(
        self,
        torch: Any,
        kind: str | None,
        on_step: Callable[[int], None],
        on_better_steps: Callable[[], None],
    ) -> None:
        self.torch = torch
        self.kind = kind
        self.on_step = on_step
        self.on_better_steps = on_better_steps
        # Receives what the model returns. Until the model is known, that is every top-level module.
        self.on_output: Callable[[Any], None] | None = None
        self.count = 0
        # While the profiler runs, a new optimizer must not change what a step is.
        self.is_kind_fixed = False
        self.model: Any = None
        self.updates: Updates | None = None
        self.n_generations = 0
        # How often each module was called from outside any other module, by the module's `id`.
        self.n_calls: dict[int, int] = {}
        self.nesting = threading.local()
        self.original_call = torch.nn.Module.__call__
        if kind != "forward":
            before(torch.optim.Optimizer, "__init__", self.expect_optimizer)
        if kind != "optimizer":
            self.watch_modules()

    def watch_modules(self) -> None:
        """Wraps the calls of all modules, until one of them turns out to be the model."""
        compiler = getattr(self.torch, "compiler", None)
        is_compiling = getattr(compiler, "is_compiling", lambda: False)

        def call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if is_compiling():
                return self.original_call(module, *arguments, **keywords)
            depth = getattr(self.nesting, "depth", 0)
            self.nesting.depth = depth + 1
            is_model = module is self.model
            try:
                result = self.original_call(module, *arguments, **keywords)
            finally:
                self.nesting.depth = depth
            if depth == 0 and self.torch.nn.Module.__call__ is call:
                self.after_top_level_call(module, result)
            elif is_model:
                # This wrapper has been removed, but the script holds on to an old `model.__call__`.
                self.after_model_call(result)
            return result

        self.torch.nn.Module.__call__ = call

    def after_top_level_call(self, module: Any, output: Any) -> None:
        is_data_loader_worker = self.torch.utils.data.get_worker_info() is not None
        if is_data_loader_worker:
            return
        if self.on_output is not None:
            self.on_output(output)
        n_calls = self.n_calls.get(id(module), 0) + 1
        self.n_calls[id(module)] = n_calls
        self.count = max(self.count, 1)
        if self.is_the_model(module, n_calls):
            self.count = n_calls - 1
            self.follow(module)
            self.step()

    def is_the_model(self, module: Any, n_calls: int) -> bool:
        """The model is the first module with parameters that is called twice.

        If no module in the process has parameters, one that is called three times counts instead.
        """
        if n_calls == 2:
            return has_parameters(module)
        if n_calls != 3 or type(module).__module__.startswith(NEVER_THE_MODEL):
            return False
        modules = (found for found in gc.get_objects() if issubclass(type(found), self.torch.nn.Module))
        return not any(map(has_parameters, modules))

    def follow(self, model: Any) -> None:
        """Wraps only the model's class from now on, so that the profile has few frames of ours."""
        self.torch.nn.Module.__call__ = self.original_call
        model_class = type(model)
        original_call = model_class.__call__

        def call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            result = original_call(module, *arguments, **keywords)
            if module is self.model:
                self.after_model_call(result)
            return result

        self.kind = "forward"
        self.model = model
        model_class.__call__ = call

    def expect_generation(self, model: Any) -> None:
        """Begins the steps at the start of `generate`, since only its first step is a prefill."""
        if self.kind == "optimizer" or self.model not in (None, model) or self.n_generations >= 2:
            return
        if self.model is None:
            self.follow(model)
        self.n_generations += 1
        self.on_better_steps()

    def expect_optimizer(self, optimizer: Any) -> None:
        """Counts optimizer updates instead of model calls, from the script's first optimizer on."""
        if self.updates is None and not self.is_kind_fixed:
            self.torch.nn.Module.__call__ = self.original_call
            self.kind = "optimizer"
            self.model = None
            self.count = 0
            self.updates = Updates(self.torch)
            optimizers = importlib.import_module("torch.optim.optimizer")
            optimizers.register_optimizer_step_post_hook(self.after_optimizer_step)
        if self.updates is not None:
            self.updates.optimizers.add(optimizer)

    def after_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        if self.updates is None:
            return
        effect = self.updates.note(optimizer)
        if effect is Effect.CHANGES_LEADER:
            self.on_better_steps()
        elif effect is Effect.ENDS_STEP:
            self.step()

    def after_model_call(self, output: Any) -> None:
        if self.on_output is not None:
            self.on_output(output)
        self.step()

    def step(self) -> None:
        self.count += 1
        self.on_step(self.count)

    def are_alike(self, n_steps: int) -> bool:
        return self.updates is None or self.updates.are_alike(n_steps)

    def may_get_better(self, n_steps: int) -> bool:
        """Whether a rarer optimizer or a second `generate` may still bring better steps."""
        if self.updates is not None:
            return self.updates.has_idle_optimizer(n_steps)
        return self.n_generations == 1

    def n_parameters(self) -> int | None:
        if self.updates is not None:
            return self.updates.n_parameters()
        if self.model is not None:
            return sum(parameter.numel() for parameter in self.model.parameters())
        return None


def has_parameters(module: Any) -> bool:
    try:
        return any(True for _ in module.parameters())
    except AttributeError:
        # The module's `__init__` has not run yet.
        return False
