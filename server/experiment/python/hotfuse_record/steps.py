"""Finds the steps of a script."""

from __future__ import annotations

import gc
import importlib
import threading
from collections.abc import Callable
from typing import Any

from .hooks import before
from .updates import Updates


class Steps:
    """Tells when a step ends: with an optimizer's step, or else with a top-level call of a module.

    `on_new_kind` is told when the steps from here on are better ones to record than those so far.
    """

    def __init__(
        self, torch: Any, kind: str | None, on_step: Callable[[int], None], on_new_kind: Callable[[], None]
    ) -> None:
        self.torch, self.kind, self.on_step, self.on_new_kind = torch, kind, on_step, on_new_kind
        self.count = 0
        self.is_settled = False
        self.leader: Any = None
        self.updates: Updates | None = None
        self.n_generations = 0
        self.n_calls: dict[int, int] = {}
        self.nesting = threading.local()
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
            was_leader = module is self.leader
            try:
                result = self.plain_call(module, *arguments, **keywords)
            finally:
                self.nesting.depth = depth
            if depth == 0 and self.torch.nn.Module.__call__ is call:
                self.after_top_level_call(module)
            elif was_leader:
                # The script kept `model.__call__` from before the model was followed.
                self.step()
            return result

        is_compiling = getattr(getattr(self.torch, "compiler", None), "is_compiling", lambda: False)
        self.torch.nn.Module.__call__ = call

    def after_top_level_call(self, module: Any) -> None:
        if self.torch.utils.data.get_worker_info() is not None:
            return
        n_calls = self.n_calls[id(module)] = self.n_calls.get(id(module), 0) + 1
        self.count = max(self.count, 1)
        if n_calls == 2 and has_parameters(module) or n_calls == 3 and self.is_all_there_is(module):
            self.count = n_calls - 1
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
        self.torch.nn.Module.__call__ = self.plain_call
        owner = type(leader)
        plain_call = owner.__call__

        def call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            result = plain_call(module, *arguments, **keywords)
            if module is self.leader:
                self.step()
            return result

        self.kind, self.leader, owner.__call__ = "forward", leader, call

    def expect_generation(self, model: Any) -> None:
        """Only the first call of the model in `generate` is a prefill, so the steps must begin here."""
        if self.kind == "optimizer" or self.leader not in (None, model) or self.n_generations >= 2:
            return
        if self.leader is None:
            self.follow(model)
        self.n_generations += 1
        self.on_new_kind()

    def expect_optimizer(self, optimizer: Any) -> None:
        if self.updates is None and not self.is_settled:
            self.torch.nn.Module.__call__ = self.plain_call
            self.kind, self.leader, self.count = "optimizer", None, 0
            self.updates = Updates(self.torch)
            hooks = importlib.import_module("torch.optim.optimizer")
            hooks.register_optimizer_step_post_hook(self.after_optimizer_step)
        if self.updates is not None:
            self.updates.optimizers.add(optimizer)

    def after_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        ends_step, is_new_leader = self.updates.note(optimizer) if self.updates else (False, False)
        if is_new_leader:
            self.on_new_kind()
        elif ends_step:
            self.step()

    def step(self) -> None:
        self.count += 1
        self.on_step(self.count)

    def are_alike(self, n_steps: int) -> bool:
        return self.updates is None or self.updates.are_alike(n_steps)

    def may_get_better(self, n_steps: int) -> bool:
        """Whether `on_new_kind` may yet be told: of a rarer optimizer, or of a `generate` that is warm."""
        if self.updates is not None:
            return self.updates.has_idle_optimizer(n_steps)
        return self.n_generations == 1

    def n_parameters(self) -> int | None:
        if self.updates is not None:
            return self.updates.n_parameters()
        return (
            sum(parameter.numel() for parameter in self.leader.parameters())
            if self.leader is not None
            else None
        )


def has_parameters(module: Any) -> bool:
    try:
        return any(True for _ in module.parameters())
    except AttributeError:
        # Its `__init__` has not run.
        return False
