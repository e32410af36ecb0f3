"""Tells which of a script's calls of `optimizer.step()` end a step."""

from __future__ import annotations

import statistics
import weakref
from typing import Any

# A step with this many times the usual forward work, or a fraction of it, is not a whole one.
MAX_WORK_RATIO = 1.5


class Updates:
    """A part is an optimizer with the parameters that it holds just then: DeepSpeed steps each group apart.

    One part leads, and its updates end the steps. It is the one that is updated least often.
    """

    def __init__(self, torch: Any) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.leader: tuple[int, int] | None = None
        self.n_led = 0
        # For each part, `n_led` at its last update.
        self.last_update: dict[tuple[int, int], int] = {}
        self.sizes: dict[tuple[int, int], int] = {}
        # autograd numbers its nodes, which shows how much forward work a step had.
        self.count_nodes = getattr(torch._C._autograd, "_get_sequence_nr", lambda: 0)
        self.n_nodes = 0
        self.work: list[int] = []

    def note(self, optimizer: Any) -> tuple[bool, bool]:
        """Whether this update ends a step, and whether it does so as a new leader."""
        groups = [group["params"] for group in optimizer.param_groups if group["params"]]
        part = (id(optimizer), id(groups[0][0]) if groups else 0)
        is_new = part not in self.last_update
        if is_new:
            self.sizes[part] = sum(parameter.numel() for group in groups for parameter in group)
        is_rarer = self.n_led - self.last_update.get(part, 0) > 1
        self.last_update[part] = self.n_led
        if self.leader not in (None, part) and not is_rarer:
            return False, False
        takes_over = self.leader not in (None, part)
        if takes_over:
            self.work.clear()
        else:
            self.work.append(self.count_nodes() - self.n_nodes)
        self.n_nodes = self.count_nodes()
        self.leader = part
        self.n_led += 1
        self.last_update[part] = self.n_led
        return True, takes_over

    def are_alike(self, n_steps: int) -> bool:
        """Whether the last steps were whole. One in which a scaler skipped an update holds several passes."""
        if not self.work or n_steps <= 0:
            return True
        usual = statistics.median_low(self.work)
        return all(usual / MAX_WORK_RATIO <= work <= usual * MAX_WORK_RATIO for work in self.work[-n_steps:])

    def has_idle_optimizer(self, n_steps: int) -> bool:
        """Whether one of the optimizers had no part in the last steps, as a GAN's generator may not."""
        active = {part[0] for part, last in self.last_update.items() if last >= self.n_led - n_steps}
        return any(id(optimizer) not in active for optimizer in self.optimizers)

    def n_parameters(self) -> int:
        return sum(self.sizes.values())
