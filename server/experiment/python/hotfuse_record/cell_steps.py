"""Finds where the steps of a notebook's cell end, with hooks that are all removed afterwards."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Callable
from typing import Any

from .steps import NEVER_THE_MODEL, has_parameters
from .updates import Effect, Updates


class Kind(enum.IntEnum):
    """What ends a step. Once a later kind occurs, the earlier kinds no longer count."""

    FORWARD = enum.auto()
    OPTIMIZER = enum.auto()
    MARKED = enum.auto()


class CellSteps:
    """Calls `on_step` at the end of each step.

    Its argument says whether the time since the last call was a whole step of the same kind.
    """

    def __init__(self, torch: Any, on_step: Callable[[bool], None]) -> None:
        self.on_step = on_step
        self.kind = Kind.FORWARD
        self.updates = Updates(torch)
        self.model: Any = None
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)
        optimizers = importlib.import_module("torch.optim.optimizer")
        self.optimizer_hook = optimizers.register_optimizer_step_post_hook(self.after_update)
        self.module_hook = torch.nn.modules.module.register_module_forward_pre_hook(self.find_model)

    def find_model(self, module: Any, _arguments: Any) -> None:
        """The model is the first module with parameters that is called."""
        if self.is_compiling() or type(module).__module__.startswith(NEVER_THE_MODEL):
            return
        if self.model is None and has_parameters(module):
            self.model = module
            self.module_hook.remove()
            self.module_hook = module.register_forward_pre_hook(self.before_model)

    def before_model(self, module: Any, _arguments: Any) -> None:
        """A step lasts until the next call, so that it holds the rest of the loop's body too."""
        if module is self.model and not self.is_compiling():
            self.end(Kind.FORWARD)

    def after_update(self, optimizer: Any, *_: Any) -> None:
        effect = self.updates.note(optimizer)
        if effect is not Effect.WITHIN_STEP:
            self.end(Kind.OPTIMIZER, is_whole=effect is Effect.ENDS_STEP)

    def end(self, kind: Kind, is_whole: bool = True) -> None:
        if kind > self.kind:
            self.module_hook.remove()
            self.kind, is_whole = kind, False
        if kind == self.kind:
            self.on_step(is_whole)

    def n_parameters(self) -> int | None:
        if self.updates.sizes:
            return self.updates.n_parameters()
        if self.model is not None:
            return sum(parameter.numel() for parameter in self.model.parameters())
        return None

    def close(self) -> None:
        self.module_hook.remove()
        self.optimizer_hook.remove()
