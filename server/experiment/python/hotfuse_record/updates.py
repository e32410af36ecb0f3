"""Decides which of a script's calls of `optimizer.step()` end a training step."""

from __future__ import annotations

import enum
import statistics
import weakref
from typing import Any, NamedTuple

# A step is unusual if its forward work is more than this many times the median, or as much less.
MAX_WORK_RATIO = 1.5


class Part(NamedTuple):
    """An optimizer, together with the parameters that it holds during one call of `step()`.

    The optimizer alone is not enough, because DeepSpeed steps one optimizer once for each group.
    """

    optimizer_id: int
    first_parameter_id: int


class Effect(enum.Enum):
    """What one call of `optimizer.step()` means for the recording."""

    WITHIN_STEP = enum.auto()
    ENDS_STEP = enum.auto()
    # The steps so far were too short, and the real steps begin here.
    CHANGES_LEADER = enum.auto()


class Updates:
    """Follows the updates of all parts. The part that is updated least often is the leader, and
    each of its updates ends a step.
    """

    def __init__(self, torch: Any) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.leader: Part | None = None
        self.n_steps = 0
        # For each part: the value of `n_steps` at its last update, and its number of elements.
        self.last_update: dict[Part, int] = {}
        self.sizes: dict[Part, int] = {}
        # autograd numbers its nodes in sequence, so the counter measures the forward work done.
        self.count_nodes = getattr(torch._C._autograd, "_get_sequence_nr", lambda: 0)
        self.n_nodes_at_last_step = 0
        self.work_per_step: list[int] = []

    def note(self, optimizer: Any) -> Effect:
        groups = [group["params"] for group in optimizer.param_groups if group["params"]]
        part = Part(id(optimizer), id(groups[0][0]) if groups else 0)
        if part not in self.last_update:
            self.sizes[part] = sum(parameter.numel() for group in groups for parameter in group)
        is_rarer_than_leader = self.n_steps - self.last_update.get(part, 0) > 1
        self.last_update[part] = self.n_steps

        if self.leader in (None, part):
            self.work_per_step.append(self.count_nodes() - self.n_nodes_at_last_step)
            effect = Effect.ENDS_STEP
        elif is_rarer_than_leader:
            self.work_per_step.clear()
            effect = Effect.CHANGES_LEADER
        else:
            return Effect.WITHIN_STEP
        self.n_nodes_at_last_step = self.count_nodes()
        self.leader = part
        self.n_steps += 1
        self.last_update[part] = self.n_steps
        return effect

    def are_alike(self, n_steps: int) -> bool:
        """Whether each of the last steps did the usual amount of work.

        When a gradient scaler skips an update, two passes look like one step with twice the work.
        """
        if not self.work_per_step or n_steps <= 0:
            return True
        usual = statistics.median_low(self.work_per_step)
        recent = self.work_per_step[-n_steps:]
        return all(usual / MAX_WORK_RATIO <= work <= usual * MAX_WORK_RATIO for work in recent)

    def has_idle_optimizer(self, n_steps: int) -> bool:
        """Whether an optimizer made no update in the last steps, as a GAN's generator may not."""
        start = self.n_steps - n_steps
        active = {part.optimizer_id for part, step in self.last_update.items() if step >= start}
        return any(id(optimizer) not in active for optimizer in self.optimizers)

    def n_parameters(self) -> int:
        return sum(self.sizes.values())
