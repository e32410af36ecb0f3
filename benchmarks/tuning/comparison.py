"""Compares a job's runs before tuning with those after it."""

import math
import statistics
from dataclasses import dataclass

# Fused float32 code rounds differently, and training carries that forward from step to step.
LOSS_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Run:
    """What `probe.py` measured in one process."""

    step_seconds: list[float]
    losses: list[float]
    tokens: list[int]
    activation_bytes: int

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.step_seconds)


@dataclass(frozen=True)
class Side:
    """The runs of one version of a project."""

    runs: list[Run]

    @property
    def step_seconds(self) -> float:
        return statistics.median(run.median_seconds for run in self.runs)

    @property
    def activation_bytes(self) -> int:
        return max(run.activation_bytes for run in self.runs)

    @property
    def spread(self) -> float:
        """The range of the runs' medians or of the middle half of all steps, whichever is wider.

        It is a fraction of a step. A few medians alone may lie close together by chance.
        """
        medians = [run.median_seconds for run in self.runs]
        low, _, high = statistics.quantiles(seconds for run in self.runs for seconds in run.step_seconds)
        return max(max(medians) - min(medians), high - low) / self.step_seconds


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side

    @property
    def speedup(self) -> float:
        return self.before.step_seconds / self.after.step_seconds

    @property
    def is_faster(self) -> bool:
        return self.speedup > 1 + self.before.spread

    @property
    def is_slower(self) -> bool:
        return 1 / self.speedup > 1 + self.before.spread

    @property
    def loss_change(self) -> float:
        return max(largest_change(self.before.runs[0], run) for run in self.after.runs)

    def faults(self) -> list[str]:
        first = self.before.runs[0]
        faults = []
        if any(largest_change(first, run) > LOSS_TOLERANCE for run in self.before.runs):
            faults.append("its losses differ from run to run even before tuning")
        elif self.loss_change > LOSS_TOLERANCE:
            faults.append(f"a loss changed by {self.loss_change:.1e} of its value")
        if any(run.tokens != first.tokens for run in self.after.runs):
            faults.append("it generates other tokens")
        if self.is_slower:
            slowdown = 1 / self.speedup - 1
            faults.append(f"a step is {slowdown:.0%} longer, and the spread is {self.before.spread:.0%}")
        return faults


def largest_change(old: Run, new: Run) -> float:
    if len(old.losses) != len(new.losses):
        return math.inf
    return max(map(relative_change, old.losses, new.losses))


def relative_change(old: float, new: float) -> float:
    # A NaN would pass every test of the form `change > limit`.
    if not (math.isfinite(old) and math.isfinite(new)):
        return math.inf
    return 0 if old == new else abs(new - old) / max(abs(old), abs(new))
