"""Finds the steps of a script."""

from __future__ import annotations

import gc
import importlib
import threading
from collections.abc import Callable
from typing import Any

from .hooks import before


class Steps:
    """Tells when a step ends: with an optimizer's step, or else with a top-level call of a module."""

    def __init__(self, torch: Any, kind: str | None, on_step: Callable[[int], None]) -> None:
        self.torch, self.kind, self.on_step = torch, kind, on_step
        self.count = 0
        self.is_settled = False
        self.leader: Any = None
        self.n_calls: dict[int, int] = {}
        self.nesting = threading.local()
        self.handles: list[Any] = []
        self.plain_call = torch.nn.Module.__call__
        if kind != "forward":
            before(torch.optim.Optimizer, "__init__", self.expect_optimizer)
        if kind != "optimizer":
            self.watch_modules()

    def watch_modules(self) -> None:
        def call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if is_compiling():
                return self.plain_call(module, *arguments, **keywords)
            depth = getattr(self.nesting, "depth", 0)
            self.nesting.depth = depth + 1
            try:
                result = self.plain_call(module, *arguments, **keywords)
            finally:
                self.nesting.depth = depth
            if depth == 0 and self.torch.nn.Module.__call__ is call:
                self.after_top_level_call(module)
            return result

        is_compiling = getattr(getattr(self.torch, "compiler", None), "is_compiling", lambda: False)
        self.torch.nn.Module.__call__ = call

    def after_top_level_call(self, module: Any) -> None:
        if self.torch.utils.data.get_worker_info() is not None:
            return
        n_calls = self.n_calls[id(module)] = self.n_calls.get(id(module), 0) + 1
        self.count = max(self.count, 1)
        if n_calls == 2 and has_parameters(module) or n_calls == 3 and self.is_all_there_is(module):
            self.torch.nn.Module.__call__ = self.plain_call
            self.kind, self.count = "forward", n_calls - 1
            self.follow(module)
            self.step()

    def is_all_there_is(self, module: Any) -> bool:
        """A loss or an image's transform is a module too, and may be called many times in a step."""
        origin = type(module).__module__
        is_stock = origin.startswith(
            ("torch.nn.modules.loss", "torchaudio.transforms", "torchvision.transforms")
        )
        modules = (found for found in gc.get_objects() if issubclass(type(found), self.torch.nn.Module))
        return not is_stock and not any(map(has_parameters, modules))

    def follow(self, leader: Any) -> None:
        """Watches one module only, so that the profile holds no trace of us in the others' calls."""
        owner = type(leader)
        plain_call = owner.__call__

        def call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            result = plain_call(module, *arguments, **keywords)
            if module is self.leader:
                self.step()
            return result

        self.leader, owner.__call__ = leader, call

    def expect_optimizer(self) -> None:
        if self.handles or self.is_settled:
            return
        self.torch.nn.Module.__call__ = self.plain_call
        self.kind, self.leader, self.count = "optimizer", None, 0
        hooks = importlib.import_module("torch.optim.optimizer")
        self.handles.append(hooks.register_optimizer_step_post_hook(self.after_optimizer_step))

    def after_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        # Of several optimizers, one marks the steps.
        self.leader = self.leader or optimizer
        if optimizer is self.leader:
            self.step()

    def step(self) -> None:
        self.count += 1
        self.on_step(self.count)


def has_parameters(module: Any) -> bool:
    try:
        return any(True for _ in module.parameters())
    except AttributeError:
        # Its `__init__` has not run.
        return False
